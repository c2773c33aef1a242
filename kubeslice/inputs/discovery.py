"""Which files and flags describe a node, and the record of them that `install` leaves for boot."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

import attrs

from kubeslice.config.file_kinds import Source
from kubeslice.config.flags import Flag
from kubeslice.config.merge import merge
from kubeslice.config.settings import Settings
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, info, quoted
from kubeslice.formats.text import STDIN, is_absent, read_text
from kubeslice.inputs.resolve import with_preset
from kubeslice.model.capacity import Capacity

RECORDED_INPUT = "/etc/kubeslice/input.json"
OWN_CONFIG = "/etc/kubeslice/config.yaml"
# kubeadm has already merged instance-config.yaml into config.yaml.
KUBEADM_FILES = ("/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env")
KUBEADM_EXTRA_ARGS = ("/etc/default/kubelet", "/etc/sysconfig/kubelet")
RECORD_VERSION = 1


@attrs.frozen
class Inputs:
    files: tuple[str, ...] = ()
    config_dir: str | None = None
    flags: tuple[tuple[str, str], ...] = ()
    """Each kubelet flag's name, without dashes, and its raw value."""
    capacity: Mapping[str, str] = attrs.field(factory=dict)
    protect: bool = False
    preset: str | None = None
    record: str | None = attrs.field(default=None, eq=False, kw_only=True)
    """The record that `discovered` took these from."""
    findings: tuple[Finding, ...] = attrs.field(default=(), eq=False, kw_only=True)

    @property
    def is_empty(self) -> bool:
        return self == Inputs()

    @property
    def is_complete(self) -> bool:
        """False if there is no config, or a recorded file is absent. No existing limit may change then."""
        return bool(self.files or self.config_dir or self.flags or self.preset) and not self.findings

    def discovered(self, root: Path = Path("/")) -> Inputs:
        """These inputs, over those that the node under `root` has, unless these name files of their own."""
        if self.files:
            return self
        record = _under(root, RECORDED_INPUT)
        if is_absent(record):
            return self.with_usual_files(root)
        recorded = Inputs.from_json(read_text(record), record)
        files = [_under(root, path) for path in recorded.files]
        directory = _under(root, recorded.config_dir) if recorded.config_dir and not self.config_dir else None
        absent = [path for path in (*files, directory) if path and is_absent(path)]
        overridden = {name for name, _ in self.flags} - {"feature-gates"}
        found = Inputs(
            files=tuple(path for path in files if path not in absent),
            config_dir=self.config_dir or (None if directory in absent else directory),
            flags=(*(flag for flag in recorded.flags if flag[0] not in overridden), *self.flags),
            capacity={**recorded.capacity, **self.capacity},
            protect=self.protect or recorded.protect,
            preset=self.preset or recorded.preset,
            record=record,
            findings=tuple(
                info("input-absent", f"{path}, which {record} names, does not exist yet") for path in absent
            ),
        )
        return found if files else found.with_usual_files(root)

    def with_usual_files(self, root: Path) -> Inputs:
        if own := _present(root, OWN_CONFIG):
            return attrs.evolve(self, files=own)
        files = _present(root, *KUBEADM_FILES)
        # Packages ship these with nothing but a comment or an empty variable.
        extra = _present(root, *KUBEADM_EXTRA_ARGS) if files else ()
        files += tuple(filter(_may_hold_flags, extra))
        flags = (flag for path in files if not path.endswith(".yaml") for flag in _readable_flags(path))
        named = [_under(root, flag.value) for flag in flags if flag.name == "config-dir" and flag.value]
        return attrs.evolve(self, files=files, config_dir=self.config_dir or (named[-1] if named else None))

    def read(self, capacity: Capacity) -> Settings:
        """Unchecked settings: the readers' faults are in `provenance.findings`."""
        settings = merge(
            self.files,
            self.config_dir,
            [Flag(name, value) for name, value in self.flags],
            assume_config=not (self.files or self.config_dir) and bool(self.preset or not self.flags),
        )
        provenance = attrs.evolve(
            settings.provenance,
            files=((self.record,) if self.record else ()) + settings.provenance.files,
            findings=self.findings + settings.provenance.findings,
        )
        settings = attrs.evolve(settings, protect=self.protect, provenance=provenance)
        return (
            with_preset(settings, self.preset, capacity.overridden(self.capacity))
            if self.preset
            else settings
        )

    def salvaged(self, capacity: Capacity, faults: Sequence[Finding]) -> Settings:
        """The settings in those files and flags that can be read, with the `faults` of the others."""
        try:
            found = self.discovered()
        except InputError:
            found = self.with_usual_files(Path("/"))

        def is_readable(part: Inputs) -> bool:
            try:
                part.read(capacity)
            except InputError:
                return False
            return True

        settings = Inputs(
            files=tuple(path for path in found.files if is_readable(Inputs(files=(path,)))),
            config_dir=found.config_dir if is_readable(Inputs(config_dir=found.config_dir)) else None,
            flags=tuple(flag for flag in found.flags if is_readable(Inputs(flags=(flag,)))),
        ).read(capacity)
        findings = (*faults, *settings.provenance.findings)
        return attrs.evolve(settings, provenance=attrs.evolve(settings.provenance, findings=findings))

    def to_json(self) -> str:
        if any(path == STDIN or path.startswith(("/dev/", "/proc/")) for path in self.files):
            cause = "standard input or a pipe cannot be read again at boot"
            raise InputError(error("bad-value", cause, f"save it as {OWN_CONFIG}, and give that"))
        record = {
            "version": RECORD_VERSION,
            "files": [os.path.abspath(path) for path in self.files],
            "config_dir": os.path.abspath(self.config_dir) if self.config_dir else None,
            "flags": self.flags,
            "capacity": dict(self.capacity),
            "protect": self.protect,
            "preset": self.preset,
        }
        return json.dumps(record, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str, file: str = RECORDED_INPUT) -> Inputs:
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as fault:
            raise _damaged(file, f"it is not JSON ({fault})") from None
        version = record.get("version") if isinstance(record, dict) else None
        if version != RECORD_VERSION:
            raise _damaged(file, f"its version is {quoted(version)}, and this release reads {RECORD_VERSION}")
        for key, fits in _RECORD_FIELDS.items():
            if key not in record or not fits(record[key]):
                raise _damaged(file, f"{key} is missing or has the wrong type")
        fields = {key: record[key] for key in _RECORD_FIELDS}
        return cls(**{**fields, "files": tuple(record["files"]), "flags": tuple(map(tuple, record["flags"]))})


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


_RECORD_FIELDS: Mapping[str, Callable[[Any], bool]] = {
    "files": _are_texts,
    "config_dir": lambda value: value is None or isinstance(value, str),
    "flags": lambda value: (
        isinstance(value, list) and all(_are_texts(pair) and len(pair) == 2 for pair in value)
    ),
    "capacity": lambda value: isinstance(value, dict) and _are_texts(list(value.values())),
    "protect": lambda value: isinstance(value, bool),
    "preset": lambda value: value is None or isinstance(value, str),
}


def _damaged(file: str, cause: str) -> InputError:
    fix = "delete it, and run kubeslice install again"
    return InputError(error("record-damaged", f"{file}: the recorded input cannot be used: {cause}", fix))


def _under(root: Path, path: str) -> str:
    return str(root / path.lstrip("/"))


def _present(root: Path, *paths: str) -> tuple[str, ...]:
    return tuple(filterfalse(is_absent, (_under(root, path) for path in paths)))


def _may_hold_flags(path: str) -> bool:
    try:
        return bool(re.search(r"(?m)^[^#\n]*--", read_text(path)))
    except InputError:
        return True  # Reading it as input reports the fault.


def _readable_flags(path: str) -> list[Flag]:
    try:
        return Source(path).flags
    except InputError:
        return []
