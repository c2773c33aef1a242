"""One worker for each pod. It carries out the calls about that pod in the order in which they were made.

A call becomes a wish, which is carried out even if its caller is cancelled. A wish about the whole pod waits
for all earlier ones. A wish about one container does not wait for those about the others.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from kubeslice.containers.ending import Deadline
from kubeslice.errors import closed_error
from kubeslice.model.pods import Pod
from kubeslice.tasks import BackgroundTasks

T = TypeVar("T")


@attrs.define(eq=False)
class WaitingStart:
    """A start that has left the queue until its container's last run has ended."""

    container: str
    is_overtaken: bool = False


class PodWorker:
    """It exists only while its pod has wishes."""

    def __init__(self, workers: Workers, uid: str) -> None:
        self._workers = workers
        self._uid = uid
        self._open = 0
        self._container_wishes: dict[str, asyncio.Future[Any]] = {}
        self._waiting_starts: list[WaitingStart] = []
        self.pod_wish: asyncio.Future[Any] | None = None
        """The newest unfinished wish about the whole pod."""
        self.preparing: Pod | None = None
        """The manifest, if that wish prepares the pod for a start. Further starts can then share it."""
        self.removals: list[Deadline] = []
        """The deadline of each unfinished removal that ends the pod's processes."""

    def for_pod(self, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        wish = self._submit(work, [self.pod_wish, *self._container_wishes.values()], None)
        self.pod_wish, self.preparing = wish, None
        return wish

    def for_container(
        self, name: str, work: Callable[[], Awaitable[T]], *, needs_slice: bool = False
    ) -> asyncio.Future[T]:
        """Only a wish that `needs_slice` waits for those about the whole pod, and so for a grace period."""
        earlier = [self._container_wishes.get(name), self.pod_wish if needs_slice else None]
        wish = self._container_wishes[name] = self._submit(work, earlier, name)
        return wish

    def has_wish_for(self, container: str) -> bool:
        return container in self._container_wishes

    def add_waiting_start(self, start: WaitingStart) -> None:
        if start not in self._waiting_starts:
            self._open += 1
            self._waiting_starts.append(start)

    def drop_waiting_start(self, start: WaitingStart) -> None:
        if start in self._waiting_starts:
            self._waiting_starts.remove(start)
            self._release()

    def overtake_waiting_starts(self, container: str | None = None) -> None:
        """A kill or a removal is newer than any start that waits when its turn comes."""
        for start in self._waiting_starts:
            start.is_overtaken |= container in (None, start.container)

    def _submit(
        self,
        work: Callable[[], Awaitable[T]],
        earlier: list[asyncio.Future[Any] | None],
        container: str | None,
    ) -> asyncio.Future[T]:
        def finish(_: object) -> None:
            if self.pod_wish is wish:
                self.pod_wish = self.preparing = None
            if container is not None and self._container_wishes.get(container) is wish:
                del self._container_wishes[container]
            self._release()

        unfinished = [other for other in earlier if other and not other.done()]
        wish = self._workers.tasks.start(_after(unfinished, work) if unfinished else work())
        self._open += 1
        wish.add_done_callback(finish)
        return wish

    def _release(self) -> None:
        self._open -= 1
        if not self._open:
            del self._workers.busy[self._uid]


class Workers:
    """The workers of one node's pods."""

    def __init__(self, tasks: BackgroundTasks) -> None:
        self.tasks = tasks
        self.busy: dict[str, PodWorker] = {}

    def of(self, uid: str) -> PodWorker:
        """The pod's worker. The caller must queue a task with it at once."""
        if self.tasks.is_closed:
            raise closed_error()
        if uid not in self.busy:
            self.busy[uid] = PodWorker(self, uid)
        return self.busy[uid]


async def _after(earlier: list[asyncio.Future[Any]], work: Callable[[], Awaitable[T]]) -> T:
    await asyncio.wait(earlier)
    return await work()
