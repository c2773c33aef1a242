"""Find the bus's address, and the process that listens on it."""

from __future__ import annotations

import os
import re
import socket
import struct
from urllib.parse import unquote

from kubeslice.errors import UnavailableError
from kubeslice.findings import error, quoted


def default_address(*, user: bool) -> str:
    if not user:
        return os.environ.get("DBUS_SYSTEM_BUS_ADDRESS") or "unix:path=/run/dbus/system_bus_socket"
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    return os.environ.get("DBUS_SESSION_BUS_ADDRESS") or f"unix:path={runtime_dir}/bus"


def local_address(address: str) -> str:
    """The first Unix socket among a D-Bus address's alternatives. kubeslice never goes on the network."""
    match = re.search(r"(?:^|;)unix:(?:[^;]*,)?((?:path|abstract)=[^,;]+)", address)
    if not match:
        cause = f"the bus address {quoted(address)} names no Unix socket"
        raise UnavailableError(error("no-bus", cause, "write it like unix:path=/run/dbus/system_bus_socket"))
    return f"unix:{match[1]}"


def listener_pid(address: str) -> int:
    """The listening process, or 0 if it is in another PID namespace. Raises OSError if none listens.

    It never blocks, so it detects a full backlog, on which dbus-next 0.2.3's connect would block.
    """
    kind, _, place = address.removeprefix("unix:").partition("=")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        probe.connect(("\0" if kind == "abstract" else "") + unquote(place))
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(pid)
