"""The signs of health that a running kubelet gives on its node."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from kubeslice.kernel.files import read
from kubeslice.kubelet.node_kubelet import NodeKubelet

_SOCKET = "/var/lib/kubelet/device-plugins/kubelet.sock"  # This does not follow --root-dir.
_DEFAULT_HEALTH_PORT = 10248
_ESTABLISHED, _MOST_RETRANSMISSIONS = "01", 2
# A load balancer with no server behind it accepts each connection, and closes it sooner than this.
_CONNECTION_SECONDS = 0.5


def start_finished_at(kubelet: NodeKubelet) -> float:
    """When a kubelet last made its socket for device plug-ins, in seconds since the epoch. 0 if none has.

    Its health port answers before its container manager has started, and that is where a wrong slice or
    reservation stops it. The socket is made after that point.
    """
    try:
        return os.stat(kubelet.machine.locate(_SOCKET)).st_mtime
    except OSError:
        return 0


async def health_status(kubelet: NodeKubelet) -> int | None:
    """The HTTP status from the kubelet's health port. None if there is no answer."""
    given = kubelet.given("healthzPort", "healthz-port")

    async def ask() -> int:
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", int(given.text) if given else _DEFAULT_HEALTH_PORT
        )
        with contextlib.closing(writer):
            writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
            return int((await reader.readline()).split()[1])

    with contextlib.suppress(OSError, ValueError, OverflowError, IndexError, asyncio.TimeoutError):
        return await asyncio.wait_for(ask(), 5)
    return None


def api_servers(kubelet: NodeKubelet) -> list[str]:
    """The addresses in the kubelet's kubeconfig. Empty until it has joined a cluster, and without root."""
    command = kubelet.running_command or kubelet.command
    kubeconfig = command and command.option("kubeconfig")
    text = read(kubelet.machine.locate(kubeconfig)) if kubeconfig else None
    return re.findall(r"""\b(?:server|proxy-url)"?:\s*["']?(https?://[^\s"',}]+)""", text or "")


async def reaches_api_server(kubelet: NodeKubelet, pid: int) -> bool | None:
    """Whether that process keeps a connection to its API server. None if that cannot be told.

    Only the port is compared, since looking up a name would contact a name server.
    """
    servers, process = api_servers(kubelet), f"{kubelet.machine.root}/proc/{pid}"
    if not servers:
        return None
    proxies = re.findall(r"(?i)(?:^|\0)https_proxy=(?:\w+://)?([^\0]+)", read(f"{process}/environ") or "")
    try:
        ports = {urlsplit(address).port or 443 for address in servers}
        ports |= {urlsplit(f"//{address}").port or 80 for address in proxies}
        earlier = _connections(process, ports)
        await asyncio.sleep(_CONNECTION_SECONDS)
        return bool(earlier & _connections(process, ports))
    except (OSError, ValueError):
        return None


def _connections(process: str, ports: Collection[int]) -> set[str]:
    """The process's sockets that are connected to one of these ports, and whose packets arrive."""
    sockets = set()
    for descriptor in os.listdir(f"{process}/fd"):
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(f"{process}/fd/{descriptor}"))
    tables = (read(f"{process}/net/{name}") or "" for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return sockets & {
        f"socket:[{inode}]"
        for _, _, remote, state, _, _, retransmissions, _, _, inode, *_ in rows
        if state == _ESTABLISHED
        and int(remote.rpartition(":")[2], 16) in ports
        and int(retransmissions, 16) <= _MOST_RETRANSMISSIONS
    }
