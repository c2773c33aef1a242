"""One worker for each pod. It carries out the calls about that pod in the order in which they were made.

Each call is queued as a task, which runs even if its caller is cancelled. A task for the whole pod waits for
all earlier tasks. A task for one container does not wait for the tasks of other containers.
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
    """The queue of one pod. It exists only while the pod has unfinished tasks."""

    def __init__(self, workers: Workers, uid: str) -> None:
        self._workers = workers
        self._uid = uid
        self._unfinished = 0
        self._container_tasks: dict[str, asyncio.Future[Any]] = {}
        self._waiting_starts: list[WaitingStart] = []
        self.pod_task: asyncio.Future[Any] | None = None
        """The newest unfinished task for the whole pod."""
        self.preparing: Pod | None = None
        """The manifest, if `pod_task` prepares the pod for a start. Further starts share that task."""
        self.removals: list[Deadline] = []
        """The deadline of each unfinished removal that ends the pod's processes."""

    def for_pod(self, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        task = self._submit(work, [self.pod_task, *self._container_tasks.values()], None)
        self.pod_task, self.preparing = task, None
        return task

    def for_container(
        self, name: str, work: Callable[[], Awaitable[T]], *, needs_slice: bool = False
    ) -> asyncio.Future[T]:
        """With `needs_slice`, the task also waits for the pod's tasks, and so for a pod's grace period."""
        earlier = [self._container_tasks.get(name), self.pod_task if needs_slice else None]
        task = self._container_tasks[name] = self._submit(work, earlier, name)
        return task

    def has_task_for(self, container: str) -> bool:
        return container in self._container_tasks

    def add_waiting_start(self, start: WaitingStart) -> None:
        if start not in self._waiting_starts:
            self._unfinished += 1
            self._waiting_starts.append(start)

    def drop_waiting_start(self, start: WaitingStart) -> None:
        if start in self._waiting_starts:
            self._waiting_starts.remove(start)
            self._release()

    def overtake_waiting_starts(self, container: str | None = None) -> None:
        """Cancel the waiting starts. A kill or a removal that runs now was called after them."""
        for start in self._waiting_starts:
            start.is_overtaken |= container in (None, start.container)

    def _submit(
        self,
        work: Callable[[], Awaitable[T]],
        earlier: list[asyncio.Future[Any] | None],
        container: str | None,
    ) -> asyncio.Future[T]:
        def finish(_: object) -> None:
            if self.pod_task is task:
                self.pod_task = self.preparing = None
            if container is not None and self._container_tasks.get(container) is task:
                del self._container_tasks[container]
            self._release()

        pending = [other for other in earlier if other and not other.done()]
        task = self._workers.tasks.start(_after(pending, work) if pending else work())
        self._unfinished += 1
        task.add_done_callback(finish)
        return task

    def _release(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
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
