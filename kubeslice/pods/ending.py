"""End the processes of a pod or a container: SIGTERM, and after the grace period SIGKILL.

Stopping the slice would not do: that waits 90 s for a container, and misses processes put there by hand.
Signals alone would not do either, because systemd starts a service with `Restart=` again.
"""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator

from kubeslice.errors import ApplyError
from kubeslice.host.host import Host
from kubeslice.host.observe import units_below
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.names import SliceName

_KILL_SECONDS = 5.0
_FIRST_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.1
# Each unfinished job costs systemd a match rule, and dbus-daemon disconnects it when it has over 512.
_MOST_STOP_JOBS = 256


class Terminator:
    """It gives up on a process that outlasts SIGKILL, and leaves the caller to find it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._manager = host.manager
        self._stop_jobs = 0

    async def end_pod(self, unit: str, grace_seconds: float) -> None:
        path = SliceName.of_unit(unit).path
        members = [member.name for member in await units_below(self._host, unit) if member.is_live]
        scopes = [name for name in members if name.endswith(".scope")]
        services = [name for name in members if name not in scopes]
        for scope in scopes:
            await self._thaw(scope, f"{path}/{scope}")
        async with self._room_for_jobs(len(services)):
            for service in services:
                with contextlib.suppress(ApplyError):  # It may have ended by itself.
                    await self._manager.begin_stop(service)
            # Stopping a service sends it SIGTERM, and many programs take a second one as "exit at once".
            spares_services = services and not read_processes(self._host.cgroups, path, below=False)
            for target in scopes if spares_services else [unit]:
                await self._signal(target, signal.SIGTERM)
            await self._kill_after(unit, grace_seconds)

    async def end_container(self, unit: str, path: str, grace_seconds: float) -> None:
        if grace_seconds:
            await self._thaw(unit, path)
            await self._signal(unit, signal.SIGTERM)
        await self._kill_after(unit, grace_seconds)

    async def _kill_after(self, unit: str, grace_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        kill_at, pause = loop.time() + grace_seconds, _FIRST_POLL_SECONDS
        while await self._manager.processes(unit) and loop.time() < kill_at + _KILL_SECONDS:
            if loop.time() >= kill_at:
                # The signal is repeated, because a process may have forked, or ExecStopPost= may have begun.
                await self._signal(unit, signal.SIGKILL)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    async def _signal(self, unit: str, number: int) -> None:
        with contextlib.suppress(ApplyError):  # The last process may have gone by itself.
            await self._manager.kill(unit, number)

    async def _thaw(self, unit: str, path: str) -> None:
        """A frozen process cannot handle SIGTERM."""
        if is_frozen(self._host.cgroups, path):
            with contextlib.suppress(ApplyError):
                await self._manager.freeze(unit, frozen=False)

    @contextlib.asynccontextmanager
    async def _room_for_jobs(self, count: int) -> AsyncIterator[None]:
        while count and self._stop_jobs and self._stop_jobs + count > _MOST_STOP_JOBS:  # noqa: ASYNC110
            await asyncio.sleep(_LONGEST_POLL_SECONDS)
        self._stop_jobs += count
        try:
            yield
        finally:
            self._stop_jobs -= count
