"""/etc/kubeslice/input.json, in which `install` records its input for every boot.

This is a stored format: every later release must read what is written here.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.formats.text import is_absent, read_text
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.disk_limits import parse_disk_limits
from kubeslice.model.installed_files import BOOT_UNIT, KUBELET_DROP_IN, MARK, RECORDED_INPUT, UNIT_DIR
from kubeslice.model.presets import PRESETS
from kubeslice.model.protection import DAEMONS_ONLY, parse_protection

RECORD_VERSIONS = (1, 2, 3, 4)


def has_boot_unit(machine: Machine) -> bool:
    """Whether `install` has written one. It writes the record first, and `uninstall` deletes that last."""
    return (read(machine.locate(f"{UNIT_DIR}/{BOOT_UNIT}")) or "").startswith(MARK)


def read_record(machine: Machine) -> Inputs | None:
    """None if nothing is installed."""
    file = machine.locate(RECORDED_INPUT)
    if is_absent(file):
        if has_boot_unit(machine):
            raise _damaged(file, "it is gone")
        return None
    recorded = parse_record(read_text(file, allow_nul=True), file)  # A crash can leave only zeros.
    try:
        Capacity(cpu_millis=1, memory_bytes=1, pids=1).overridden(recorded.capacity)
    except InputError as failure:
        raise _damaged(file, failure.findings[0].message) from None
    return recorded


def format_record(inputs: Inputs) -> str:
    record = {
        "version": RECORD_VERSIONS[-1],
        "files": inputs.files,
        "config_dir": inputs.config_dir,
        "flags": inputs.used_flags,
        "capacity": dict(inputs.capacity),
        "protect": inputs.protect,
        "preset": inputs.preset,
        "kubelet_drop_in": inputs.kubelet_drop_in,
        "adds_to_kubelet": inputs.adds_to_kubelet,
        "fills_in": inputs.fills_in,
        "disk_limits": inputs.disk_limits,
        "filled_memory": inputs.filled_memory,
        "daemons_kind": inputs.daemons_kind,
    }
    return json.dumps(record, indent=2) + "\n"


def parse_record(text: str, file: str = RECORDED_INPUT) -> Inputs:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise _damaged(file, f"it is not JSON ({fault})") from None
    version = record.get("version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > RECORD_VERSIONS[-1]:
        cause = f"{file}: its version is {quoted(version)}, and this release reads 1 to {RECORD_VERSIONS[-1]}"
        raise InputError(error("record-too-new", cause, "use the release of kubeslice that wrote it"))
    if version not in RECORD_VERSIONS:
        raise _damaged(file, f"its version is {quoted(version)}")
    if version < 3:
        drop_in = record.get("kubelet_drop_in")
        record.update(
            kubelet_drop_in=drop_in, adds_to_kubelet=bool(drop_in), fills_in=False, disk_limits=None
        )
    if version < 4:
        # A larger reservation at the next boot could end pods, so the node keeps the amount that it has.
        record.update(filled_memory=DAEMONS_ONLY if record.get("fills_in") else None, daemons_kind=None)
    for key, fits in _RECORD_FIELDS.items():
        if key not in record or not fits(record[key]):
            raise _damaged(file, f"{key} is missing or has a wrong value")
    fields = {key: record[key] for key in _RECORD_FIELDS}
    fields.update(files=tuple(record["files"]), flags=tuple(map(tuple, record["flags"])))
    return Inputs(**{**fields, "protect": parse_protection(record["protect"])})


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _are_disk_limits(value: Any) -> bool:
    with contextlib.suppress(InputError):
        return bool(parse_disk_limits(value))
    return False


def _is_mebibytes(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[1-9][0-9]{0,8}Mi", value))


def _is_drop_in(path: Any) -> bool:
    return isinstance(path, str) and path.startswith("/") and path.endswith(f"/{KUBELET_DROP_IN}")


_RECORD_FIELDS: Mapping[str, Callable[[Any], bool]] = {
    "files": _are_texts,
    "config_dir": lambda value: value is None or isinstance(value, str),
    "flags": lambda value: (
        isinstance(value, list) and all(_are_texts(pair) and len(pair) == 2 for pair in value)
    ),
    "capacity": lambda value: isinstance(value, dict) and _are_texts(list(value.values())),
    "protect": lambda value: isinstance(value, bool) or value == "full",
    "preset": lambda value: value in (None, *PRESETS),
    "kubelet_drop_in": lambda value: value is None or _is_drop_in(value),
    "adds_to_kubelet": lambda value: isinstance(value, bool),
    "disk_limits": lambda value: value is None or _are_disk_limits(value),
    "fills_in": lambda value: isinstance(value, bool),
    "filled_memory": lambda value: value in (None, DAEMONS_ONLY) or _is_mebibytes(value),
    "daemons_kind": lambda value: value in (None, "kube", "system"),
}


def _damaged(file: str, cause: str) -> InputError:
    fix = "run `kubeslice install`, which rebuilds it from the other installed files"
    return InputError(error("record-damaged", f"{file}: the recorded input cannot be used: {cause}", fix))
