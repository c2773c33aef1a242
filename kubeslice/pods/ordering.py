"""The order of calls about pods. When two calls concern one pod, the later one wins."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import attrs

from kubeslice.errors import closed_error
from kubeslice.manifests.lists import PodList
from kubeslice.tasks import cancel_and_wait

T = TypeVar("T")
R = TypeVar("R")


@attrs.define(eq=False)
class LaterCalls:
    """The later calls that finished while a call with a pod list was waiting."""

    sequence: int
    uids: set[str] = attrs.field(factory=set)
    """The pods that were ensured or removed."""
    listed: PodList | None = None
    """The last list that was synced."""


class CallOrder:
    def __init__(self) -> None:
        self._sequence = itertools.count()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._waiting: list[LaterCalls] = []

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def for_pod(self, uid: str) -> AsyncIterator[None]:
        sequence = next(self._sequence)
        try:
            async with self.lock(uid):
                yield
        finally:
            for later_calls in self._before(sequence):
                later_calls.uids.add(uid)

    @contextlib.asynccontextmanager
    async def for_list(self, pods: PodList, *, dry_run: bool = False) -> AsyncIterator[LaterCalls]:
        """Wait for earlier calls about single pods. Later calls are not blocked."""
        with self._track_later_calls(next(self._sequence)) as own:
            for lock in list(self._locks.values()):
                async with lock:
                    pass
            yield own
            for later_calls in [] if dry_run else self._before(own.sequence):
                later_calls.listed = own.listed or pods

    def for_fetched_list(self) -> contextlib.AbstractContextManager[LaterCalls]:
        """Treat every call that finishes from now on as later, since the fetched list may not reflect it."""
        return self._track_later_calls(-1)

    @contextlib.contextmanager
    def _track_later_calls(self, sequence: int) -> Iterator[LaterCalls]:
        later_calls = LaterCalls(sequence)
        self._waiting.append(later_calls)
        try:
            yield later_calls
        finally:
            self._waiting.remove(later_calls)

    def _before(self, sequence: int) -> list[LaterCalls]:
        return [calls for calls in self._waiting if calls.sequence < sequence]


class Batcher(Generic[T, R]):
    """Requests that arrive while a batch is served form the next one. A key has one request at a time.

    A batch runs in a task of its own, so cancelling one caller does not affect the others.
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
            await cancel_and_wait(self._task)
        for _, answer in self._waiting.values():
            _set_outcome(answer, closed_error())

    async def _run(self) -> None:
        while batch := {key: entry for key, entry in self._waiting.items() if not entry[1].cancelled()}:
            self._waiting = {}
            results: Mapping[str, R | Exception] = {}
            try:
                results = await self._serve({key: request for key, (request, _) in batch.items()})
            except Exception as failure:
                results = dict.fromkeys(batch, failure)
            finally:
                for key, (_, answer) in batch.items():
                    _set_outcome(answer, results[key] if results else closed_error())


def _set_outcome(answer: asyncio.Future[R], result: R | Exception) -> None:
    if answer.done():
        return
    if isinstance(result, Exception):
        answer.set_exception(result)
    else:
        answer.set_result(result)
