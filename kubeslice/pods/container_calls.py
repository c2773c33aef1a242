"""The container API behind `Node`. Each call is queued as a task with the worker of the container's pod."""

from __future__ import annotations

import asyncio
import contextlib
import os
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs

from kubeslice.containers.command import ContainerCommand
from kubeslice.containers.limits import WantedContainer
from kubeslice.containers.runs import StillEndingError, in_the_way
from kubeslice.containers.scopes import place
from kubeslice.containers.services import Services, check_for_systemd
from kubeslice.containers.spawning import Streams, held_process
from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import BOOT_WITH_V2, error, quoted
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.containers import ContainerExit, ContainerScope, find_container, scope_of
from kubeslice.model.descriptions import container_units
from kubeslice.model.names import parse_container_name
from kubeslice.model.pods import Pod, slice_of
from kubeslice.pods.manager import PodManager
from kubeslice.pods.workers import WaitingStart
from kubeslice.tasks import outcome

T = TypeVar("T")

# Starts beyond this number wait before they fork, so they hold no descriptor and do not crowd out kills.
_MOST_STARTS = 16


class ContainerManager:
    def __init__(self, pods: PodManager) -> None:
        self._pods = pods
        self._host = pods.host
        self._workers = pods.workers
        self._runs = pods.runs
        self._limits = pods.slices.container_limits
        self._services = Services(pods.host, pods.runs, pods.terminator, pods.exits, self._limits)
        self._starts = asyncio.Semaphore(_MOST_STARTS)

    async def start(self, pod: Pod, name: str, command: ContainerCommand) -> ContainerScope:
        async def start_service(wanted: WantedContainer) -> ContainerScope:
            return attrs.evolve(wanted.scope, run_id=await self._services.start(wanted, command))

        check_for_systemd(command)
        return await outcome(self._queue_start(pod, name, start_service, as_service=True))

    async def attach(self, pod: Pod, name: str, pid: int) -> ContainerScope:
        async def move(wanted: WantedContainer) -> ContainerScope:
            await place(self._host, self._limits, wanted, pid)
            return wanted.scope

        find_container(pod, name)
        parse_container_name(name)
        # To systemd, 0 stands for the caller.
        if type(pid) is not int or not 1 < pid < 2**31 or not os.path.exists(f"/proc/{pid}"):
            raise wrong_argument("pid", pid, "give the ID of a running process, other than 1")
        return await outcome(self._queue_start(pod, name, move))

    async def spawn(self, pod: Pod, name: str, command: ContainerCommand, streams: Streams) -> Process:
        """Cancelling the caller cancels the start, because nobody else could wait for the process."""
        is_cancelled = False

        async def fork(wanted: WantedContainer) -> Process:
            if not is_cancelled:
                async with held_process(command, streams, self._pods.placed.note_exit) as process:
                    await place(self._host, self._limits, wanted, process.pid)
                    if is_cancelled:
                        raise asyncio.CancelledError
                return process
            raise asyncio.CancelledError

        task = self._queue_start(pod, name, fork)
        try:
            return await outcome(task)
        except asyncio.CancelledError:
            is_cancelled = True
            task.add_done_callback(_kill_abandoned_process)
            raise

    async def wait(self, uid: str, name: str) -> ContainerExit:
        parse_container_name(name)
        # The run is looked up in the container's queue, so that it is the run of the last earlier start.
        worker = self._workers.of(uid)
        if run := await outcome(worker.for_container(name, lambda: self._runs.last_of_service(uid, name))):
            waiting = self._pods.tasks.start(self._pods.exits.wait(run))
            try:
                if ended := await outcome(waiting):
                    return ended
            finally:
                waiting.cancel()
        cause = f"systemd has no run of container {quoted(name)} in pod {uid}, and no exit of one"
        fix = "start it with `start_container`; for one from `spawn`, wait for its process"
        raise RefusedError(error("no-container", cause, fix, uid))

    async def kill(self, uid: str, name: str, grace_seconds: float) -> None:
        async def begin() -> asyncio.Future[None] | None:
            scope = await self._runs.find(uid, name)
            run = await self._runs.current(scope) if scope else None
            return self._pods.terminator.end_container(run, grace_seconds) if run else None

        async def begin_in_turn() -> asyncio.Future[None] | None:
            worker.overtake_waiting_starts(name)
            if at_once:
                await asyncio.wait([at_once])
            return await begin()

        parse_container_name(name)
        worker = self._workers.of(uid)
        # Kill the running container now, even if a queued start waits for the pod's removal.
        at_once = self._pods.tasks.start(begin()) if worker.removals and worker.has_task_for(name) else None
        if ending := await outcome(worker.for_container(name, begin_in_turn)):
            await outcome(ending)

    async def freeze(self, uid: str, name: str, *, frozen: bool) -> None:
        parse_container_name(name)
        await outcome(self._workers.of(uid).for_container(name, lambda: self._freeze(uid, name, frozen)))

    def _queue_start(
        self,
        pod: Pod,
        name: str,
        launch: Callable[[WantedContainer], Awaitable[T]],
        *,
        as_service: bool = False,
    ) -> asyncio.Future[T]:
        """If the container's last run is still ending, the start leaves the queue until that is over."""
        start = WaitingStart(name)

        def queue(prepared: asyncio.Future[Pod] | None) -> asyncio.Future[T]:
            worker = self._workers.of(pod.uid)
            return worker.for_container(name, lambda: attempt(prepared), needs_slice=True)

        async def attempt(prepared: asyncio.Future[Pod] | None) -> T:
            if start.is_overtaken:
                cause = f"{pod.title}: container {name} was not started, because a later call ended it"
                raise RefusedError(
                    error("overtaken", cause, "if it is still wanted, start it again", pod.uid)
                )
            cache = self._pods.slices.cache
            in_force = prepared.result() if prepared else cache.manifests.get(cache.unit_of(pod), pod)
            try:
                wanted = await self._choose_unit(pod, in_force, name, as_service=as_service)
                async with self._starts:
                    return await launch(wanted)
            except StillEndingError:
                self._workers.busy[pod.uid].add_waiting_start(start)
                raise

        async def follow(task: asyncio.Future[T]) -> T:
            try:
                while True:
                    try:
                        return await task
                    except StillEndingError as obstacle:
                        await self._until_ended(obstacle.scope)
                        # Preparing the slice again would bring back a pod that a later call removed.
                        task = queue(None)
            finally:
                if worker := self._workers.busy.get(pod.uid):
                    worker.drop_waiting_start(start)

        return self._pods.tasks.start(follow(queue(self._pods.prepare(pod))))

    async def _choose_unit(
        self, given: Pod, in_force: Pod, name: str, *, as_service: bool
    ) -> WantedContainer:
        """A container has one unit at a time, so a further process joins its service if that runs."""
        pod = in_force if any(container.name == name for container in in_force.containers) else given
        pod_slice = slice_of(pod, self._pods.slices.cache.unit_of(pod))
        scope, service = (scope_of(pod_slice, name, unit) for unit in container_units(pod.uid, name))
        for candidate in (scope, service):
            if self._pods.terminator.ending_of(candidate.unit):
                raise StillEndingError(candidate)
        if as_service and await self._runs.has_processes(scope.unit, scope.path):
            raise in_the_way(self._host, scope, "with a process from `spawn` or `attach_process`")
        chosen = (
            service if as_service or await self._runs.has_processes(service.unit, service.path) else scope
        )
        return self._limits.wanted(pod, find_container(pod, name), pod_slice, chosen.unit)

    async def _until_ended(self, scope: ContainerScope) -> None:
        if ending := self._pods.terminator.ending_of(scope.unit):
            await outcome(ending)
            return
        # Another program is stopping the unit, with a grace period that is not known here.
        deadline = asyncio.get_running_loop().time() + self._host.bus.timeout
        run = await self._runs.current(scope)
        if run and not await self._runs.until_over(run, deadline):
            raise in_the_way(self._host, scope)

    async def _freeze(self, uid: str, name: str, frozen: bool) -> None:
        scope, cgroups = await self._runs.find(uid, name), self._host.cgroups
        if scope is None or not await self._runs.has_processes(scope.unit, scope.path):
            cause = f"pod {uid} has no running container called {quoted(name)}"
            raise RefusedError(error("no-container", cause, "see `list_containers()`", uid))
        if cgroups.version == 1:
            cause = "containers cannot be frozen here, because systemd does that only on cgroup v2"
            raise RefusedError(error("not-enforced", cause, BOOT_WITH_V2, uid))
        await self._host.manager.freeze(scope.unit, frozen=frozen)
        # The container may have ended by itself in the meantime.
        if is_frozen(cgroups, scope.path) != frozen and read_processes(cgroups, scope.path):
            cause = f"systemd {'froze' if frozen else 'thawed'} {scope.unit}, but the kernel did not"
            raise ApplyError(error("not-in-force", cause, f"see `{self._host.target.journalctl()}`", uid))


def _kill_abandoned_process(task: asyncio.Future[Process]) -> None:
    if not task.cancelled() and not task.exception():
        with contextlib.suppress(ProcessLookupError):
            task.result().kill()
