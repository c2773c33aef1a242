"""Restore slices' earlier values: after a failed step, when the config drops them, and for `remove`."""

from __future__ import annotations

from collections.abc import Mapping

from kubeslice.errors import ApplyError, KubesliceError
from kubeslice.findings import Finding, error, info
from kubeslice.kernel.direct_writes import HUGETLB_CONTROLLER, V1_DIRECTORIES
from kubeslice.model.limits import Value
from kubeslice.model.observed import Unit
from kubeslice.model.report import ACTIVE_STATE, Change
from kubeslice.slices.writer import Writer


async def restore_values(writer: Writer, unit: Unit, earlier: Mapping[str, Value]) -> list[Finding]:
    """Restore a slice's earlier values, and stop it if it was not running then. Returns what failed."""
    started = ACTIVE_STATE in earlier
    if started and unit.ours:
        return [left] if (left := await writer.stop(unit)) else []
    # Setting a property on a stopped slice would create its cgroup again without starting the unit.
    is_there = unit.active or await writer.host.manager.has_unit_files(unit.name)
    findings = await writer.restore(unit, earlier) if is_there else []
    if started:
        return [*findings, left] if (left := await writer.stop(unit)) else findings
    for name in earlier:
        if name in V1_DIRECTORIES or name.startswith("hugetlb."):
            try:
                writer.write(Change(unit.name, name, True if name in V1_DIRECTORIES else None, earlier[name]))
            except ApplyError as failure:
                findings += failure.findings
    return findings


async def release_adopted(writer: Writer, unit: Unit, *, may_stop: bool) -> list[Finding]:
    """Restore an adopted slice. If kubeslice started it, the state file says so until it is stopped."""
    earlier = dict(writer.state.original_values[unit.name])
    remaining = {ACTIVE_STATE: earlier.pop(ACTIVE_STATE)} if ACTIVE_STATE in earlier and not may_stop else {}
    findings = await restore_values(writer, unit, earlier)
    if not findings and not writer.dry_run:
        writer.state.put(unit.name, remaining)
    return findings


async def roll_back(writer: Writer, name: str, stored: Mapping[str, Value]) -> list[Finding]:
    """Roll back this writer's changes to a unit. `stored` is its entry in the state file before them."""
    changes = writer.take_changes(name)
    if not changes:
        return []
    earlier = {change.property: change.old for change in changes}
    try:
        obstacles = await restore_values(writer, await writer.host.manager.unit(name), earlier)
        if not obstacles:
            writer.state.put(name, stored)
    except KubesliceError as failure:
        obstacles = list(failure.findings)
    writer.take_changes(name)
    if obstacles:
        writer.record(changes)
        return [
            error("not-undone", f"{name} was not put back: {obstacle.message}", obstacle.fix, name)
            for obstacle in obstacles
        ]
    what = "stopped again" if ACTIVE_STATE in earlier else f"put back ({', '.join(earlier)})"
    # The controller is not switched off again, because another program may have begun to use it.
    caveat = ", but the hugetlb controller stays on in its parent" if HUGETLB_CONTROLLER in earlier else ""
    return [info("undone", f"{name} was {what}{caveat}", subject=name)]
