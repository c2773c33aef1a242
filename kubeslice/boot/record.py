"""/etc/kubeslice/input.json, in which `install` records its arguments for every boot.

This is a stored format: every later release must read what is written here.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, quoted
from kubeslice.formats.text import is_absent, read_text
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.disk_limits import parse_disk_limits
from kubeslice.model.installed_files import BOOT_UNIT, KUBELET_DROP_IN, MARK, RECORDED_INPUT, UNIT_DIR
from kubeslice.model.presets import PRESETS
from kubeslice.model.protection import DAEMONS_ONLY, parse_protection

RECORD_VERSIONS = (1, 2, 3, 4)


@attrs.frozen
class Record:
    inputs: Inputs = attrs.field(factory=Inputs)
    program: tuple[str, ...] = ()
    """The command with which the units run kubeslice. Before version 4, it and the fields below are empty."""
    services: tuple[str, ...] = ()
    """The services named with --service."""
    timer: bool = False
    textfile: str | None = None
    outranked: Mapping[str, str] = {}
    """The kubelet's own value of each setting that this input outranked when it was installed."""


class StoredRecord(NamedTuple):
    """Both parts are empty if nothing is installed."""

    record: Record | None = None
    faults: tuple[Finding, ...] = ()


def has_boot_unit(machine: Machine) -> bool:
    """Whether `install` wrote the boot unit. The record is written before the unit, and deleted after it."""
    return (read(machine.locate(f"{UNIT_DIR}/{BOOT_UNIT}")) or "").startswith(MARK)


def read_record(machine: Machine, path: str = RECORDED_INPUT) -> StoredRecord:
    try:
        file = machine.locate(path)
        if not is_absent(file):
            return StoredRecord(
                parse_record(read_text(file, allow_nul=True), file)
            )  # A crash can leave zeros.
        return StoredRecord(faults=_damaged(file, "it is gone").findings if has_boot_unit(machine) else ())
    except InputError as failure:
        return StoredRecord(faults=failure.findings)


def format_record(record: Record) -> str:
    fields = {
        "version": RECORD_VERSIONS[-1],
        **{key: getattr(record.inputs, key) for key in _INPUT_FIELDS},
        "flags": record.inputs.used_flags,
        **{key: getattr(record, key) for key in _UNIT_FIELDS},
    }
    return json.dumps(fields, indent=2) + "\n"


def parse_record(text: str, file: str = RECORDED_INPUT) -> Record:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise _damaged(file, f"it is not JSON ({fault})") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > RECORD_VERSIONS[-1]:
        cause = f"{file}: its version is {quoted(version)}, and this release reads 1 to {RECORD_VERSIONS[-1]}"
        raise InputError(error("record-too-new", cause, "use the release of kubeslice that wrote it"))
    if version not in RECORD_VERSIONS:
        raise _damaged(file, f"its version is {quoted(version)}")
    _migrate(fields, version)
    for key, fits in {**_INPUT_FIELDS, **_UNIT_FIELDS}.items():
        if key not in fields or not fits(fields[key]):
            raise _damaged(file, f"{key} is missing or has a wrong value")
    fields.update(
        {key: tuple(fields[key]) for key in ("files", "program", "services")},
        flags=tuple(map(tuple, fields["flags"])),
        protect=parse_protection(fields["protect"]),
    )
    inputs = Inputs(**{key: fields[key] for key in _INPUT_FIELDS})
    return Record(inputs, **{key: fields[key] for key in _UNIT_FIELDS})


def _migrate(fields: dict[str, Any], version: int) -> None:
    if version < 3:
        drop_in = fields.get("kubelet_drop_in")
        fields.update(
            kubelet_drop_in=drop_in, adds_to_kubelet=bool(drop_in), fills_in=False, disk_limits=None
        )
    if version < 4:
        # A larger reservation at the next boot could end pods, so the node keeps the amount that it has.
        fields.update(filled_memory=DAEMONS_ONLY if fields.get("fills_in") else None, daemons_kind=None)
        fields.update(program=[], services=[], timer=False, textfile=None, outranked={})


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_map(value: Any) -> bool:
    return isinstance(value, dict) and _are_texts(list(value.values()))


def _is_capacity(value: Any) -> bool:
    with contextlib.suppress(InputError):
        return _is_map(value) and bool(Capacity(cpu_millis=1, memory_bytes=1, pids=1).overridden(value))
    return False


def _are_disk_limits(value: Any) -> bool:
    with contextlib.suppress(InputError):
        return bool(parse_disk_limits(value))
    return False


def _matches(pattern: str, value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(pattern, value))


_INPUT_FIELDS: Mapping[str, Callable[[Any], bool]] = {
    "files": _are_texts,
    "config_dir": lambda value: value is None or isinstance(value, str),
    "flags": lambda value: (
        isinstance(value, list) and all(_are_texts(pair) and len(pair) == 2 for pair in value)
    ),
    "capacity": _is_capacity,
    "protect": lambda value: isinstance(value, bool) or value == "full",
    "preset": lambda value: value in (None, *PRESETS),
    "kubelet_drop_in": lambda value: value is None or _matches(f"(/.*)?/{KUBELET_DROP_IN}", value),
    "adds_to_kubelet": lambda value: isinstance(value, bool),
    "fills_in": lambda value: isinstance(value, bool),
    "disk_limits": lambda value: value is None or _are_disk_limits(value),
    "filled_memory": lambda value: value in (None, DAEMONS_ONLY) or _matches("[1-9][0-9]{0,8}Mi", value),
    "daemons_kind": lambda value: value in (None, "kube", "system"),
}
_UNIT_FIELDS: Mapping[str, Callable[[Any], bool]] = {
    "program": _are_texts,
    "services": lambda value: _are_texts(value) and all(_matches(r"[^/]+\.service", name) for name in value),
    "timer": lambda value: isinstance(value, bool),
    "textfile": lambda value: value is None or _matches(r"/.*\.prom", value),
    "outranked": _is_map,
}


def _damaged(file: str, cause: str) -> InputError:
    fix = "run `kubeslice install`, which restores it from its copy"
    return InputError(error("record-damaged", f"{file}: the recorded input cannot be used: {cause}", fix))
