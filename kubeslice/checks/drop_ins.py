"""Finds the drop-in that sets a unit's property last, and so wins at the next reload."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeslice.errors import InputError
from kubeslice.formats.text import read_verbatim
from kubeslice.formats.unit_file import read_directives
from kubeslice.kubelet.unit_files import UnitFiles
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
    def __init__(self, root: str, unit_path: Sequence[str], files: UnitFiles) -> None:
        self._files = files
        self._set_at_runtime = tuple(
            f"{root}{folder.removesuffix('transient')}{name}/"
            for folder in unit_path
            if folder.endswith("/transient")
            for name in ("transient", "system.control", "user.control")
        )

    def winners(self, unit: str) -> dict[str, Assignment]:
        """The assignment that wins for each key. Those made over D-Bus, as kubeslice's are, are left out."""
        section = unit.rpartition(".")[2].capitalize()
        last = {
            assignment.key: assignment
            for path in self._files.drop_ins(unit)
            for assignment in _assignments(path, section)
        }
        return {
            key: assignment
            for key, assignment in last.items()
            if not assignment.path.startswith(self._set_at_runtime)
        }


def _assignments(path: str, section: str) -> Iterator[Assignment]:
    try:
        text = read_verbatim(path)
    except InputError:
        return  # This user may not read the file, or it is not text.
    for within, key, value, line, _ in read_directives(text):
        if within == section and value is not None and (key not in LIMITS or _LIMIT.fullmatch(value.strip())):
            yield Assignment(key, value.strip(), path, line)
