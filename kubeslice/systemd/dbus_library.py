"""The one place that imports a D-Bus library: dbus-fast where it is installed, else dbus-next."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbus_fast import Message, Variant, aio
else:
    try:
        from dbus_fast import Message, Variant, aio
    except ImportError:
        from dbus_next import Message, Variant, aio

__all__ = ["Message", "MessageBus", "Variant", "release"]


class MessageBus(aio.MessageBus):
    async def _auth_readline(self: Any) -> str:
        # At end of file, dbus-next's own spins for ever and blocks the event loop. So does dbus-fast 2's.
        line = b""
        while not line.endswith(b"\r\n"):
            received = await self._loop.sock_recv(self._sock, 256)
            if not received or len(line) > 4096:
                raise ConnectionResetError("the bus hung up during authentication")
            line += received
        return line[:-2].decode()


def release(bus: Any) -> None:
    """Close at once. `disconnect` only shuts the socket down, and dbus-next never closes it."""
    if bus._sock is None:
        return
    # Once closed, the descriptor's number may be another socket's, which must stay in the event loop.
    if bus._sock.fileno() >= 0:
        bus._user_disconnect = True
        bus._finalize(None)
    for handle in (bus._stream, bus._sock):
        with contextlib.suppress(OSError):
            handle.close()
