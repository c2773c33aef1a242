"""What systemd and the kernel hold for the slices right now. Nothing here writes."""

from __future__ import annotations

import os

from kubeslice.errors import RefusedError
from kubeslice.findings import Finding, error
from kubeslice.host.host import Host
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.usage import read_current_use
from kubeslice.model.limits import LIMITS
from kubeslice.model.names import SliceName
from kubeslice.model.observed import CurrentUse, Observed, Unit
from kubeslice.model.parsed_settings import ParsedSettings


async def observe(
    host: Host, unit: Unit, *, exists: bool = False, probably_new: bool = False, path: str | None = None
) -> Observed:
    """`probably_new` skips the calls that look for unit files. If there are any, creating the slice fails.

    `path` is the cgroup of a scope, whose name does not tell it.
    """
    if unit.load_state not in ("loaded", "not-found"):
        remedy = {"masked": ["unmask", unit.name], "stub": ["daemon-reload"]}.get(unit.load_state)
        command = host.target.systemctl(*remedy or ["status", unit.name])
        cause = f"systemd cannot use {unit.name}: its LoadState is {unit.load_state}"
        raise RefusedError(error("unit-not-loaded", cause, f"run `{command}`", unit.name))
    exists = exists or unit.active or unit.has_job
    if not exists and probably_new and not unit.ours:
        return Observed(unit, False, {}, {}, CurrentUse())
    exists = exists or (not unit.ours and await host.manager.has_unit_files(unit.name))
    properties = await host.manager.slice_properties(unit.name) if exists else {}
    if exists:
        properties["Description"] = unit.description
    # A stopped slice keeps its cgroup, and the processes in it, if they were put there by hand.
    path = path or SliceName.of_unit(unit.name).path
    return Observed(
        unit, exists, properties, host.cgroups.read_limits(path, LIMITS), read_current_use(host.cgroups, path)
    )


async def processes_in(host: Host, unit: str) -> list[str]:
    processes = await host.manager.processes(unit)
    return [f"{pid} ({command[:60]})" for pid, command in sorted(processes.items())]


async def units_below(host: Host, unit: str) -> list[Unit]:
    """The units that stopping this slice would stop too, whatever their state."""
    names = await host.manager.unit_property(unit, "RequiredBy")
    return sorted((await host.manager.units(names)).values()) if names else []


def listed(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def find_cgroupfs_pods(cgroups: Cgroups, settings: ParsedSettings) -> list[Finding]:
    """On the cgroupfs driver, the kubelet makes a plain `kubepods` directory, which no slice affects."""
    root = settings.root.stem.replace("-", "/").replace("_", "-")
    folder = cgroups.directory("memory", f"/{root}/kubepods".replace("//", "/"))
    if not os.path.isdir(folder):
        return []
    cause = f"{folder} exists, so the kubelet runs on the cgroupfs driver and its pods are in no slice"
    fix = (
        "give the runtime the systemd driver, which the kubelet follows from 1.31, "
        "and set cgroupDriver: systemd; then drain the node and reboot"
    )
    return [error("runtime-cgroupfs", cause, fix)]
