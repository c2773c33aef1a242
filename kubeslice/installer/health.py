"""What `--restart` demands of the kubelet, before the restarts and after them."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, NamedTuple

from kubeslice.checks.kubelet_unit import api_unreachable
from kubeslice.findings import Finding, error
from kubeslice.kernel.processes import find_kubelet
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.signs import health_status, reaches_api_server, start_finished_at
from kubeslice.model.daemons import RUNTIMES
from kubeslice.model.target import Target

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

DEADLINE_SECONDS = 120.0
_POLL_SECONDS = 0.25
_SETTLE_SECONDS, _SETTLE_SECONDS_WITHOUT_SOCKET = 3, 10
# A kubelet that has lost its API server tries again at least this often.
_RECONNECT_SECONDS = 10


class Health(NamedTuple):
    """The kubelet before the restarts. A test that it fails now is skipped afterwards."""

    kubelet: NodeKubelet
    unit: str
    is_down: bool
    """Whether the kubelet has failed, waits to be restarted, or is still starting."""
    makes_socket: bool
    has_health_port: bool
    reaches_api_server: bool | None

    @classmethod
    async def read(cls, manager: Manager, kubelet: NodeKubelet | None) -> Health | None:
        """None if there is no kubelet, or it was stopped, or it waits to join its cluster."""
        if not (kubelet and kubelet.unit) or kubelet.absent:
            return None
        unit = await manager.unit(kubelet.unit)
        if unit.active_state == "inactive" and not unit.has_job:
            return None
        pid, finished_at = await _pid_of(manager, kubelet, unit.name), start_finished_at(kubelet)
        is_down = not (unit.active and pid) or 0 < finished_at < await _started_at(manager, unit.name)
        reaches = None if is_down or not pid else await _reaches_api_server_soon(kubelet, pid)
        return cls(
            kubelet, unit.name, is_down, bool(finished_at), bool(await health_status(kubelet)), reaches
        )

    async def find_obstacles(self, manager: Manager) -> list[Finding]:
        """Why a restart would leave the kubelet worse off than it is."""
        findings = [api_unreachable(self.kubelet)] if self.reaches_api_server is False else []
        runtimes = await manager.units(filter(self.kubelet.uses_runtime, RUNTIMES))
        present = [unit for unit in runtimes.values() if unit.load_state == "loaded"]
        if present and not any(unit.active for unit in present):
            name = present[0].name
            cause = f"{name} is stopped, and a kubelet that starts without its runtime exits"
            findings.append(
                error("runtime-unusable", cause, f"run `{Target().systemctl('start', name)}`", name)
            )
        return findings

    async def wait(self, manager: Manager) -> str | None:
        """Returns what is wrong, or None once the kubelet is healthy."""
        deadline, first_pid = time.monotonic() + DEADLINE_SECONDS, None
        while True:
            unit, pid = await manager.unit(self.unit), await _pid_of(manager, self.kubelet, self.unit)
            has_stopped = not unit.is_live or unit.sub_state.startswith("auto-restart")
            if has_stopped or (first_pid and pid != first_pid):
                return "exited"
            first_pid = pid
            fault = (
                await self._failed_test(pid, await _started_at(manager, self.unit))
                if pid
                else "did not start"
            )
            if not fault:
                return None
            if time.monotonic() > deadline:
                return f"{fault} within {DEADLINE_SECONDS:g} s"
            await asyncio.sleep(_POLL_SECONDS)

    async def _failed_test(self, pid: int, started_at: float) -> str | None:
        finished_at = start_finished_at(self.kubelet)
        # A kubelet with a fault may exit some seconds after it seemed to be up.
        if finished_at >= started_at:
            is_settled = abs(time.time() - finished_at) >= _SETTLE_SECONDS
        else:
            is_settled = (
                not self.makes_socket and abs(time.time() - started_at) >= _SETTLE_SECONDS_WITHOUT_SOCKET
            )
        if not is_settled:
            return "did not finish its start"
        if self.has_health_port and await health_status(self.kubelet) != 200:
            return "did not report itself healthy on its health port"
        if self.reaches_api_server and not await reaches_api_server(self.kubelet, pid):
            return "did not reach its API server again"
        return None


async def _pid_of(manager: Manager, kubelet: NodeKubelet, unit: str) -> int | None:
    if kubelet.command and kubelet.command.distribution.restarts_kubelet_itself:
        process = find_kubelet(kubelet.machine)
        return process.pid if process else None
    return await manager.unit_property(unit, "MainPID", "Service") or None


async def _started_at(manager: Manager, unit: str) -> float:
    return float(await manager.unit_property(unit, "ExecMainStartTimestamp", "Service") / 10**6)


async def _reaches_api_server_soon(kubelet: NodeKubelet, pid: int) -> bool | None:
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while (reaches := await reaches_api_server(kubelet, pid)) is False and time.monotonic() < deadline:
        pass  # Each try takes half a second.
    return reaches
