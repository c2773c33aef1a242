"""The input that a caller named, on the command line or in Python."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Union

import attrs

from kubeslice.config.flags import IGNORE_KEY, parse_arguments
from kubeslice.config.settings import BY_FLAG
from kubeslice.config.value_types import MAP_KINDS, parse_text
from kubeslice.errors import bad_argument, located
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.model.disk_limits import NO_DISK_LIMITS, parse_disk_limits
from kubeslice.model.parsed_settings import ReservationKind
from kubeslice.model.presets import parse_preset
from kubeslice.model.protection import Protection, parse_protection

StrPath = Union[str, os.PathLike[str]]

# Silently ignoring one of these could do harm: a call with `--dry-run` would write.
_COMMAND_OPTIONS = re.compile(
    "dry-run|force|keep-going|pods|prune|allow-empty|user|sandbox|timeout|output"
    "|root|service|timer|executable|cgroup-version|kubelet-version|configure-kubelet|textfile|restart|replace"
    "|explain|interval|cluster|kubelet|kubelet-config|since|before-kubelet|measured|history|for|disk"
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
    disk_limits: str | None = attrs.field(default=None)
    kubelet_drop_in: str | None = None
    """The file that `install --configure-kubelet` writes."""
    adds_to_kubelet: bool = False
    """Whether the files and maps here add to the kubelet's own input, key by key, and do not replace it."""
    fills_in: bool = False
    """Whether protection reserves memory and PIDs where the input has none."""
    filled_memory: str | None = None
    """The memory to fill in: an amount that was measured, `DAEMONS_ONLY`, or None for the formula's."""
    daemons_kind: ReservationKind | None = None
    """The reservation in whose slice `install` has put the protected daemons."""

    @disk_limits.validator
    def _check_disk_limits(self, _: object, text: str | None) -> None:
        if text is not None and text != NO_DISK_LIMITS:
            parse_disk_limits(text)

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
        disk_limits: str | None = None,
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
            elif name == "disk-limits":
                disk_limits = value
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
            disk_limits=disk_limits,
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
        """The recorded input, changed by what is named here. Maps merge by key, and other flags replace."""
        values = _by_name(recorded.flags)
        for name, typed in _by_name(self.flags).items():
            adds = name == IGNORE_KEY or (is_map_flag(name) and all(typed))
            values[name] = [*values.get(name, ()), *typed] if adds else typed
        return attrs.evolve(
            recorded,
            files=(*(path for path in recorded.files if path not in self.files), *self.files),
            config_dir=self.config_dir or recorded.config_dir,
            flags=tuple((name, text) for name in values for text in _without_repeats(name, values[name])),
            capacity={**recorded.capacity, **self.capacity},
            protect=self.protect or recorded.protect,
            preset=self.preset or recorded.preset,
            disk_limits=self.disk_limits or recorded.disk_limits,
        )

    def as_arguments(self) -> tuple[str, ...]:
        """This input as a command line."""
        named = [
            *(("config", path) for path in self.files),
            ("config-dir", self.config_dir or None),
            ("preset", self.preset),
            ("disk-limits", self.disk_limits),
            ("capacity", ",".join(map("=".join, self.capacity.items())) or None),
            *self.used_flags,
        ]
        options = [f"--{name}={value}" for name, value in named if value is not None]
        return (*options, "--protection=full") if self.protect else tuple(options)


def is_map_flag(name: str) -> bool:
    return name in BY_FLAG and BY_FLAG[name].kind in MAP_KINDS


def map_entries(text: str) -> dict[str, str]:
    """The entries of a map flag by their keys, each as it was written."""
    return {re.split("[=<]", entry)[0].strip(): entry for entry in text.split(",") if entry.strip()}


def _by_name(flags: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in flags:
        values.setdefault(name, []).append(value)
    return values


def _without_repeats(name: str, values: list[str]) -> list[str]:
    if is_map_flag(name):
        return [",".join(map_entries(",".join(values)).values())]
    return list(dict.fromkeys(values)) if name == IGNORE_KEY else values


def parse_capacity(texts: Iterable[str]) -> dict[str, str]:
    amounts = {}
    for item in filter(None, (item.strip() for text in texts for item in text.split(","))):
        resource, equals, amount = item.partition("=")
        if not equals:
            cause = f"--capacity: {quoted(item)} is not RESOURCE=AMOUNT"
            raise bad_argument(cause, "write it like cpu=6,memory=8Gi")
        amounts[resource.strip()] = amount
    return amounts
