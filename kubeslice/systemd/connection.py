"""One connection to the bus. It matches replies and job results to the calls that wait for them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from kubeslice.systemd.dbus_library import Message, MessageBus, release

SYSTEMD = "org.freedesktop.systemd1"
MANAGER = f"{SYSTEMD}.Manager"
MANAGER_PATH = "/org/freedesktop/systemd1"
_BUS = "org.freedesktop.DBus"
_JOB_SIGNALS = f"type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'"
_JOB_METHODS = ("StartTransientUnit", "StartUnit", "StopUnit", "RestartUnit")


class Call(NamedTuple):
    member: str
    signature: str = ""
    body: Sequence[Any] = ()
    path: str = MANAGER_PATH
    interface: str = MANAGER
    destination: str = SYSTEMD


class Reply(NamedTuple):
    error_name: str | None
    body: list[Any]
    job_result: asyncio.Future[str | None] | None = None
    """For a call that queued a job: its result, or None if the connection ends first."""


class Connection:
    def __init__(self, address: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._bus: Any = MessageBus(bus_address=address)
        self._replies: dict[int, tuple[asyncio.Future[Reply], bool]] = {}
        self._jobs: dict[tuple[str | None, str], list[asyncio.Future[str | None]]] = {}
        self._watcher: asyncio.Future[None] | None = None
        self.closed = False

    async def open(self) -> None:
        try:
            await self._bus.connect()
            self._bus.add_message_handler(self._receive)
            self._watcher = asyncio.ensure_future(self._bus.wait_for_disconnect())
            self._watcher.add_done_callback(self._on_disconnect)
            # systemd sends JobRemoved to a job's caller without Subscribe, which would broadcast everything.
            await self.send(Call("AddMatch", "s", [_JOB_SIGNALS], "/org/freedesktop/DBus", _BUS, _BUS))
        except BaseException:
            self.close()
            raise

    def send(self, call: Call) -> asyncio.Future[Reply]:
        """Send a call. The future fails with ConnectionError if the connection ends before the reply."""
        # The library closes a broken socket before it reports the loss. A send in between would register the
        # old descriptor with the event loop, although its number may belong to another file by now.
        if not self._bus.connected:
            self.close()
        if self.closed:
            raise ConnectionResetError("the bus closed the connection")
        message = Message(
            call.destination,
            call.path,
            call.interface,
            call.member,
            signature=call.signature,
            body=list(call.body),
            serial=self._bus.next_serial(),
        )
        self._bus.send(message).add_done_callback(_retrieve)
        reply: asyncio.Future[Reply] = self._loop.create_future()
        self._replies[message.serial] = reply, call.member in _JOB_METHODS
        return reply

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        release(self._bus)
        for reply, _ in self._replies.values():
            if not reply.done():
                reply.set_exception(ConnectionResetError("the bus closed the connection"))
        for waiters in self._jobs.values():
            _resolve(waiters, None)
        self._replies.clear()
        self._jobs.clear()

    def _on_disconnect(self, watcher: asyncio.Future[None]) -> None:
        _retrieve(watcher)
        self.close()

    def _receive(self, message: Message) -> bool:
        if message.reply_serial in self._replies:
            reply, queues_job = self._replies.pop(message.reply_serial)
            if not reply.done():
                # The waiter is made here, because the job's signal may come in the same read as this reply.
                job = self._expect_job(message) if queues_job and not message.error_name else None
                reply.set_result(Reply(message.error_name, message.body, job))
        elif message.member == "JobRemoved" and message.signature == "uoss":
            _resolve(self._jobs.pop((message.sender, message.body[1]), []), message.body[3])
        return True

    def _expect_job(self, reply: Message) -> asyncio.Future[str | None]:
        result: asyncio.Future[str | None] = self._loop.create_future()
        self._jobs.setdefault((reply.sender, reply.body[0]), []).append(result)
        return result


def _resolve(waiters: list[asyncio.Future[str | None]], result: str | None) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(result)


def _retrieve(future: asyncio.Future[Any]) -> None:
    """Mark the exception as retrieved, so that asyncio does not log it. `close` reports the failure."""
    if not future.cancelled():
        future.exception()
