"""Which restarts are due: those that gain something and end no container."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from kubeslice.boot import units
from kubeslice.findings import Finding, info, warning
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.survey import Survey
from kubeslice.kernel.files import read
from kubeslice.kernel.processes import has_shims
from kubeslice.model.daemons import CONTAINERD, DAEMONS, DOCKER, RUNTIMES
from kubeslice.model.installed_files import KUBELET_DROP_IN
from kubeslice.model.names import RUNTIME_SLICE, SliceName

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

_CONTAINER_MONITOR = re.compile(r"containerd-shim|conmon")


class Restarts(NamedTuple):
    due: list[str]
    """In the order in which to make them: the runtimes first, and the kubelet last."""
    findings: list[Finding]
    """One for each service that has to wait for a reboot."""


async def find_restarts(manager: Manager, proposal: Proposal, node: Survey) -> Restarts:
    # After an `uninstall` without restarts, the daemons' place is the only trace of the installation.
    former = node.installed.services or dict.fromkeys([*DAEMONS, *node.kubelet_units], RUNTIME_SLICE)
    released = {
        name: home
        for name, home in former.items()
        if home and not proposal.placed.get(name) and not home.contains(node.unit_files.own_slice(name)[0])
    }
    kubelet = node.kubelet.unit if node.kubelet else None
    loaded = await manager.units_matching(units.patterns_of([*proposal.placed, *released, kubelet or DOCKER]))
    top, restarts = (await manager.own_property("ControlGroup")).rstrip("/"), Restarts([], [])
    # Until its node joins a cluster, a kubelet exits at each start, and is active only for a moment.
    waiting = kubelet if node.kubelet and node.kubelet.absent else None
    running = (name for name, unit in loaded.items() if unit.active and name != waiting)
    for name in sorted(running, key=lambda name: (name == kubelet, name not in RUNTIMES, name)):
        cgroup = (await manager.unit_property(name, "ControlGroup", "Service")).removeprefix(top)
        wanted = _slice_for(name, proposal.placed)
        is_misplaced = cgroup and (
            not _is_in(cgroup, wanted) if wanted else _is_in(cgroup, _slice_for(name, released))
        )
        is_outdated = name == kubelet and _has_other_settings(proposal, node)
        if not (is_misplaced or is_outdated):
            continue
        harm = await _harm_of_restart(manager, name, node)
        is_held = is_misplaced and await manager.outlives_restart(name)
        if not harm and (is_outdated or not is_held):
            restarts.due.append(name)
        if harm and is_outdated:
            cause = f"{name} gets its settings only at the next reboot, since {harm}"
            restarts.findings.append(warning("restart-not-enough", cause, "drain the node, and reboot", name))
        elif harm or is_held:
            why = "its containers' shims hold its cgroup" if is_held else harm
            cause = f"{name} stays in {cgroup.rpartition('/')[0] or '/'} until the next reboot, since {why}"
            restarts.findings.append(info("restart-not-enough", cause, "", name))
    return restarts


def _has_other_settings(proposal: Proposal, node: Survey) -> bool:
    """Whether the running kubelet lacks what this run, or an earlier one, gives it or takes away."""
    before, after, process = proposal.before, proposal.after, node.kubelet and node.kubelet.process
    if not (before and after and process) or before.own.written != after.own.written:
        return bool(before and after and before.own.written != after.own.written)
    drop_in = node.installed.kubelet_drop_in
    if drop_in and process.is_older_than(node.machine.locate(drop_in)):
        return True
    running, planned = before.kubelet.running_command, after.kubelet.command
    if not (running and planned and running.kind == planned.kind == "kubelet" and planned.is_certain):
        return False
    has, gets = ([word.text for word in command.arguments] for command in (running, planned))
    is_configured = any(path.endswith(KUBELET_DROP_IN) for path in proposal.files)
    return set(has) != set(gets) if is_configured else len(has) > len(gets) and has[: len(gets)] == gets


async def _harm_of_restart(manager: Manager, service: str, node: Survey) -> str | None:
    """systemd also restarts each unit that requires this one."""
    names, seen = [service], set()
    while names:
        seen.add(name := names.pop())
        if name == DOCKER and not await _has_live_restore(manager, node):
            return "a restart of Docker without live-restore ends its containers"
        is_killed = await manager.unit_property(name, "KillMode", "Service") not in ("process", "none")
        if is_killed and any(map(_CONTAINER_MONITOR.search, (await manager.processes(name)).values())):
            return f"a restart of {name} ends the containers in its cgroup"
        if name == CONTAINERD and has_shims(node.machine):
            return "a restart of containerd ends each container whose shim is slow to answer"
        for relation in ("RequiredBy", "BoundBy", "ConsistsOf"):
            others = {
                unit for unit in await manager.unit_property(name, relation) if unit.endswith(".service")
            }
            found = await manager.units(others - seen) if others - seen else {}
            names += (other for other, unit in found.items() if unit.active)
    return None


async def _has_live_restore(manager: Manager, node: Survey) -> bool:
    pid = await manager.unit_property(DOCKER, "MainPID", "Service")
    arguments = (read(f"{node.machine.root}/proc/{pid}/cmdline") or "").replace("\0", " ")
    if flag := re.search(r"--live-restore(=\S+)?", arguments):
        return flag[1] in (None, "=true")
    named = re.search(r"--config-file[= ](\S+)", arguments)
    with contextlib.suppress(ValueError, AttributeError):
        config = read(node.machine.locate(named[1] if named else "/etc/docker/daemon.json"))
        return json.loads(config or "").get("live-restore") is True
    return False


def _slice_for(unit: str, slices: Mapping[str, SliceName | None]) -> SliceName | None:
    patterns = zip(units.patterns_of(slices), slices.values())
    return next((name for pattern, name in patterns if fnmatch.fnmatchcase(unit, pattern)), None)


def _is_in(cgroup: str, name: SliceName | None) -> bool:
    return name is not None and cgroup.startswith(f"{name.path}/")
