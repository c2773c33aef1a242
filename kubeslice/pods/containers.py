"""The container API behind `Node`: start, list, freeze and kill."""

from __future__ import annotations

import os
from asyncio.subprocess import Process

import attrs

from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import error, quoted
from kubeslice.host.host import Host
from kubeslice.host.observe import listed, processes_in
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.containers import ContainerScope, find_container
from kubeslice.model.descriptions import read_container
from kubeslice.model.names import SCOPE_PATTERN, SliceName, parse_container_name, scope_pattern, scope_unit
from kubeslice.model.oom import PlacedProcesses
from kubeslice.model.pods import Pod
from kubeslice.pods.command import Command
from kubeslice.pods.manager import PodManager
from kubeslice.pods.scopes import scope_of
from kubeslice.pods.spawning import Streams, held_process


class ContainerManager:
    def __init__(self, host: Host, pods: PodManager, kubepods: SliceName, placed: PlacedProcesses) -> None:
        self._host = host
        self._pods = pods
        self._kubepods = kubepods
        self._placed = placed

    async def attach(self, pod: Pod, name: str, pid: int) -> ContainerScope:
        container = find_container(pod, name)
        parse_container_name(name)
        # To systemd, 0 stands for the caller.
        if type(pid) is not int or not 1 < pid < 2**31 or not os.path.exists(f"/proc/{pid}"):
            raise wrong_argument("pid", pid, "give the ID of a running process, other than 1")
        scope = await self._pods.place(pod, container, pid)
        self._placed.add(pid, scope.path, pod, container)
        return scope

    async def spawn(self, pod: Pod, name: str, command: Command, streams: Streams) -> Process:
        container = find_container(pod, name)
        parse_container_name(name)
        async with held_process(command, streams, self._placed.note_exit) as process:
            scope = await self._pods.place(pod, container, process.pid)
            self._placed.add(process.pid, scope.path, pod, container)
        return process

    async def list_scopes(self, uid: str | None) -> list[ContainerScope]:
        return await self._matching(SCOPE_PATTERN if uid is None else scope_pattern(uid))

    async def freeze(self, uid: str, name: str, *, frozen: bool) -> None:
        async with self._pods.order.lock(uid):
            scope = await self._find(uid, name)
            if scope is None:
                cause = f"pod {uid} has no running container called {quoted(name)}"
                raise RefusedError(error("no-container", cause, "see `list_containers()`", uid))
            if self._host.cgroups.version == 1:
                cause = "containers cannot be frozen here, because systemd does that only on cgroup v2"
                raise RefusedError(
                    error("not-enforced", cause, "boot with systemd.unified_cgroup_hierarchy=1", uid)
                )
            await self._host.manager.freeze(scope.unit, frozen=frozen)
            cgroups = self._host.cgroups
            # The container may have ended by itself in the meantime.
            if is_frozen(cgroups, scope.path) != frozen and read_processes(cgroups, scope.path):
                cause = f"systemd {'froze' if frozen else 'thawed'} {scope.unit}, but the kernel did not"
                raise ApplyError(error("not-in-force", cause, f"see `{self._host.target.journalctl()}`", uid))

    async def kill(self, uid: str, name: str, grace_seconds: float) -> None:
        # Only earlier calls are waited for, so that a pod's containers can have their grace periods together.
        async with self._pods.order.lock(uid):
            scope = await self._find(uid, name)
        if scope is None:
            return
        await self._pods.terminator.end_container(scope.unit, scope.path, grace_seconds)
        if left := await processes_in(self._host, scope.unit):
            cause = f"{scope.unit} still holds {listed(left)} after SIGKILL"
            raise ApplyError(error("slice-occupied", cause, "see what it waits for, then try again", uid))

    async def _find(self, uid: str, name: str) -> ContainerScope | None:
        return next(iter(await self._matching(scope_unit(uid, parse_container_name(name)))), None)

    async def _matching(self, pattern: str) -> list[ContainerScope]:
        cgroups, scopes = self._host.cgroups, []
        for unit in sorted((await self._host.manager.units_matching([pattern])).values()):
            pod_slice, name = read_container(unit.name, unit.description) or (None, "")
            if unit.active and pod_slice and self._kubepods.contains(SliceName.of_unit(pod_slice.unit)):
                scope = scope_of(pod_slice, name)
                # A scope stays active for a moment after its last process has ended.
                if cgroups.mount == os.devnull or read_processes(cgroups, scope.path):
                    scopes.append(attrs.evolve(scope, frozen=is_frozen(cgroups, scope.path)))
        return scopes
