"""The order of calls about pods. When two calls concern one pod, the later one wins."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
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
    """The later calls that took effect while a call with a pod list was waiting."""

    sequence: int
    decided: set[str] = attrs.field(factory=set)
    """The pods that they ensured or removed."""
    listed: set[str] = attrs.field(factory=set)
    """The pods in their lists, including those that failed."""
    has_list: bool = False
    survivors: set[str] | None = None
    """If some of their lists pruned, the pods that were in all of those."""

    def overrule(self, uid: str) -> bool:
        """Whether the waiting list must not ensure this pod."""
        return uid in self.decided or (self.survivors is not None and uid not in self.survivors)

    def spare(self, uid: str) -> bool:
        """Whether the waiting list must not treat this pod as an orphan."""
        return uid in self.decided or uid in self.listed


class CallOrder:
    def __init__(self) -> None:
        self._sequence = itertools.count()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._waiting: list[LaterCalls] = []

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def for_pod(self, uid: str) -> AsyncIterator[int]:
        """Wait for earlier calls about this pod, and give this call's number."""
        sequence = next(self._sequence)
        async with self.lock(uid):
            yield sequence

    @contextlib.asynccontextmanager
    async def for_list(self) -> AsyncIterator[LaterCalls]:
        """Wait for earlier calls about single pods. Later calls are not blocked."""
        with self._track_later_calls(next(self._sequence)) as later_calls:
            for lock in list(self._locks.values()):
                async with lock:
                    pass
            yield later_calls

    def record_pod(self, sequence: int, uid: str) -> None:
        """Only a call that took effect is recorded. One that failed or was cancelled overrules nothing."""
        for later_calls in self._before(sequence):
            later_calls.decided.add(uid)

    def record_list(self, sequence: int, given: PodList, ensured: Collection[str], *, pruned: bool) -> None:
        for later_calls in self._before(sequence):
            later_calls.has_list = True
            later_calls.decided.update(ensured)
            later_calls.listed.update(given.uids)
            if pruned and not given.uncertain:
                earlier = later_calls.survivors
                later_calls.survivors = given.uids if earlier is None else given.uids & earlier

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
        self._serving: dict[str, tuple[T, asyncio.Future[R]]] = {}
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

    def answer_early(self, key: str, result: R) -> None:
        """Let one caller go on while the rest of its batch is still being served."""
        _set_outcome(self._serving[key][1], result)

    async def close(self) -> None:
        self._closed = True
        if self._task:
            await cancel_and_wait(self._task)
        for _, answer in self._waiting.values():
            _set_outcome(answer, closed_error())

    async def _run(self) -> None:
        while batch := {key: entry for key, entry in self._waiting.items() if not entry[1].cancelled()}:
            self._serving, self._waiting = batch, {}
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
