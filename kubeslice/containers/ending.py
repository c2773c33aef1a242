"""End the processes of a pod or a container, as a runtime does.

A container's main process gets SIGTERM. When it has exited, or at the deadline, all processes get SIGKILL.

Stopping the slice would not do: that waits 90 s for a container, and misses processes put there by hand.
Signals alone would not do either, because systemd starts a service with `Restart=` again.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable, Collection
from typing import NamedTuple

import attrs

from kubeslice.containers.runs import Run, Runs
from kubeslice.errors import ApplyError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.host.observe import listed, processes_in, units_below
from kubeslice.kernel.files import read
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.descriptions import read_container
from kubeslice.model.names import SliceName
from kubeslice.tasks import BackgroundTasks

_KILL_ATTEMPTS = 10
_SECONDS_BETWEEN_KILLS = 0.5
# Each unfinished job costs systemd a match rule, and dbus-daemon disconnects systemd at over 512 rules.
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
    sigterm: asyncio.Future[list[int] | None]
    task: asyncio.Future[None]


class Terminator:
    """However many calls end a process, it gets one SIGTERM. Many programs take a second as "exit now"."""

    def __init__(self, host: Host, runs: Runs, tasks: BackgroundTasks) -> None:
        self._host = host
        self._manager = host.manager
        self._runs = runs
        self._tasks = tasks
        self._containers: dict[str, _Ending] = {}
        self._stop_jobs = 0

    def ending_of(self, unit: str) -> asyncio.Future[None] | None:
        """The kill of this container that is under way, if there is one."""
        ending = self._containers.get(unit)
        return ending.task if ending and not ending.task.done() else None

    def end_container(self, run: Run, grace_seconds: float) -> asyncio.Future[None]:
        """Begin to end this run, or bring its deadline forward. The future is done when the run is over."""
        return self._begin(run, grace_seconds).task

    async def end_pod(self, unit: str, grace_seconds: float, deadline: Deadline) -> None:
        """If a process outlasts SIGKILL, this gives up, and the removal of the slice reports it."""
        path = SliceName.of_unit(unit).path
        run = Run(unit, path, self._host.cgroups.inode(path))
        members = [member for member in await units_below(self._host, unit) if member.is_live]
        containers = [
            member.name
            for member in members
            if member.name.endswith(".scope") or read_container(member.name, member.description)
        ]
        services = [member.name for member in members if member.name not in containers]
        async with self._room_for_jobs(len(services)):
            for service in services:  # Stopping a service sends it SIGTERM, and keeps it from restarting.
                with contextlib.suppress(ApplyError):  # It may have ended by itself.
                    await self._manager.begin_stop(service)
            endings = []
            if grace_seconds:
                runs = [await self._runs.of_unit(name, f"{path}/{name}") for name in containers]
                endings = [self._begin(container, grace_seconds) for container in runs if container]
                await asyncio.gather(*(ending.sigterm for ending in endings))
                await self._terminate_strays(run, has_units=bool(members))
            deadline.bring_forward(grace_seconds)
            if await self._kill_at(deadline, run):
                await asyncio.gather(*(ending.task for ending in endings))

    def _begin(self, run: Run, grace_seconds: float) -> _Ending:
        ending = self._containers.get(run.unit)
        if ending and ending.run.invocation == run.invocation and not ending.task.done():
            ending.deadline.bring_forward(grace_seconds)
            return ending

        async def terminate() -> list[int] | None:
            return await self._terminate(run) if grace_seconds else None

        async def end() -> None:
            main_pids = await sigterm
            deadline.bring_forward(grace_seconds)
            is_over = await self._kill_at(deadline, run, main_pids)
            if not is_over and (left := await processes_in(self._host, run.unit)):
                cause = f"{run.unit} still holds {listed(left)} after SIGKILL"
                fix = "see what the process waits for, then try again"
                raise ApplyError(error("slice-occupied", cause, fix, run.unit))

        def forget(_: object) -> None:
            if self._containers.get(run.unit) is begun:
                del self._containers[run.unit]

        deadline, sigterm = Deadline(), self._tasks.start(terminate())
        begun = self._containers[run.unit] = _Ending(run, deadline, sigterm, self._tasks.start(end()))
        begun.task.add_done_callback(forget)
        return begun

    async def _terminate(self, run: Run) -> list[int] | None:
        """Send SIGTERM to the container's main processes, and return their IDs if those can be known."""
        assert run.invocation
        if is_frozen(self._host.cgroups, run.path):  # A frozen process cannot handle SIGTERM.
            with contextlib.suppress(ApplyError):
                await self._manager.freeze(run.unit, frozen=False)
        pids = read_processes(self._host.cgroups, run.path)
        if run.unit.endswith(".service"):
            with contextlib.suppress(ApplyError):  # The main process may have exited already.
                await self._manager.kill_invocation(run.invocation, signal.SIGTERM, "main")
            with contextlib.suppress(ApplyError):
                main_pid = await self._manager.unit_property(run.invocation, "MainPID", "Service")
                return [main_pid] if pids and (not main_pid or main_pid in pids) else None
            return None
        if self._host.cgroups.inode(run.path) != run.inode:  # The cgroup now belongs to the next run.
            return None
        main_pids = _terminate_topmost(pids) if pids else None
        if main_pids is None:
            await self._signal(run, signal.SIGTERM)
        return main_pids

    async def _terminate_strays(self, pod: Run, *, has_units: bool) -> None:
        """Send SIGTERM to processes that were put into the pod's cgroup by hand, outside any unit."""
        strays = read_processes(self._host.cgroups, pod.path, below=False)
        if not has_units or (strays and _terminate_topmost(strays) is None):
            await self._signal(pod, signal.SIGTERM)  # This reaches every process in the pod.

    async def _kill_at(self, deadline: Deadline, run: Run, main_pids: Collection[int] | None = None) -> bool:
        """Send SIGKILL at the deadline, or once `main_pids` have exited. True if the run is then over."""

        def has_main_process() -> bool:
            pids = read_processes(self._host.cgroups, run.path) or ()
            return main_pids is None or any(pid in main_pids for pid in pids)

        loop = asyncio.get_running_loop()
        with self._runs.watch(run.path) as watch:
            deadline.on_change = watch.wake
            if run.unit.endswith(".scope"):
                watch.is_notified = False  # Poll, since nothing reports the exit of a scope's main process.
            while not await self._runs.is_over(run) and has_main_process() and await watch.wait(deadline.at):
                pass
            # Attempts are counted, and not seconds, so that a stalled systemd does not use them up.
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

    @contextlib.asynccontextmanager
    async def _room_for_jobs(self, count: int) -> AsyncIterator[None]:
        while count and self._stop_jobs and self._stop_jobs + count > _MOST_STOP_JOBS:  # noqa: ASYNC110
            await asyncio.sleep(_JOB_POLL_SECONDS)
        self._stop_jobs += count
        try:
            yield
        finally:
            self._stop_jobs -= count


def _terminate_topmost(pids: Collection[int]) -> list[int] | None:
    """Send SIGTERM to each process whose parent is not among `pids`, and return the IDs of those processes.

    systemd knows no main process of a scope, so these count as such. None means that they cannot be signalled
    from here: they belong to another user, or to another PID namespace, where their IDs read as 0.
    """
    if 0 in pids:
        return None
    stats = {pid: read(f"/proc/{pid}/stat") for pid in pids}
    parents = {pid: int(stat.rpartition(")")[2].split()[1]) for pid, stat in stats.items() if stat}
    topmost = [pid for pid, parent in parents.items() if parent not in parents]
    try:
        for pid in topmost:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
    except PermissionError:
        return None
    return topmost or None
