"""Tells a live systemd of changed unit files, and finds the restarts that are due. It makes none."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping

from kubeslice.boot import units
from kubeslice.boot.files import FileChange
from kubeslice.boot.install import InstallReport
from kubeslice.findings import Finding, warning
from kubeslice.model.names import SliceName
from kubeslice.systemd.bus import Bus
from kubeslice.systemd.connection import Call
from kubeslice.systemd.manager import Manager

# A reload of a node with thousands of mounts takes far longer than any other call.
_TIMEOUT_SECONDS = 120


async def reload(outcome: InstallReport, address: str, *, dry_run: bool) -> tuple[list[str], list[Finding]]:
    """Returns the units that have to be restarted for the files to take effect, and where that won't do."""
    bus = Bus(address, _TIMEOUT_SECONDS)
    try:
        manager = Manager(bus)
        patterns = units.patterns_of([*outcome.placed, *outcome.released, units.TIMER])
        loaded = await manager.units_matching(patterns)
        timer = loaded.pop(units.TIMER, None)
        timer_runs = bool(timer and timer.active)
        if not dry_run:
            if timer_runs and FileChange(f"{units.UNIT_DIR}/{units.TIMER}", "delete") in outcome.changes:
                await manager.stop(units.TIMER)  # it would fail once its service is gone
            if outcome.changes or any([await _is_behind(manager, name, outcome) for name in loaded]):
                await bus.call(Call("Reload"))
        own = (await manager.own_property("ControlGroup")).rstrip("/")
        due = []
        for name in sorted(name for name, unit in loaded.items() if unit.active):
            cgroup = (await manager.unit_property(name, "ControlGroup", "Service")).removeprefix(own)
            wanted, former = _slice_for(name, outcome.placed), _slice_for(name, outcome.released)
            if cgroup and (not _is_in(cgroup, wanted) if wanted else _is_in(cgroup, former)):
                due.append(name)
        held = [_held(name) for name in due if await manager.outlives_restart(name)]
        return [*due, units.TIMER] if outcome.has_timer and not timer_runs else due, held
    finally:
        bus.close()


def _held(service: str) -> Finding:
    cause = f"a restart will not move {service} while its other processes, such as shims, hold its cgroup"
    return warning("restart-not-enough", cause, "drain the node before that restart, or reboot", service)


async def _is_behind(manager: Manager, service: str, outcome: InstallReport) -> bool:
    """An earlier run may have been cut short before its reload."""
    # NeedDaemonReload overlooks a drop-in whose folder is new.
    has_ours = any(
        path.endswith(units.DROP_IN) for path in await manager.unit_property(service, "DropInPaths")
    )
    is_placed = _slice_for(service, outcome.placed) is not None
    return (is_placed and not has_ours) or await manager.unit_property(service, "NeedDaemonReload")


def _slice_for(unit: str, slices: Mapping[str, SliceName | None]) -> SliceName | None:
    patterns = zip(units.patterns_of(slices), slices.values())
    return next((name for pattern, name in patterns if fnmatch.fnmatchcase(unit, pattern)), None)


def _is_in(cgroup: str, name: SliceName | None) -> bool:
    return name is not None and cgroup.startswith(f"{name.path}/")
