"""Two patterns: a bounded pool, and serving a burst of requests as one batch."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 32


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]]) -> None:
    """Work on several items at once. The first exception ends all of the work before it is raised."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    workers = [asyncio.ensure_future(worker()) for _ in range(min(WORKERS, len(items)))]
    try:
        await asyncio.gather(*workers)
    except BaseException:
        await end(*workers)
        raise


async def end(*tasks: asyncio.Future[None]) -> None:
    """Cancel tasks, and wait until they are over."""
    # Before Python 3.12, wait_for can swallow a cancellation.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


class Batcher(Generic[T, R]):
    """Requests that arrive while a batch is served form the next one. Those with one key keep their order.

    A batch runs in a task of its own, so a caller who is cancelled does not cut the others short.
    """

    def __init__(self, serve: Callable[[Mapping[str, T]], Awaitable[Mapping[str, R | Exception]]]) -> None:
        self._serve = serve
        self._waiting: list[tuple[str, T, asyncio.Future[R]]] = []
        self._task: asyncio.Future[None] | None = None

    async def submit(self, key: str, request: T) -> R:
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, request, answer))
        if not self._task or self._task.done():
            self._task = asyncio.ensure_future(self._run())
        return await answer

    async def close(self) -> None:
        if self._task:
            await end(self._task)
        for _, _, answer in self._waiting:
            answer.cancel()

    async def _run(self) -> None:
        while self._waiting:
            batch = self._next_batch()
            try:
                results = (
                    await self._serve({key: request for key, (request, _) in batch.items()}) if batch else {}
                )
            except Exception as failure:
                results = dict.fromkeys(batch, failure)
            except BaseException:
                for _, answer in batch.values():
                    answer.cancel()
                raise
            for key, (_, answer) in batch.items():
                if not answer.done():
                    result = results[key]
                    answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(
                        result
                    )

    def _next_batch(self) -> dict[str, tuple[T, asyncio.Future[R]]]:
        batch: dict[str, tuple[T, asyncio.Future[R]]] = {}
        waiting, self._waiting = self._waiting, []
        for key, request, answer in waiting:
            if key in batch:
                self._waiting.append((key, request, answer))
            elif not answer.cancelled():
                batch[key] = request, answer
        return batch
