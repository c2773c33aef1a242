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
        # At end of file, this method loops for ever in dbus-next 0.2.3 and in dbus-fast before 5.
        line = b""
        while not line.endswith(b"\r\n"):
            received = await self._loop.sock_recv(self._sock, 256)
            if not received or len(line) > 4096:
                raise ConnectionResetError("the bus hung up during authentication")
            line += received
        return line[:-2].decode()


def release(bus: Any) -> None:
    """Close the socket now. `disconnect` only shuts it down, and dbus-next 0.2.3 never closes it."""
    if bus._sock is None:
        return
    # A closed descriptor's number may now belong to another socket, which must stay in the event loop.
    if bus._sock.fileno() >= 0:
        bus._user_disconnect = True
        bus._finalize(None)
    for handle in (bus._stream, bus._sock):
        with contextlib.suppress(OSError):
            handle.close()
