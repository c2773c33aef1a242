"""Helpers for asyncio tasks: a bounded pool, retries, background tasks and reliable cancellation."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from kubeslice.errors import InputError, closed_error
from kubeslice.findings import error

log = logging.getLogger(__name__)

T = TypeVar("T")


def running_loop(expected: asyncio.AbstractEventLoop | None = None) -> asyncio.AbstractEventLoop:
    """Raises `InputError` under another async library, or in a loop other than the `expected` one."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        cause = "kubeslice needs asyncio, and no asyncio event loop runs in this thread"
        fix = "call it under asyncio.run(); from trio, do so in a separate thread"
        raise InputError(error("wrong-loop", cause, fix)) from None
    if expected not in (None, loop):
        cause = "this node was connected in another event loop"
        fix = "connect once in each loop, or use asyncio.run_coroutine_threadsafe()"
        raise InputError(error("wrong-loop", cause, fix))
    return loop


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]], *, workers: int = 32) -> None:
    """Work on several items at once. The first exception cancels the other workers, and is then raised."""
    if len(items) == 1:
        return await work(items[0])
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    pool = [asyncio.ensure_future(worker()) for _ in range(min(workers, len(items)))]
    try:
        await asyncio.gather(*pool)
    except BaseException:
        await cancel_and_wait(*pool)
        raise


class pauses:
    """A retry loop for `async for`. It yields at once, and then after growing pauses, for `seconds`.

    This is a class, because asyncio needs a task to close an abandoned async generator.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self._left, self._next = seconds, 0.0

    def __aiter__(self) -> pauses:
        return self

    async def __anext__(self) -> None:
        if self._left <= 0:
            raise StopAsyncIteration
        if self._next:
            await asyncio.sleep(self._next)
        self._left, self._next = self._left - self._next, min(max(2 * self._next, 0.002), 1)


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks, and wait until they have finished."""
    # Before Python 3.12, wait_for can swallow a cancellation, so the tasks are cancelled repeatedly.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


class BackgroundTasks:
    """The tasks that a node has started. They outlive a cancelled caller, and end when the node closes."""

    def __init__(self) -> None:
        self.running: set[asyncio.Future[Any]] = set()
        self.is_closed = False

    def start(self, work: Awaitable[T]) -> asyncio.Future[T]:
        task = asyncio.ensure_future(work)
        self.running.add(task)
        task.add_done_callback(self._forget)
        if self.is_closed:
            task.cancel()
        return task

    async def close(self) -> None:
        self.is_closed = True
        await cancel_and_wait(*self.running)

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self.running.discard(task)
        if not task.cancelled():
            task.exception()  # `outcome` reports the exception, so asyncio need not log it.


async def outcome(task: asyncio.Future[T]) -> T:
    """Wait for a task. If the caller is cancelled, the task goes on, and its failure is logged."""
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.add_done_callback(_log_failure)
        raise
    if task.cancelled():
        raise closed_error()
    return task.result()


def _log_failure(task: asyncio.Future[Any]) -> None:
    if not task.cancelled() and task.exception():
        log.warning("a call failed after its caller was cancelled: %s", task.exception())
