"""Read how a container's run ended. systemd keeps the exit until the next start or the pod's removal."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from typing import Any

from kubeslice.containers.ending import Terminator
from kubeslice.containers.exit_log import ExitLog
from kubeslice.containers.runs import Run, Runs
from kubeslice.errors import ApplyError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.kernel.oom_victims import was_oom_killed
from kubeslice.kernel.usage import read_processes
from kubeslice.model.containers import ContainerExit
from kubeslice.tasks import outcome, pauses

FINAL_STATES = ("dead", "auto-restart", "exited", "failed")
"""The states of a service whose run is over. Services from release 0.3.0 end in the last two."""
_SETTLING_SECONDS = 5.0


class Exits:
    def __init__(self, host: Host, runs: Runs, terminator: Terminator) -> None:
        self._host = host
        self._runs = runs
        self._terminator = terminator
        self._log = ExitLog(host.state_dir)

    async def wait(self, run: Run) -> ContainerExit | None:
        """None if the run never had a process, or if another program has removed its unit."""
        assert run.invocation
        try:
            ended = await self._until_exit(run)
        except ApplyError:
            return self._log.find(run.invocation)
        # In a service from release 0.3.0, systemd leaves the other processes running after a clean exit.
        if not await self._runs.is_over(run):
            await outcome(self._terminator.end_container(run, 0))
        return ended

    async def save(self, run: Run) -> None:
        """Copy the exit to the log before its unit is discarded. Another agent may be about to read it."""
        with contextlib.suppress(ApplyError):  # The run never had a process, or its unit has gone.
            async for _ in pauses(_SETTLING_SECONDS):  # systemd may not have noticed the exit yet.
                if ended := await self._read(run):
                    self._log.add(ended)
                    return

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
        state = await self._host.manager.unit_property(run.invocation, "SubState")
        if state not in FINAL_STATES:
            return None
        code, status, result = [
            await self._property(run, name) for name in ("ExecMainCode", "ExecMainStatus", "Result")
        ]
        if not code:  # The service failed before there was a process.
            raise ApplyError(error("job-failed", f"{run.unit} never ran: {result}", "", run.unit))
        oom_killed = result == "oom-kill"
        if code == os.CLD_KILLED and status == signal.SIGKILL and not oom_killed:
            # `systemctl reset-failed` clears the result. The state still shows that systemd saw an OOM kill.
            was_reset = state == "auto-restart" and result == "success"
            oom_killed = was_reset or await self._is_in_the_kernels_log(run)
        has_exited = code == os.CLD_EXITED
        return ContainerExit(
            exit_code=status if has_exited else None,
            signal=None if has_exited else status,
            oom_killed=oom_killed,
            run_id=run.invocation,
        )

    async def _is_in_the_kernels_log(self, run: Run) -> bool:
        """systemd notes an OOM kill only on cgroup v2, from 243, and unless OOMPolicy is `continue`."""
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
