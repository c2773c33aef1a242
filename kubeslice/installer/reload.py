"""Tells a live systemd of changed unit files."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from kubeslice.boot import units
from kubeslice.boot.files import FileChange
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import Finding
from kubeslice.host.devices import find_gpu_danger
from kubeslice.inputs.node_state import NodeState
from kubeslice.model.installed_files import RUNTIME_UNIT_DIR, SERVICE_DROP_IN, UNIT_DIR
from kubeslice.model.target import Target

if TYPE_CHECKING:
    from kubeslice.systemd.bus import Bus
    from kubeslice.systemd.manager import Manager

# A reload of a node with thousands of mounts takes far longer than any other call. So does starting k3s.
_TIMEOUT_SECONDS = 300


def connect() -> contextlib.closing[Bus]:
    from kubeslice.systemd.bus import Bus  # Work on an image loads no D-Bus library.

    return contextlib.closing(Bus(Target(timeout=_TIMEOUT_SECONDS)))


def manager_on(bus: Bus) -> Manager:
    from kubeslice.systemd.manager import Manager

    return Manager(bus)


async def reload_systemd() -> None:
    with connect() as bus:
        await manager_on(bus).reload()


def not_reloaded(failure: KubesliceError) -> Finding:
    # With no systemd running, as in a chroot, the next boot reads the files anyway.
    is_away = failure.findings[0].code in ("no-bus", "no-systemd")
    cause = f"systemd was not reloaded, and the restarts due are unknown: {failure.findings[0].message}"
    fix = "reboot, or run `systemctl daemon-reload` and restart the kubelet"
    return Finding("not-reloaded", "warning" if is_away else "error", cause, fix)


def concern_systemd(changes: Sequence[FileChange]) -> bool:
    return any(change.path.startswith((UNIT_DIR, RUNTIME_UNIT_DIR)) for change in changes)


async def reload_if_needed(
    manager: Manager, node: NodeState, changes: Sequence[FileChange], placed: Collection[str]
) -> None:
    if (
        FileChange(f"{UNIT_DIR}/{units.TIMER}", "delete") in changes
        and (await manager.unit(units.TIMER)).active
    ):
        await manager.stop(units.TIMER)  # It would fail once its service is gone.
    # An earlier run may have been cut short before its reload.
    is_behind = await _lacks_drop_ins(manager, placed) or await has_stale_command(manager, node)
    if concern_systemd(changes) or (is_behind and not find_gpu_danger(node.machine)):
        await manager.reload()


async def _lacks_drop_ins(manager: Manager, placed: Collection[str]) -> bool:
    patterns = units.patterns_of(placed)
    for name, unit in (await manager.units_matching(patterns) if patterns else {}).items():
        # NeedDaemonReload overlooks a drop-in whose folder is new.
        has_ours = any(
            path.endswith(SERVICE_DROP_IN) for path in await manager.unit_property(name, "DropInPaths")
        )
        is_placed = unit.load_state == "loaded" and any(
            fnmatch.fnmatchcase(name, pattern) for pattern in patterns
        )
        if (is_placed and not has_ours) or await manager.unit_property(name, "NeedDaemonReload"):
            return True
    return False


async def has_stale_command(manager: Manager, node: NodeState) -> bool:
    """Whether the `ExecStart` that systemd has loaded for the kubelet differs from the one in the files."""
    unit = node.kubelet and node.kubelet.unit
    try:
        commands = node.unit_files.read_service(unit).service.commands if unit else []
    except InputError:
        return False
    loaded = await manager.unit_property(unit, "ExecStart", "Service") if unit and commands else []
    if not loaded:
        return False
    program, *arguments = (word.text for word in commands[-1])
    # After "@", the first argument is the name under which the program runs.
    wanted, has = arguments[1:] if "@" in program[:3] else arguments, loaded[-1][1][1:]
    # systemd has filled in specifiers such as %H, and kubeslice has not.
    is_same = (ours == theirs or ("%" in ours and "%" not in theirs) for ours, theirs in zip(wanted, has))
    return len(wanted) != len(has) or not all(is_same)
