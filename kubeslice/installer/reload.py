"""Tells a live systemd of changed unit files, and finds the restarts that are due. It makes none."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kubeslice.boot import units
from kubeslice.boot.files import FileChange
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, warning
from kubeslice.model.names import SliceName
from kubeslice.model.target import Target

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

# A reload of a node with thousands of mounts takes far longer than any other call.
_TIMEOUT_SECONDS = 120


class Placement(NamedTuple):
    """What `install` or `uninstall` has done to the files."""

    changes: Sequence[FileChange]
    placed: Mapping[str, SliceName | None]
    """The slice of each service that has a drop-in now. None if the drop-in does not move it."""
    released: Mapping[str, SliceName | None]
    """The former slice of each service that is no longer moved."""
    has_timer: bool = False
    reconfigured: str | None = None
    """The kubelet's unit, if a running kubelet does not have the settings that it would now get."""


async def reload(placement: Placement, *, dry_run: bool) -> tuple[list[str], list[Finding]]:
    """Returns the units that need a restart, and a finding for each obstacle."""
    # These are imported here, so that work on an image loads no D-Bus library.
    from kubeslice.systemd.bus import Bus
    from kubeslice.systemd.manager import Manager

    try:
        with contextlib.closing(Bus(Target(timeout=_TIMEOUT_SECONDS))) as bus:
            return await _reload(Manager(bus), placement, dry_run=dry_run)
    except KubesliceError as failure:
        # With no systemd running, as in a chroot, the next boot reads the files anyway.
        is_away = failure.findings[0].code in ("no-bus", "no-systemd")
        cause = f"systemd was not reloaded, and the restarts due are unknown: {failure.findings[0].message}"
        fix = "reboot, or run `systemctl daemon-reload` and restart the runtime and the kubelet"
        return [], [Finding("not-reloaded", "warning" if is_away else "error", cause, fix)]


async def _reload(
    manager: Manager, placement: Placement, *, dry_run: bool
) -> tuple[list[str], list[Finding]]:
    loaded = await manager.units_matching(
        units.patterns_of([*placement.placed, *placement.released, units.TIMER])
    )
    timer = loaded.pop(units.TIMER, None)
    timer_runs = bool(timer and timer.active)
    if not dry_run:
        if timer_runs and FileChange(f"{units.UNIT_DIR}/{units.TIMER}", "delete") in placement.changes:
            await manager.stop(units.TIMER)  # It would fail once its service is gone.
        if placement.changes or any([await _needs_reload(manager, name, placement) for name in loaded]):
            await manager.reload()
    own = (await manager.own_property("ControlGroup")).rstrip("/")
    due, held = [], []
    for name in sorted(name for name, unit in loaded.items() if unit.active):
        cgroup = (await manager.unit_property(name, "ControlGroup", "Service")).removeprefix(own)
        wanted, former = _slice_for(name, placement.placed), _slice_for(name, placement.released)
        is_misplaced = cgroup and (not _is_in(cgroup, wanted) if wanted else _is_in(cgroup, former))
        if is_misplaced or name == placement.reconfigured:
            due.append(name)
        if is_misplaced and await manager.outlives_restart(name):
            held.append(_held(name))
    return [*due, units.TIMER] if placement.has_timer and not timer_runs else due, held


def _held(service: str) -> Finding:
    cause = f"a restart will not move {service} while its other processes, such as shims, hold its cgroup"
    return warning("restart-not-enough", cause, "drain the node before that restart, or reboot", service)


async def _needs_reload(manager: Manager, service: str, placement: Placement) -> bool:
    """An earlier run may have been cut short before its reload."""
    # NeedDaemonReload overlooks a drop-in whose folder is new.
    has_ours = any(
        path.endswith(units.DROP_IN) for path in await manager.unit_property(service, "DropInPaths")
    )
    is_placed = any(fnmatch.fnmatchcase(service, pattern) for pattern in units.patterns_of(placement.placed))
    return (is_placed and not has_ours) or await manager.unit_property(service, "NeedDaemonReload")


def _slice_for(unit: str, slices: Mapping[str, SliceName | None]) -> SliceName | None:
    patterns = zip(units.patterns_of(slices), slices.values())
    return next((name for pattern, name in patterns if fnmatch.fnmatchcase(unit, pattern)), None)


def _is_in(cgroup: str, name: SliceName | None) -> bool:
    return name is not None and cgroup.startswith(f"{name.path}/")
