"""The input that a caller named, on the command line or in Python."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Union

import attrs

from kubeslice.config.flags import IGNORE_KEY, parse_arguments
from kubeslice.config.settings import BY_FLAG
from kubeslice.config.value_types import parse_text
from kubeslice.errors import bad_argument, located
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.model.presets import parse_preset
from kubeslice.model.protection import Protection, parse_protection, protection_options

StrPath = Union[str, os.PathLike[str]]

# Passing over one of these in silence could do harm: `--dry-run` would write.
_COMMAND_OPTIONS = re.compile(
    "dry-run|force|keep-going|pods|prune|allow-empty|user|sandbox|timeout|output"
    "|root|service|timer|executable|cgroup-version|kubelet-version|configure-kubelet|textfile"
)


@attrs.frozen
class Inputs:
    files: tuple[str, ...] = ()
    config_dir: str | None = None
    flags: tuple[tuple[str, str], ...] = ()
    """Each kubelet flag's name, without dashes, and its raw value."""
    capacity: Mapping[str, str] = attrs.field(factory=dict)
    protect: Protection = False
    preset: str | None = None
    kubelet_drop_in: str | None = None
    """The file that `install --configure-kubelet` writes. With it, the rest adds to the kubelet's input."""

    @classmethod
    def from_python(
        cls,
        paths: Sequence[StrPath],
        config_dir: StrPath | None,
        flags: Sequence[str],
        *,
        capacity: Mapping[str, object] | None = None,
        protect: object,
        preset: str | None,
    ) -> Inputs:
        """Check a public function's arguments. `flags` may hold kubeslice's own input options too."""
        if isinstance(flags, str) or not all(isinstance(word, str) for word in flags):
            raise bad_argument("flags is not a list of strings", 'write it like ["--max-pods=58"]')
        if wrong := [path for path in (*paths, config_dir or "") if not isinstance(path, (str, os.PathLike))]:
            fix = "pass each path as its own argument; write a NodeConfig to a file with to_kubelet_yaml()"
            raise bad_argument(f"{quoted(wrong[0])} was given where a path belongs", fix)
        amounts = {str(resource): str(amount) for resource, amount in (capacity or {}).items()}
        kubelet_flags = []
        for name, value, *_ in parse_arguments(map(Word, flags)):
            if _COMMAND_OPTIONS.fullmatch(name):
                cause = f"--{name} is an option of a kubeslice command, and cannot stand in flags"
                raise bad_argument(cause, "pass it as a keyword argument of the function that takes it")
            if name == "preset":
                preset = value
            elif name == "protect":
                with located("--protect"):
                    protect = parse_text("bool", value or "true")
            elif name == "protection":
                protect = value
            elif name == "capacity":
                amounts.update(parse_capacity([value]))
            else:
                kubelet_flags.append((name, value))
        return cls(
            files=tuple(os.fspath(path) for path in paths),
            config_dir=os.fspath(config_dir) if config_dir else None,
            flags=tuple(kubelet_flags),
            capacity=amounts,
            protect=parse_protection(protect),
            preset=None if preset is None else parse_preset(preset),
        )

    @property
    def has_config(self) -> bool:
        """Whether anything here says how much to reserve. `protect` and `capacity` alone do not."""
        return bool(
            self.files or self.config_dir or self.preset or {name for name, _ in self.flags} - {IGNORE_KEY}
        )

    @property
    def used_flags(self) -> list[tuple[str, str]]:
        """The flags that kubeslice reads. The others may hold secrets, and are never shown or stored."""
        return [(name, value) for name, value in self.flags if name in BY_FLAG or name == IGNORE_KEY]

    def on_top_of(self, recorded: Inputs) -> Inputs:
        """The recorded input, changed by what is named here. A flag replaces the recorded one of its name."""
        replaced = {name for name, _ in self.flags} - {"feature-gates", IGNORE_KEY}
        return Inputs(
            files=self.files or recorded.files,
            config_dir=self.config_dir or recorded.config_dir,
            flags=(*(flag for flag in recorded.flags if flag[0] not in replaced), *self.flags),
            capacity={**recorded.capacity, **self.capacity},
            protect=self.protect or recorded.protect,
            preset=self.preset or recorded.preset,
            kubelet_drop_in=recorded.kubelet_drop_in,
        )

    def as_arguments(self) -> tuple[str, ...]:
        """This input as a command line."""
        named = [
            *(("config", path) for path in self.files),
            ("config-dir", self.config_dir or None),
            ("preset", self.preset),
            ("capacity", ",".join(map("=".join, self.capacity.items())) or None),
            *self.used_flags,
        ]
        options = [f"--{name}={value}" for name, value in named if value is not None]
        return (*options, *protection_options(self.protect))


def parse_capacity(texts: Iterable[str]) -> dict[str, str]:
    amounts = {}
    for item in filter(None, (item.strip() for text in texts for item in text.split(","))):
        resource, equals, amount = item.partition("=")
        if not equals:
            cause = f"--capacity: {quoted(item)} is not RESOURCE=AMOUNT"
            raise bad_argument(cause, "write it like cpu=6,memory=8Gi")
        amounts[resource.strip()] = amount
    return amounts
