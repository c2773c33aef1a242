"""How a container's service ended. systemd keeps that until its next start or its pod's removal."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Any

import attrs

from kubeslice.containers.ending import Terminator
from kubeslice.containers.runs import Run, Runs
from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import error, quoted
from kubeslice.host.host import Host
from kubeslice.kernel.oom_victims import was_oom_killed
from kubeslice.kernel.usage import read_processes
from kubeslice.model.containers import ContainerExit
from kubeslice.tasks import outcome, pauses

_FINAL_STATES = ("exited", "failed", "dead")
_SETTLING_SECONDS = 5.0


@attrs.define(eq=False)
class Waiter:
    uid: str
    name: str
    run: Run | None = None
    saved: ContainerExit | None = None
    """The run's exit, if this node had to discard it before the waiter could read it."""


class Exits:
    def __init__(self, host: Host, runs: Runs, terminator: Terminator) -> None:
        self._host = host
        self._runs = runs
        self._terminator = terminator
        self._waiters: dict[str, list[Waiter]] = {}

    @contextlib.contextmanager
    def waiter(self, uid: str, name: str) -> Iterator[Waiter]:
        waiter, of_pod = Waiter(uid, name), self._waiters.setdefault(uid, [])
        of_pod.append(waiter)
        try:
            yield waiter
        finally:
            of_pod.remove(waiter)
            if not of_pod:
                del self._waiters[uid]

    async def wait(self, waiter: Waiter) -> ContainerExit:
        run, ended = waiter.run, None
        with contextlib.suppress(ApplyError):  # systemd no longer knows the run.
            ended = await self._until_exit(run) if run else None
        if run and ended:
            # After a clean exit, RemainAfterExit= has systemd leave the other processes running.
            if not await self._runs.is_over(run) and not self._terminator.is_ending(run):
                await outcome(self._terminator.end_container(run, 0))
            await self._runs.until_over(run)
        if ended := ended or waiter.saved:
            return ended
        cause = (
            f"systemd has no run of container {quoted(waiter.name)} in pod {waiter.uid}, and no exit of one"
        )
        fix = "start it with `start_container`; for one from `spawn`, wait for its process"
        raise RefusedError(error("no-container", cause, fix, waiter.uid))

    async def save_for_waiters(self, uid: str, name: str | None = None) -> None:
        """Read the exits that are about to be discarded, if anybody waits for them."""
        for waiter in list(self._waiters.get(uid, ())):
            if waiter.run and name in (None, waiter.name) and await self._runs.is_over(waiter.run):
                waiter.saved = waiter.saved or await self.settled(waiter.run)

    async def settled(self, run: Run) -> ContainerExit | None:
        """The exit of a run that is over. systemd may take a moment to notice that it is."""
        with contextlib.suppress(ApplyError):
            async for _ in pauses(_SETTLING_SECONDS):
                if ended := await self._read(run):
                    return ended
        return None

    async def _until_exit(self, run: Run) -> ContainerExit:
        """While the main process is in its cgroup, this makes no call to systemd."""
        main_pid = await self._property(run, "MainPID")
        with self._runs.watch(run.path) as watch:
            while main_pid and main_pid in (read_processes(self._host.cgroups, run.path) or ()):
                await watch.wait()
        async for _ in pauses():
            if ended := await self._read(run):
                return ended
        raise AssertionError("the pauses never end")

    async def _read(self, run: Run) -> ContainerExit | None:
        assert run.invocation
        if await self._host.manager.unit_property(run.invocation, "SubState") not in _FINAL_STATES:
            return None
        code, status, result = [
            await self._property(run, name) for name in ("ExecMainCode", "ExecMainStatus", "Result")
        ]
        if not code:  # It failed before there was a process.
            raise ApplyError(error("job-failed", f"{run.unit} never ran: {result}", "", run.unit))
        oom_killed = result == "oom-kill"
        if code == os.CLD_KILLED and status == signal.SIGKILL and not oom_killed:
            oom_killed = await self._is_in_the_kernels_log(run)
        has_exited = code == os.CLD_EXITED
        return ContainerExit(
            exit_code=status if has_exited else None,
            signal=None if has_exited else status,
            oom_killed=oom_killed,
            run_id=run.invocation,
        )

    async def _is_in_the_kernels_log(self, run: Run) -> bool:
        """systemd notes an OOM kill only on cgroup v2, from 243, and if it is to end the whole service."""
        has_policy = self._host.cgroups.version == 2 and await self._host.manager.services_have("OOMPolicy")
        if has_policy and await self._property(run, "OOMPolicy") != "continue":
            return False
        pid, started = (
            await self._property(run, "ExecMainPID"),
            await self._property(run, "ExecMainStartTimestampMonotonic"),
        )
        return await asyncio.to_thread(was_oom_killed, self._host.machine, pid, started)

    async def _property(self, run: Run, name: str) -> Any:
        assert run.invocation
        return await self._host.manager.unit_property(run.invocation, name, "Service")
