"""Two patterns: a bounded pool, and serving a burst of requests as one batch."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

from kubeslice.errors import closed_error

T = TypeVar("T")
R = TypeVar("R")


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]], *, workers: int = 32) -> None:
    """Work on several items at once. The first exception ends all of the work before it is raised."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    pool = [asyncio.ensure_future(worker()) for _ in range(min(workers, len(items)))]
    try:
        await asyncio.gather(*pool)
    except BaseException:
        await end(*pool)
        raise


async def end(*tasks: asyncio.Future[None]) -> None:
    """Cancel tasks, and wait until they are over."""
    # Before Python 3.12, wait_for can swallow a cancellation.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


class Batcher(Generic[T, R]):
    """Requests that arrive while a batch is served form the next one. A key has one request at a time.

    A batch runs in a task of its own, so a caller who is cancelled does not cut the others short.
    """

    def __init__(self, serve: Callable[[Mapping[str, T]], Awaitable[Mapping[str, R | Exception]]]) -> None:
        self._serve = serve
        self._waiting: dict[str, tuple[T, asyncio.Future[R]]] = {}
        self._task: asyncio.Future[None] | None = None
        self._closed = False

    async def submit(self, key: str, request: T) -> R:
        if self._closed:
            raise closed_error()
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting[key] = request, answer
        if not self._task or self._task.done():
            self._task = asyncio.ensure_future(self._run())
        return await answer

    async def close(self) -> None:
        self._closed = True
        if self._task:
            await end(self._task)
        for _, answer in self._waiting.values():
            _settle(answer, closed_error())

    async def _run(self) -> None:
        while batch := {key: each for key, each in self._waiting.items() if not each[1].cancelled()}:
            self._waiting = {}
            results: Mapping[str, R | Exception] = {}
            try:
                results = await self._serve({key: request for key, (request, _) in batch.items()})
            except Exception as failure:
                results = dict.fromkeys(batch, failure)
            finally:
                for key, (_, answer) in batch.items():
                    _settle(answer, results[key] if results else closed_error())


def _settle(answer: asyncio.Future[R], result: R | Exception) -> None:
    if answer.done():
        return
    if isinstance(result, Exception):
        answer.set_exception(result)
    else:
        answer.set_result(result)
