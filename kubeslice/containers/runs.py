"""Find the units of containers, and wait for the end of one run of a unit."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

import attrs

from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.kernel.events import CgroupWatcher, Watch
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.containers import ContainerScope, scope_of
from kubeslice.model.descriptions import container_pattern, container_units, read_container
from kubeslice.model.names import SliceName
from kubeslice.model.observed import Unit

CLEARING_SECONDS = 4.0
"""How long systemd is given to unload the unit of a run that is over."""


class StillEndingError(Exception):
    """A container cannot start yet, because its last run still has processes. This error is internal."""

    def __init__(self, scope: ContainerScope) -> None:
        super().__init__(scope)
        self.scope = scope


def in_the_way(host: Host, scope: ContainerScope, reason: str = "and does not end") -> RefusedError:
    cause = (
        f"container {scope.name} of pod {scope.pod_uid} cannot start: {scope.unit} is in the way, {reason}"
    )
    fix = f"see `{host.target.systemctl('status', scope.unit)}`"
    return RefusedError(error("scope-in-the-way", cause, fix, scope.pod_uid))


class Run(NamedTuple):
    """One run of a unit. The next run has the same name and path, but a new inode and InvocationID."""

    unit: str
    path: str
    inode: int | None
    invocation: str | None = None
    """The InvocationID. A pod's slice needs none, because nothing starts in it while it is being ended."""


class Runs:
    def __init__(self, host: Host, kubepods: SliceName) -> None:
        self._manager = host.manager
        self._cgroups = host.cgroups
        self._kubepods = kubepods
        self._watcher = CgroupWatcher()

    def close(self) -> None:
        self._watcher.close()

    async def running(self, uid: str | None) -> list[ContainerScope]:
        """The containers that hold a process. A unit stays active for a while after its last exit."""
        units = await self._manager.units_matching([container_pattern(uid)])
        scopes = filter(None, (self.container_in(unit) for unit in sorted(units.values()) if unit.is_live))
        return [
            attrs.evolve(scope, frozen=is_frozen(self._cgroups, scope.path))
            for scope in scopes
            if await self.has_processes(scope.unit, scope.path)
        ]

    async def find(self, uid: str, name: str) -> ContainerScope | None:
        """The container's unit that holds a process, if there is one."""
        # A pattern would cost systemd a look at every unit.
        units = await self._manager.units(container_units(uid, name))
        for scope in filter(None, map(self.container_in, units.values())):
            # A service with a job may be about to get its process.
            if units[scope.unit].has_job or await self.has_processes(scope.unit, scope.path):
                return scope
        return None

    async def last_of_service(self, uid: str, name: str) -> Run | None:
        """The present or last run that `start_container` began."""
        _, service = container_units(uid, name)
        scope = self.container_in(await self._manager.unit(service))
        return await self.current(scope) if scope else None

    async def current(self, scope: ContainerScope) -> Run | None:
        """The unit's present or last run, or None if the unit has gone."""
        return await self.of_unit(scope.unit, scope.path)

    async def of_unit(self, unit: str, path: str) -> Run | None:
        inode = self._cgroups.inode(path)
        with contextlib.suppress(ApplyError):
            if invocation := await self._manager.invocation(unit):
                return Run(unit, path, inode, invocation)
        return None

    async def has_processes(self, unit: str, path: str) -> bool:
        if self._cgroups.mount == os.devnull:  # This systemd's cgroups cannot be read.
            return bool(await self._manager.processes(unit))
        return bool(read_processes(self._cgroups, path))

    async def is_over(self, run: Run) -> bool:
        return self._cgroups.inode(run.path) != run.inode or not await self.has_processes(run.unit, run.path)

    def watch(self, path: str) -> contextlib.AbstractContextManager[Watch]:
        # On a hybrid node, only the unified hierarchy has `cgroup.events`.
        return self._watcher.watch(self._cgroups.directory("unified", path))

    async def until_over(self, run: Run, deadline: float = float("inf")) -> bool:
        """False if the run still has processes at the deadline, which is on the event loop's clock."""
        if await self.is_over(run):
            return True
        with self.watch(run.path) as watch:
            while not await self.is_over(run):
                if not await watch.wait(deadline):
                    return await self.is_over(run)
        return True

    def container_in(self, unit: Unit) -> ContainerScope | None:
        """The unit's container, if kubeslice made the unit and it lies in this node's pod tree."""
        pod_slice, name = read_container(unit.name, unit.description) or (None, "")
        if not pod_slice or not self._kubepods.contains(SliceName.of_unit(pod_slice.unit)):
            return None
        return scope_of(pod_slice, name, unit.name)
