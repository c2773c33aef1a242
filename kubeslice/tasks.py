"""Helpers for asyncio tasks: a bounded pool of workers, and reliable cancellation."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]], *, workers: int = 32) -> None:
    """Work on several items at once. The first exception cancels the other workers, and is then raised."""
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


async def cancel_and_wait(*tasks: asyncio.Future[None]) -> None:
    """Cancel tasks, and wait until they have finished."""
    # Before Python 3.12, wait_for can swallow a cancellation, so the tasks are cancelled repeatedly.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)
