"""Ending a slice's processes, for a caller who asked for that."""

from __future__ import annotations

import asyncio
import contextlib
import signal

from kubeslice.errors import ApplyError
from kubeslice.node.host import Host

_POLL_SECONDS = 0.05
_KILL_SECONDS = 5.0


async def end_processes(host: Host, unit: str, grace_seconds: float) -> None:
    """SIGTERM, then SIGKILL. It gives up on a process that outlasts both, and leaves the caller to find it.

    Stopping the slice would not do: that waits 90 s for a container, and misses processes put there by hand.
    """
    manager, loop = host.manager, asyncio.get_running_loop()
    for signal_number, patience in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, _KILL_SECONDS)):
        if not await manager.processes(unit):
            return
        deadline = loop.time() + patience
        with contextlib.suppress(ApplyError):  # the last process may have gone by itself
            await manager.kill(unit, signal_number)
        while loop.time() < deadline:
            if not await manager.processes(unit):
                return
            await asyncio.sleep(_POLL_SECONDS)
