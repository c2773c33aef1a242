"""Which restarts are due: those that a change needs in order to take effect, and that end no container."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from kubeslice.boot import units
from kubeslice.boot.kubelet_files import digest_of, read_given
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, info, warning
from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.health import Health
from kubeslice.installer.placement import kubelet_services
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.reload import connect, manager_on, not_reloaded
from kubeslice.kernel.files import read
from kubeslice.kernel.processes import has_shims
from kubeslice.model.daemons import CONTAINERD, DAEMONS, DOCKER, RUNTIMES
from kubeslice.model.names import RUNTIME_SLICE, SliceName
from kubeslice.model.target import Target

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

_CONTAINER_MONITOR = re.compile(r"containerd-shim|conmon")


@attrs.define
class Restarts:
    due: list[str] = attrs.Factory(list)
    """In the order in which to make them: the runtimes first, and the kubelet last."""
    findings: list[Finding] = attrs.Factory(list)
    """One for each service that gets no restart, though it needs one."""
    health: Health | None = None
    obstacles: list[Finding] = attrs.Factory(list)
    """Why the restarts must not be made now."""
    starts_kubelet: bool = False
    """This, `health` and `obstacles` are set only if the restarts will be made."""


async def plan_restarts(proposal: Proposal, *, will_make_them: bool) -> Restarts:
    """With `will_make_them`, an unreachable systemd raises here, before anything is written."""
    try:
        with connect() as bus:
            manager = manager_on(bus)
            restarts = await _find_restarts(manager, proposal)
            if will_make_them:
                await _look_at_kubelet(manager, proposal, restarts)
            elif proposal.record and proposal.record.timer and not (await manager.unit(units.TIMER)).active:
                restarts.due.append(units.TIMER)
            return restarts
    except KubesliceError as failure:
        if will_make_them:
            raise
        return Restarts(findings=[not_reloaded(failure)])


async def _look_at_kubelet(manager: Manager, proposal: Proposal, restarts: Restarts) -> None:
    kubelet = proposal.node.kubelet
    restarts.health = health = await Health.read(manager, kubelet)
    if not health:
        if kubelet and kubelet.unit and kubelet.is_enabled and not kubelet.absent:
            cause = f"{kubelet.unit} is stopped, and kubeslice does not start it"
            restarts.findings.append(
                info("kubelet-stopped", cause, f"run `{Target().systemctl('start', kubelet.unit)}`")
            )
        return
    if health.unit not in restarts.due and not (await manager.unit(health.unit)).active:
        restarts.due.append(health.unit)
    # systemd restarts a kubelet that requires its runtime together with that runtime.
    restarts.starts_kubelet = any(name in (health.unit, *RUNTIMES) for name in restarts.due)
    # Nothing may keep `uninstall` from rescuing a kubelet that is down.
    if proposal.record or (restarts.due and not health.is_down):
        restarts.obstacles = await health.find_obstacles(manager)


async def _find_restarts(manager: Manager, proposal: Proposal) -> Restarts:
    node = proposal.node
    # After an `uninstall` without restarts, the daemons' cgroups are the only trace of the installation.
    former = node.installed.services or dict.fromkeys([*DAEMONS, *kubelet_services(node)], RUNTIME_SLICE)
    released = {
        name: home
        for name, home in former.items()
        if home
        and not proposal.placed.get(name)
        and not home.contains(node.unit_files.original_slice(name)[0])
    }
    kubelet = node.kubelet.unit if node.kubelet else None
    loaded = await manager.units_matching(units.patterns_of([*proposal.placed, *released, kubelet or DOCKER]))
    top, restarts = (await manager.manager_property("ControlGroup")).rstrip("/"), Restarts()
    # Until its node joins a cluster, a kubelet exits at each start, and is active only for a moment.
    waiting = kubelet if node.kubelet and node.kubelet.absent else None
    running = (name for name, unit in loaded.items() if unit.active and name != waiting)
    for name in sorted(running, key=lambda name: (name == kubelet, name not in RUNTIMES, name)):
        cgroup = (await manager.unit_property(name, "ControlGroup", "Service")).removeprefix(top)
        wanted = _slice_for(name, proposal.placed)
        is_misplaced = cgroup and (
            not _is_in(cgroup, wanted) if wanted else _is_in(cgroup, _slice_for(name, released))
        )
        is_outdated = name == kubelet and (
            _has_other_settings(proposal, await manager.invocation(name))
            or _names_moving_runtime(proposal, restarts.due)
        )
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


def _has_other_settings(proposal: Proposal, invocation: str) -> bool:
    """Whether the running kubelet's settings differ from the proposed ones, even by an earlier run."""
    given, wanted = read_given(invocation), digest_of(proposal.kubelet_settings)
    return proposal.changes_settings or (given.digest if given else "") != wanted


def _names_moving_runtime(proposal: Proposal, due: Sequence[str]) -> bool:
    """Whether the kubelet's --runtime-cgroups has to follow a runtime that is about to be restarted."""
    return bool(proposal.after and proposal.after.settings.runtime_cgroups.endswith(tuple(due)))


async def _harm_of_restart(manager: Manager, service: str, node: NodeState) -> str | None:
    """Why a restart would end containers, or None. systemd restarts the service's dependents too."""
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
            dependents = await manager.units(others - seen) if others - seen else {}
            names += (other for other, unit in dependents.items() if unit.active)
    return None


async def _has_live_restore(manager: Manager, node: NodeState) -> bool:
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
