"""Manage the connection: deadlines, reconnection, and the cap on open calls and jobs.

A call that may or may not have arrived is sent again, so callers make only calls that can be repeated.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from typing import Any, TypeVar

from kubeslice.errors import (
    ApplyError,
    DeadlineError,
    KubesliceError,
    UnavailableError,
    bad_argument,
    closed_error,
)
from kubeslice.findings import error, quoted
from kubeslice.model.target import Target
from kubeslice.systemd.address import default_address, listener_pid, local_address
from kubeslice.systemd.connection import SYSTEMD, Call, Connection, Reply
from kubeslice.tasks import running_loop

log = logging.getLogger(__name__)
T = TypeVar("T")

# Each unfinished job costs systemd a match rule, and dbus-daemon disconnects systemd at over 512 rules.
MAX_OPEN = 32
_SIGNAL_WAIT_SECONDS = 1.0
_FIRST_CONTACT_SECONDS = 2.0
_RETRY_SECONDS = 0.05
_RETRIED_ERRORS = (
    "NoReply",
    "ServiceUnknown",
    "NameHasNoOwner",
    "Disconnected",
    "TimedOut",
    "LimitsExceeded",
)
_NOT_ALLOWED = ("AccessDenied", "InteractiveAuthorizationRequired")


class CallError(ApplyError):
    """systemd answered with an error. `name` is the last part of its D-Bus name."""

    name = ""


class Bus:
    def __init__(self, target: Target) -> None:
        timeout = target.timeout
        if not isinstance(timeout, (int, float)) or not 0 < timeout < math.inf:
            raise bad_argument(f"timeout is {quoted(timeout)}", "give seconds, above 0")
        self.target = target
        self.address = local_address(target.bus_address or default_address(user=target.user))
        self.timeout = timeout
        self.listener_pid = 0
        self._loop = running_loop()
        self._slots = asyncio.Semaphore(MAX_OPEN)
        self._connecting = asyncio.Lock()
        self._connection: Connection | None = None
        self._reached = self._closed = False
        self._timed_out_at = -1.0

    async def call(self, call: Call) -> list[Any]:
        queued_at = self._loop.time()
        async with self._slots:
            return (await self._call(call, self._deadline(call, queued_at))).body

    async def run_job(self, call: Call) -> str | None:
        """Queue a job and wait for its end. The result is None if its signal was lost."""
        queued_at = self._loop.time()
        async with self._slots:
            deadline = self._deadline(call, queued_at)
            reply = await self._call(call, deadline)
            assert reply.job_result is not None
            with contextlib.suppress(asyncio.TimeoutError):
                signal_deadline = min(deadline, self._loop.time() + _SIGNAL_WAIT_SECONDS)
                if result := await self._await_until(signal_deadline, reply.job_result):
                    return result
            # The signal is lost if systemd re-executes or the bus restarts, so poll for the job's end.
            while await self._job_exists(reply.body[0], deadline):
                if self._loop.time() + _RETRY_SECONDS >= deadline:
                    raise self._deadline_error(call)
                await asyncio.sleep(_RETRY_SECONDS)
            return None

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _deadline(self, call: Call, queued_at: float) -> float:
        # Calls that were queued before a timeout fail at once. Otherwise they would time out 32 at a time.
        if queued_at < self._timed_out_at:
            raise self._deadline_error(call)
        return self._loop.time() + self.timeout

    async def _call(self, call: Call, deadline: float) -> Reply:
        give_up = deadline if self._reached else min(deadline, self._loop.time() + _FIRST_CONTACT_SECONDS)
        while True:
            try:
                reply = await self._await_until(deadline, (await self._connect(deadline)).send(call))
                name = (reply.error_name or "").rpartition(".")[2]
                if name not in _RETRIED_ERRORS and ".Spawn." not in (reply.error_name or ""):
                    self._reached = True
                    if name:
                        raise _refusal(call, name, reply, self.target)
                    return reply
                obstacle: OSError | str = name
            except asyncio.TimeoutError:
                # The bus counts an unanswered call against this connection's quota until it is closed.
                self._disconnect()
                self._timed_out_at = self._loop.time()
                raise self._deadline_error(call) from None
            except OSError as failure:
                obstacle = failure
            is_permanent = not self._reached and isinstance(obstacle, (FileNotFoundError, PermissionError))
            if is_permanent or self._loop.time() + _RETRY_SECONDS >= give_up:
                self._timed_out_at = self._loop.time()
                raise self._deadline_error(call, obstacle) if self._reached else self._unreachable(obstacle)
            log.debug("%s: %s; trying again", call.member, obstacle)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _connect(self, deadline: float) -> Connection:
        if self._connection and not self._connection.closed:
            return self._connection
        async with self._connecting:
            if self._closed:
                raise closed_error()
            if not self._connection or self._connection.closed:
                self.listener_pid = listener_pid(self.address)
                try:
                    connection = Connection(self.address)
                    await asyncio.wait_for(connection.open(), deadline - self._loop.time())
                except (OSError, asyncio.TimeoutError):
                    raise
                except Exception as failure:  # Each library raises different errors for a failed handshake.
                    raise ConnectionResetError(f"the handshake failed: {failure!r}") from failure
                self._connection = connection
            return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()

    async def _await_until(self, deadline: float, future: asyncio.Future[T]) -> T:
        """Like `wait_for`, but faster. Before Python 3.12, `wait_for` can also lose a cancellation."""
        timer = self._loop.call_at(deadline, _expire, future)
        try:
            return await future
        finally:
            timer.cancel()

    async def _job_exists(self, path: str, deadline: float) -> bool:
        try:
            body = [f"{SYSTEMD}.Job", "Id"]
            await self._call(Call("Get", "ss", body, path, "org.freedesktop.DBus.Properties"), deadline)
        except CallError:
            return False
        return True

    def _deadline_error(self, call: Call, obstacle: object = "no answer") -> DeadlineError:
        cause = f"{_title(call)} took over {self.timeout:g} s ({obstacle}), and its outcome is unknown"
        fix = f"see `{self.target.systemctl('list-jobs')}`, then try again"
        return DeadlineError(error("deadline", cause, fix))

    def _unreachable(self, obstacle: OSError | str) -> KubesliceError:
        try_sandbox = "run this on a node that systemd has booted, or try it with --sandbox"
        if isinstance(obstacle, str):
            cause = f"systemd is not on the bus at {self.address}"
            return UnavailableError(error("no-systemd", cause, try_sandbox))
        cause = f"cannot reach the bus at {self.address}: {obstacle.strerror or obstacle}"
        if isinstance(obstacle, PermissionError):
            return UnavailableError(error("no-permission", cause, "run it as root"))
        return UnavailableError(error("no-bus", cause, f"start dbus; {try_sandbox}"))


def _title(call: Call) -> str:
    unit = (
        call.body[0] if call.body and str(call.body[0]).endswith((".slice", ".scope", ".service")) else None
    )
    return f"{call.member} of {unit}" if unit else call.member


def _refusal(call: Call, name: str, reply: Reply, target: Target) -> KubesliceError:
    cause = f"systemd refused {_title(call)}: {str(reply.body[0]).rstrip('.') if reply.body else name}"
    if name in _NOT_ALLOWED:
        return UnavailableError(
            error("no-permission", cause, "run it as root, or try it with --user or --sandbox")
        )
    refusal = CallError(error("systemd-refused", cause, f"see `{target.journalctl()}` for the reason"))
    refusal.name = name
    return refusal


def _expire(future: asyncio.Future[Any]) -> None:
    if not future.done():
        future.set_exception(asyncio.TimeoutError())
