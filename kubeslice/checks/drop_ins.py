"""The drop-ins on disk, which is what systemd will hold after its next reload."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeslice.errors import InputError
from kubeslice.formats.text import read_text
from kubeslice.formats.unit_file import read_directives
from kubeslice.model.limits import LIMITS

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([KMGTPE]?)B?")
# systemd ignores a limit that it cannot parse, such as one in quotes or with a comment after it.
_LIMIT = re.compile(r"|infinity|idle|[0-9][0-9. KMGTPEB]*%?")


class Assignment(NamedTuple):
    key: str
    value: str
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line} sets {self.key}={self.value}"

    def means(self, name: str, limit: int | None) -> bool:
        """Whether this gives the limit that value. A percentage counts as another value."""
        if self.value in ("", "infinity"):
            return limit == (LIMITS[name].infinite if self.value else None)
        size = _SIZE.fullmatch(self.value)
        number = int(float(size[1]) * 1024 ** " KMGTPE".index(size[2] or " ")) if size else -1
        return number == (LIMITS[name].default if limit is None else limit)


class DropIns:
    def __init__(self, root: str, unit_path: Sequence[str]) -> None:
        self._root = root
        self._unit_path = unit_path
        self._set_at_runtime = tuple(
            f"{root}{folder.removesuffix('transient')}{name}/"
            for folder in unit_path
            if folder.endswith("/transient")
            for name in ("transient", "system.control", "user.control")
        )

    def winners(self, unit: str) -> dict[str, Assignment]:
        """The last word on each setting, unless that came over D-Bus as kubeslice's own do."""
        section = unit.rpartition(".")[2].capitalize()
        last = {each.key: each for path in self._files(unit) for each in _assignments(path, section)}
        return {key: each for key, each in last.items() if not each.path.startswith(self._set_at_runtime)}

    def _files(self, unit: str) -> list[str]:
        """They apply in the order of their names. The folder only settles which of two namesakes counts."""
        stem, _, kind = unit.rpartition(".")
        prefixes = [stem[: cut.end()] for cut in re.finditer("[-@]", stem)]
        own = [unit, *(f"{prefix}.{kind}" for prefix in reversed(prefixes))]
        by_name: dict[str, str] = {}
        for names in (own, [kind]):
            for folder in (f"{self._root}{base}/{name}.d" for base in self._unit_path for name in names):
                for path in glob.glob(f"{glob.escape(folder)}/*.conf"):
                    by_name.setdefault(os.path.basename(path), path)
        return [by_name[name] for name in sorted(by_name)]


def _assignments(path: str, section: str) -> Iterator[Assignment]:
    try:
        text = read_text(path) if os.path.isfile(path) else ""
    except InputError:
        return  # This user may not read the file, or it is not text.
    for within, key, value, line in read_directives(text):
        if within == section and value is not None and (key not in LIMITS or _LIMIT.fullmatch(value.strip())):
            yield Assignment(key, value.strip(), path, line)
