"""The state file: what kubeslice overwrote on slices that it did not create.

It is written before the change that it records, so a crash can leave extra entries but never lose one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import Finding, error, warning
from kubeslice.formats.drafts import replace_file
from kubeslice.kernel.direct_writes import V1_DIRECTORIES
from kubeslice.model.limits import ACCOUNTING, INFINITY, LIMITS, MEMORY_NODES, Value
from kubeslice.model.observed import Unit
from kubeslice.model.report import ACTIVE_STATE
from kubeslice.model.target import Target

VERSION = 1
RECORDED = (ACTIVE_STATE, *ACCOUNTING, *LIMITS, MEMORY_NODES, *V1_DIRECTORIES)
_UNIT = re.compile(r"[\w:.\\]+(-[\w:.\\]+)*\.slice", re.ASCII)


class StateFile:
    def __init__(self, directory: Path) -> None:
        self.path = directory / "state.json"
        self.original_values: dict[str, dict[str, Value]] = {}
        """For each adopted unit, the value that each property had before kubeslice first set it."""
        self.damaged = False
        """Whether some original values were lost. Only `remove` clears the flag."""
        self._load()

    def findings(self, target: Target) -> list[Finding]:
        cause = f"{self.path} was damaged, so limits that kubeslice set on adopted slices may not be lifted"
        fix = f"run `{target.kubeslice('remove')}`, which lists them, or reboot"
        return [warning("state-damaged", cause, fix)] if self.damaged else []

    def put(self, unit: str, earlier: Mapping[str, Value]) -> None:
        """Replace a unit's record. An empty record removes the unit from the file."""
        if earlier != self.original_values.get(unit, {}):
            self.original_values[unit] = dict(earlier)
            if not earlier:
                del self.original_values[unit]
            self.save()

    def save(self) -> None:
        document = {"version": VERSION, "damaged": self.damaged, "adopted": self.original_values}
        try:
            if self.original_values or self.damaged:
                replace_file(self.path, f"{json.dumps(document, indent=2)}\n".encode())
            else:
                self.path.unlink(missing_ok=True)
        except OSError as failure:
            cause = f"cannot write {self.path}: {failure.strerror}"
            raise ApplyError(error("state-unwritable", cause, "free some space there")) from failure

    def _load(self) -> None:
        try:
            document = json.loads(self.path.read_bytes())
            if document["version"] > VERSION:
                cause = f"{self.path} has format {document['version']}, which a newer kubeslice wrote"
                raise RefusedError(error("state-too-new", cause, "use that kubeslice, or reboot"))
            records = document["adopted"].items()
        except FileNotFoundError:
            return
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self.damaged = True
            return
        self.original_values = {unit: record for unit, record in records if _is_valid_record(unit, record)}
        self.damaged = bool(document.get("damaged")) or len(self.original_values) < len(records)


def _is_valid_record(unit: str, record: object) -> bool:
    return (
        bool(_UNIT.fullmatch(unit))
        and isinstance(record, dict)
        and all(map(_is_valid_value, record, record.values()))
    )


def _is_valid_value(name: str, value: object) -> bool:
    if name in LIMITS:
        return value is None or (type(value) is int and 0 <= value <= INFINITY)
    if name == MEMORY_NODES:
        return value is None
    return name in RECORDED and isinstance(value, str if name == ACTIVE_STATE else bool)


def is_made_by_kubeslice(unit: Unit, state: StateFile) -> bool:
    """Whether kubeslice created or started the slice, or made the folders that it needs on cgroup v1."""
    return unit.ours or not {ACTIVE_STATE, *V1_DIRECTORIES}.isdisjoint(
        state.original_values.get(unit.name, ())
    )
