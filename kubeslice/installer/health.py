"""Waits until a restarted kubelet is healthy.

Its health port answers before its container manager has started, and that is where a wrong slice or
reservation stops it. The socket for device plug-ins is made after that point.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import TYPE_CHECKING, NamedTuple

from kubeslice.kernel.processes import find_kubelet
from kubeslice.kubelet.node_kubelet import NodeKubelet

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

DEADLINE_SECONDS = 120.0
_SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock"  # This does not follow --root-dir.
_DEFAULT_PORT = 10248
_POLL_SECONDS = 0.25
_SETTLE_SECONDS, _SETTLE_SECONDS_WITHOUT_SOCKET = 3, 10


class Signs(NamedTuple):
    """The signs of health that the kubelet gave before the restart. Only those are asked of it afterwards."""

    kubelet: NodeKubelet
    unit: str
    port: int | None
    has_socket: bool

    @classmethod
    async def read(cls, kubelet: NodeKubelet, unit: str) -> Signs:
        port = _health_port(kubelet)
        return cls(
            kubelet, unit, port if port and await _answers(port) else None, bool(_socket_time(kubelet))
        )

    async def wait(self, manager: Manager, restarted_at: float | None) -> str | None:
        """Returns what is wrong, or None once it is healthy. `restarted_at` is None without a restart."""
        deadline, first_pid, healthy_since = time.monotonic() + DEADLINE_SECONDS, None, None
        settle = _SETTLE_SECONDS if self.has_socket else _SETTLE_SECONDS_WITHOUT_SOCKET
        while True:
            unit, pid = await manager.unit(self.unit), await self._pid(manager)
            has_stopped = not unit.is_live or unit.sub_state.startswith("auto-restart")
            if has_stopped or (first_pid and pid != first_pid):
                return "exited"
            first_pid = pid
            fault = await self._missing_sign(restarted_at) if pid else "did not start"
            healthy_since = None if fault else healthy_since or time.monotonic()
            if healthy_since and time.monotonic() - healthy_since >= settle:
                return None
            if fault and time.monotonic() > deadline:
                return f"{fault} within {DEADLINE_SECONDS:g} s"
            await asyncio.sleep(_POLL_SECONDS)

    async def _pid(self, manager: Manager) -> int | None:
        command = self.kubelet.command
        if command and command.distribution.restarts_kubelet_itself:
            process = find_kubelet(self.kubelet.machine)
            return process.pid if process else None
        return await manager.unit_property(self.unit, "MainPID", "Service") or None

    async def _missing_sign(self, restarted_at: float | None) -> str | None:
        if self.has_socket and _socket_time(self.kubelet) <= (restarted_at or 0):
            return "did not finish its start"
        if self.port and not await _answers(self.port):
            return f"did not report itself healthy on port {self.port}"
        return None


def _health_port(kubelet: NodeKubelet) -> int | None:
    layers = kubelet.layers
    given = [document.block.get("healthzPort") for document in (*layers.documents, *layers.drop_ins)]
    given += (flag.value for flag in layers.flags if flag.name == "healthz-port")
    text = next((str(value) for value in reversed(given) if value is not None), str(_DEFAULT_PORT))
    return int(text) if text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16 else None


def _socket_time(kubelet: NodeKubelet) -> float:
    try:
        return os.stat(kubelet.machine.locate(_SOCKET)).st_mtime
    except OSError:
        return 0


async def _answers(port: int) -> bool:
    async def ask() -> bool:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
            return (await reader.readline()).split()[1:2] == [b"200"]

    with contextlib.suppress(OSError, ValueError, asyncio.TimeoutError):
        return await asyncio.wait_for(ask(), 5)
    return False
