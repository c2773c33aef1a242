"""End the processes of a pod or a container: SIGTERM, and at a deadline SIGKILL.

Stopping the slice would not do: that waits 90 s for a container, and misses processes put there by hand.
Signals alone would not do either, because systemd starts a service with `Restart=` again.
"""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import attrs

from kubeslice.containers.runs import Run, Runs
from kubeslice.errors import ApplyError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.host.observe import listed, processes_in, units_below
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.descriptions import read_container
from kubeslice.model.names import SliceName
from kubeslice.tasks import BackgroundTasks

_KILL_ATTEMPTS = 10
_SECONDS_BETWEEN_KILLS = 0.5
# Each unfinished job costs systemd a match rule, and dbus-daemon disconnects it when it has over 512.
_MOST_STOP_JOBS = 256
_JOB_POLL_SECONDS = 0.1


@attrs.define(eq=False)
class Deadline:
    """When SIGKILL is due, on the event loop's clock. A later call can bring it forward, and never back."""

    at: float = float("inf")
    on_change: Callable[[], None] = lambda: None

    def bring_forward(self, seconds: float) -> None:
        self.at = min(self.at, asyncio.get_running_loop().time() + seconds)
        self.on_change()


class _Ending(NamedTuple):
    run: Run
    deadline: Deadline
    task: asyncio.Future[None]


class Terminator:
    """However many calls end a process, it gets one SIGTERM. Many programs take a second as "exit now"."""

    def __init__(self, host: Host, runs: Runs, tasks: BackgroundTasks) -> None:
        self._host = host
        self._manager = host.manager
        self._runs = runs
        self._tasks = tasks
        self._containers: dict[str, _Ending] = {}
        self._pods: set[str] = set()
        """The cgroups of the pods that are being ended."""
        self._stop_jobs = 0

    def ending_of(self, unit: str) -> asyncio.Future[None] | None:
        """The kill of this container that is under way, if there is one."""
        ending = self._containers.get(unit)
        return ending.task if ending and not ending.task.done() else None

    def is_ending(self, run: Run) -> bool:
        return bool(self.ending_of(run.unit)) or run.path.rpartition("/")[0] in self._pods

    def end_container(self, run: Run, grace_seconds: float) -> asyncio.Future[None]:
        """Begin to end this run, or bring its deadline forward. The result comes when it is over."""
        ending = self._containers.get(run.unit)
        if ending and ending.run.invocation == run.invocation and not ending.task.done():
            ending.deadline.bring_forward(grace_seconds)
            return ending.task

        def forget(task: asyncio.Future[None]) -> None:
            if (newest := self._containers.get(run.unit)) and newest.task is task:
                del self._containers[run.unit]

        deadline = Deadline()
        needs_sigterm = grace_seconds > 0 and run.path.rpartition("/")[0] not in self._pods
        task = self._tasks.start(self._end_container(run, grace_seconds, deadline, needs_sigterm))
        task.add_done_callback(forget)
        self._containers[run.unit] = _Ending(run, deadline, task)
        return task

    async def end_pod(self, unit: str, grace_seconds: float, deadline: Deadline) -> None:
        """It gives up on a process that outlasts SIGKILL. The removal of the slice then names it."""
        path, cgroups = SliceName.of_unit(unit).path, self._host.cgroups
        run = Run(unit, path, cgroups.inode(path))
        members = [member for member in await units_below(self._host, unit) if member.is_live]
        # kubeslice's own services are only signalled, because a stop would discard their exit status.
        services = [
            member.name
            for member in members
            if not member.name.endswith(".scope") and not read_container(member.name, member.description)
        ]
        async with self._room_for_jobs(len(services)):
            self._pods.add(path)
            try:
                others = [member.name for member in members if member.name not in services]
                unsignalled = [name for name in others if not self.ending_of(name)]
                for name in others:
                    await self._thaw(name, f"{path}/{name}")
                for service in services:  # Stopping a service sends it SIGTERM.
                    with contextlib.suppress(ApplyError):  # It may have ended by itself.
                        await self._manager.begin_stop(service)
                # Only a signal to the whole slice reaches a process that was put there by hand.
                is_for_all = len(unsignalled) == len(members) or read_processes(cgroups, path, below=False)
                for target in ([unit] if is_for_all else unsignalled) if grace_seconds else ():
                    await self._signal(Run(target, path, None), signal.SIGTERM)
                deadline.bring_forward(grace_seconds)
                await self._kill_at(deadline, run)
            finally:
                self._pods.discard(path)

    async def _end_container(
        self, run: Run, grace_seconds: float, deadline: Deadline, needs_sigterm: bool
    ) -> None:
        if needs_sigterm:
            await self._thaw(run.unit, run.path)
            await self._signal(run, signal.SIGTERM)
        deadline.bring_forward(grace_seconds)
        if not await self._kill_at(deadline, run) and (left := await processes_in(self._host, run.unit)):
            cause = f"{run.unit} still holds {listed(left)} after SIGKILL"
            raise ApplyError(
                error("slice-occupied", cause, "see what it waits for, then try again", run.unit)
            )

    async def _kill_at(self, deadline: Deadline, run: Run) -> bool:
        """Returns whether the run is over. Time in which systemd does not answer uses up no attempt."""
        loop = asyncio.get_running_loop()
        with self._runs.watch(run.path) as watch:
            deadline.on_change = watch.wake
            while not await self._runs.is_over(run) and await watch.wait(deadline.at):
                pass
            for _ in range(_KILL_ATTEMPTS):
                if await self._runs.is_over(run):
                    return True
                # The signal is repeated, because a process may have forked, or ExecStopPost= may have begun.
                await self._signal(run, signal.SIGKILL)
                await self._runs.until_over(run, loop.time() + _SECONDS_BETWEEN_KILLS)
        return await self._runs.is_over(run)

    async def _signal(self, run: Run, number: int) -> None:
        with contextlib.suppress(ApplyError):  # The last process may have gone by itself.
            if run.invocation:
                await self._manager.kill_invocation(run.invocation, number)
            else:
                await self._manager.kill(run.unit, number)

    async def _thaw(self, unit: str, path: str) -> None:
        """A frozen process cannot handle SIGTERM."""
        if is_frozen(self._host.cgroups, path):
            with contextlib.suppress(ApplyError):
                await self._manager.freeze(unit, frozen=False)

    @contextlib.asynccontextmanager
    async def _room_for_jobs(self, count: int) -> AsyncIterator[None]:
        while count and self._stop_jobs and self._stop_jobs + count > _MOST_STOP_JOBS:  # noqa: ASYNC110
            await asyncio.sleep(_JOB_POLL_SECONDS)
        self._stop_jobs += count
        try:
            yield
        finally:
            self._stop_jobs -= count
