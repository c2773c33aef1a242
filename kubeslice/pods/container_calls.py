"""The container API behind `Node`. Each call is queued as a task with the worker of the container's pod."""

from __future__ import annotations

import asyncio
import contextlib
import os
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubeslice.containers.command import Command
from kubeslice.containers.limits import Wanted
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

    async def start(self, pod: Pod, name: str, command: Command) -> ContainerScope:
        async def start_service(wanted: Wanted) -> ContainerScope:
            await self._services.start(wanted, command)
            return wanted.scope

        check_for_systemd(command)
        return await outcome(self._queue_start(pod, name, start_service, as_service=True))

    async def attach(self, pod: Pod, name: str, pid: int) -> ContainerScope:
        async def move(wanted: Wanted) -> ContainerScope:
            await place(self._host, self._limits, wanted, pid)
            return wanted.scope

        find_container(pod, name)
        parse_container_name(name)
        # To systemd, 0 stands for the caller.
        if type(pid) is not int or not 1 < pid < 2**31 or not os.path.exists(f"/proc/{pid}"):
            raise wrong_argument("pid", pid, "give the ID of a running process, other than 1")
        return await outcome(self._queue_start(pod, name, move))

    async def spawn(self, pod: Pod, name: str, command: Command, streams: Streams) -> Process:
        """Cancelling the caller cancels the start, because nobody else could wait for the process."""
        is_cancelled = False

        async def fork(wanted: Wanted) -> Process:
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
        async def find_run() -> None:
            scope = await self._runs.find(uid, name)
            waiter.run = await self._runs.current(scope) if scope and scope.is_service else None

        parse_container_name(name)
        with self._pods.exits.waiter(uid, name) as waiter:
            await outcome(self._workers.of(uid).for_container(name, find_run))
            waiting = self._pods.tasks.start(self._pods.exits.wait(waiter))
            try:
                return await outcome(waiting)
            finally:
                waiting.cancel()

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
        self, pod: Pod, name: str, launch: Callable[[Wanted], Awaitable[T]], *, as_service: bool = False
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
            wanted = self._wanted(pod, in_force, name, as_service=as_service)
            try:
                await self._refuse_other_run(wanted)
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

    def _wanted(self, given: Pod, in_force: Pod, name: str, *, as_service: bool) -> Wanted:
        pod = in_force if any(container.name == name for container in in_force.containers) else given
        scope, service = container_units(pod.uid, name)
        pod_slice = slice_of(pod, self._pods.slices.cache.unit_of(pod))
        return self._limits.wanted(
            pod, find_container(pod, name), pod_slice, service if as_service else scope
        )

    async def _refuse_other_run(self, wanted: Wanted) -> None:
        """A process must not join a run that is being killed, and a container has one unit at a time."""
        scope = wanted.scope
        for unit in container_units(scope.pod_uid, scope.name):
            other = scope_of(wanted.pod_slice, scope.name, unit)
            if self._pods.terminator.ending_of(unit):
                raise StillEndingError(other)
            if unit != scope.unit and await self._runs.has_processes(unit, other.path):
                raise in_the_way(self._host, scope, unit)

    async def _until_ended(self, scope: ContainerScope) -> None:
        if ending := self._pods.terminator.ending_of(scope.unit):
            await outcome(ending)
            return
        # Another program is stopping the unit, with a grace period that is not known here.
        deadline = asyncio.get_running_loop().time() + self._host.bus.timeout
        run = await self._runs.current(scope)
        if run and not await self._runs.until_over(run, deadline):
            raise in_the_way(self._host, scope, scope.unit)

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
