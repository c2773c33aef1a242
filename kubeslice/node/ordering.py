"""The order among calls about pods: of two that concern one pod, the later has the last word."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator
from weakref import WeakValueDictionary

import attrs

from kubeslice.config.manifests import PodList


@attrs.define(eq=False)
class Meanwhile:
    """What later calls have finished while a list was waiting for its turn."""

    ticket: int
    uids: set[str] = attrs.field(factory=set)
    """The pods that were ensured or removed."""
    listed: PodList | None = None
    """The last list that was synced."""


class Order:
    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._waiting: list[Meanwhile] = []

    def lock(self, uid: str) -> asyncio.Lock:
        return self._locks.setdefault(uid, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def for_pod(self, uid: str) -> AsyncIterator[None]:
        ticket = next(self._tickets)
        try:
            async with self.lock(uid):
                yield
        finally:
            for meanwhile in self._before(ticket):
                meanwhile.uids.add(uid)

    @contextlib.asynccontextmanager
    async def for_list(self, pods: PodList, *, dry_run: bool = False) -> AsyncIterator[Meanwhile]:
        """It waits for earlier calls about single pods, and holds up no later ones."""
        with self._listening(next(self._tickets)) as own:
            for lock in list(self._locks.values()):
                async with lock:
                    pass
            yield own
            for meanwhile in [] if dry_run else self._before(own.ticket):
                meanwhile.listed = own.listed or pods

    def for_fetched_list(self) -> contextlib.AbstractContextManager[Meanwhile]:
        """Every call that ends from now on counts as later: its caller may not have updated the source."""
        return self._listening(-1)

    @contextlib.contextmanager
    def _listening(self, ticket: int) -> Iterator[Meanwhile]:
        meanwhile = Meanwhile(ticket)
        self._waiting.append(meanwhile)
        try:
            yield meanwhile
        finally:
            self._waiting.remove(meanwhile)

    def _before(self, ticket: int) -> list[Meanwhile]:
        return [each for each in self._waiting if each.ticket < ticket]
