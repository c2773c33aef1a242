"""Changes to slices that arrive together take the write lock once, and update the tiers once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from kubeslice.errors import KubesliceError
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.tasks import BackgroundTasks


class SliceRequest(NamedTuple):
    """What is wanted of one pod's slice."""

    pod: Pod | None = None
    """The manifest that the slice is to match, if any."""
    raise_only: bool | None = None
    """True begins a resize in two halves, False finishes one, and None does neither."""
    admit_under: Collection[str] | None = None
    """The node's conditions, if the pod has to pass admission."""
    admit_resize: bool = False
    """Whether to test admission if the pod already has a slice, so that the request may be a resize."""
    orphan: bool = False
    """Whether the newest list lacks the pod."""
    remove: bool = False
    stopped: bool = False
    """Whether the pod's processes have been ended, so that its units may be stopped with the slice."""


Outcomes = Mapping[str, "PodSlice | KubesliceError | None"]


class Batch:
    """The requests that are served together, by UID. A pod's worker sends one at a time."""

    def __init__(self, waiting: dict[str, tuple[SliceRequest, asyncio.Future[PodSlice | None]]]) -> None:
        self._waiting = waiting
        self.requests: dict[str, SliceRequest] = {}
        self.answers: dict[str, asyncio.Future[PodSlice | None]] = {}

    def take(self, uids: Iterable[str] | None = None) -> None:
        """Add the waiting requests to this batch: all of them, or only the requests for `uids`."""
        for uid in list(self._waiting if uids is None else uids):
            if uid in self._waiting:
                self.requests[uid], self.answers[uid] = self._waiting.pop(uid)


class Batcher:
    """Requests that arrive while a batch is served form the next one."""

    def __init__(self, tasks: BackgroundTasks, serve: Callable[[Batch], Awaitable[Outcomes]]) -> None:
        self._tasks = tasks
        self._serve = serve
        self._waiting: dict[str, tuple[SliceRequest, asyncio.Future[PodSlice | None]]] = {}
        self._task: asyncio.Future[None] | None = None

    def submit(self, uid: str, request: SliceRequest) -> asyncio.Future[PodSlice | None]:
        answer: asyncio.Future[PodSlice | None] = asyncio.get_running_loop().create_future()
        self._waiting[uid] = request, answer
        if not self._task or self._task.done():
            self._task = self._tasks.start(self._run())
        return answer

    async def _run(self) -> None:
        while self._waiting:
            batch = Batch(self._waiting)
            batch.take()
            outcomes: Mapping[str, PodSlice | Exception | None]
            try:
                outcomes = await self._serve(batch)
            except Exception as failure:
                outcomes = dict.fromkeys(batch.requests, failure)
            for uid, answer in batch.answers.items():
                result = outcomes.get(uid)
                if answer.done():  # The node is closing.
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
