"""One worker for each pod. It carries out the calls about that pod in the order in which they were made.

A call becomes a wish, which is carried out even if its caller is cancelled. A wish about the whole pod waits
for all earlier ones. A wish about one container does not wait for those about the others.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from kubeslice.errors import closed_error
from kubeslice.model.pods import Pod
from kubeslice.tasks import cancel_and_wait

log = logging.getLogger(__name__)

T = TypeVar("T")


@attrs.define(eq=False)
class Deadline:
    """When SIGKILL is due, on the event loop's clock. A later call can bring it forward, and never back."""

    at: float = float("inf")
    on_change: Callable[[], None] = lambda: None

    def bring_forward(self, seconds: float) -> None:
        self.at = min(self.at, asyncio.get_running_loop().time() + seconds)
        self.on_change()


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


async def outcome(wish: asyncio.Future[T]) -> T:
    """Wait for a wish. If the caller is cancelled, the wish stands, and its failure goes to the log."""
    try:
        await asyncio.wait([wish])
    except asyncio.CancelledError:
        wish.add_done_callback(_log_failure)
        raise
    if wish.cancelled():
        raise closed_error()
    return wish.result()


def _log_failure(wish: asyncio.Future[Any]) -> None:
    if not wish.cancelled() and wish.exception():
        log.warning("a call failed after its caller was cancelled: %s", wish.exception())


async def _after(earlier: list[asyncio.Future[Any]], work: Callable[[], Awaitable[T]]) -> T:
    await asyncio.wait(earlier)
    return await work()
