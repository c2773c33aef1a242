"""The pod API behind `Node`. `start_container` in a new pod passes through these files:

    Node                 checks the arguments and the program               containers/command.py
      |
    the pod's worker     queues two tasks behind the pod's earlier tasks    container_calls.py, workers.py
      |
      +- the slice       joins a batch, which holds the write lock:         batches.py, slices.py
      |                    list the units                                   listing.py, cache.py
      |                    test admission                                   admitting.py
      |                    raise the tiers, write the pods, lower the tiers update.py
      |
      +- the container   holds no lock:
                           a service for start_container                    containers/services.py
                           a scope for spawn and attach_process             containers/scopes.py

The first task is left out while the slice is known to be right. A call with a list of pods queues a task for
each pod that it concerns (lists.py). No process is waited for under the write lock, so a slow process in one
pod never delays another pod.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Collection

from kubeslice.containers.ending import Deadline, Terminator
from kubeslice.containers.exits import Exits
from kubeslice.containers.runs import Runs
from kubeslice.errors import RefusedError
from kubeslice.findings import Finding
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.model.observed import Unit
from kubeslice.model.oom import PlacedProcesses
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.pods.batches import Batch, Batcher, Outcomes, SliceRequest
from kubeslice.pods.later_calls import OpenLists
from kubeslice.pods.slices import PodSlices
from kubeslice.pods.workers import Workers
from kubeslice.slices.writer import writing
from kubeslice.tasks import BackgroundTasks, outcome

log = logging.getLogger(__name__)

DEFAULT_GRACE_SECONDS = 10.0
# These codes refuse only a pod's new size, so its containers may still start at the present size.
_REFUSALS_OF_A_RESIZE = ("OutOf", "requests-unknown", "limit-below-use", "container-frozen")


class PodManager:
    def __init__(
        self, host: Host, desired: Desired, placed: PlacedProcesses, collect_oom_kills: Callable[[], None]
    ) -> None:
        self.host = host
        self.placed = placed
        self.slices = PodSlices(host, desired, placed, self._before_removal, self._save_exits)
        self.tasks = BackgroundTasks()
        self.workers = Workers(self.tasks)
        self.open_lists = OpenLists()
        self.runs = Runs(host, self.slices.cache.kubepods)
        self.terminator = Terminator(host, self.runs, self.tasks)
        self.exits = Exits(host, self.runs, self.terminator)
        self._collect_oom_kills = collect_oom_kills
        self._batcher = Batcher(self.tasks, self._serve)

    async def close(self) -> None:
        await self.tasks.close()
        self.runs.close()

    async def admit(self, pod: Pod, conditions: Collection[str]) -> list[Finding]:
        if self.slices.lister.may_be_outdated():
            async with self.host.write_lock.hold():
                await self.slices.lister.look_up([])
        return self.slices.admission().obstacles(pod, conditions)

    async def list_pods(self) -> list[PodSlice]:
        units = (unit for unit in (await self.slices.lister.list_all()).values() if unit.active)
        return sorted(self.slices.cache.read(units).values(), key=lambda pod: pod.unit)

    async def ensure(self, pod: Pod, *, raise_only: bool, admit_under: Collection[str] | None) -> PodSlice:
        self.open_lists.note_pod(pod.uid, is_wanted=True)
        pod_slice = await outcome(
            self.queue(pod.uid, SliceRequest(pod, raise_only, admit_under), self._batcher)
        )
        assert pod_slice is not None
        return pod_slice

    async def remove(self, uid: str, *, grace_seconds: float | None) -> None:
        """With a grace period, the pod's processes are ended first."""
        self.open_lists.note_pod(uid, is_wanted=False)
        if grace_seconds is None:
            await outcome(self.queue(uid, SliceRequest(remove=True), self._batcher))
        else:
            await outcome(self.queue_stop(uid, grace_seconds, self._batcher))

    def queue(self, uid: str, request: SliceRequest, batcher: Batcher) -> asyncio.Future[PodSlice | None]:
        return self.workers.of(uid).for_pod(lambda: batcher.submit(uid, request))

    def queue_stop(
        self, uid: str, grace_seconds: float, batcher: Batcher, *, is_orphan: bool = False
    ) -> asyncio.Future[PodSlice | None]:
        """Queue a task that ends the pod's processes and then removes its slice."""
        worker, deadline, slices = self.workers.of(uid), Deadline(), self.slices

        async def stop_and_remove() -> PodSlice | None:
            try:
                if not is_orphan:  # For orphans, the list's call has already looked for a kubelet.
                    await slices.lister.refuse_beside_kubelet()
                listed = await self.host.manager.units(slices.cache.units_for(uid))
                worker.overtake_waiting_starts()
                for unit in slices.cache.read(listed.values()):
                    await self.terminator.end_pod(unit, grace_seconds, deadline)
            finally:
                worker.removals.remove(deadline)
            return await batcher.submit(uid, SliceRequest(remove=True, stopped=True, orphan=is_orphan))

        for earlier in worker.removals:
            earlier.bring_forward(grace_seconds)
        worker.removals.append(deadline)
        return worker.for_pod(stop_and_remove)

    def prepare(self, pod: Pod) -> asyncio.Future[Pod] | None:
        """Queue the slice that a start needs, unless it exists. The task gives the manifest in force."""
        self.open_lists.note_pod(pod.uid, is_wanted=True)
        worker = self.workers.busy.get(pod.uid)
        if worker and worker.pod_task:
            if worker.preparing == pod:
                return worker.pod_task
        elif self.slices.lister.is_intact(pod):
            return None
        worker = self.workers.of(pod.uid)
        task, worker.preparing = worker.for_pod(lambda: self._prepare(pod)), pod
        return task

    async def _prepare(self, given: Pod) -> Pod:
        """A start goes ahead at the pod's present size if its manifest is outdated, or cannot be granted."""
        cache = self.slices.cache
        pod = cache.unless_replaced(given)
        try:
            await self._batcher.submit(pod.uid, SliceRequest(pod, admit_resize=True))
        except RefusedError as refusal:
            unit = cache.unit_of(pod)
            is_about_size = all(
                finding.code.startswith(_REFUSALS_OF_A_RESIZE) for finding in refusal.findings
            )
            if not (is_about_size and cache.is_active(unit)):
                raise
            log.warning("a container starts, and its pod keeps its size: %s", refusal)
            return cache.manifests.get(unit, pod)
        return pod

    async def _serve(self, batch: Batch) -> Outcomes:
        async with writing(self.host, self.slices.tree.capacity) as writer:
            batch.take()
            units = await self.slices.lister.look_up(batch.requests)
            outcomes, findings = await self.slices.serve(writer, units, batch.requests)
        for finding in dict.fromkeys(findings):
            log.log(logging.INFO if finding.severity == "info" else logging.WARNING, "%s", finding)
        return outcomes

    def _before_removal(self, uids: Collection[str]) -> None:
        self._collect_oom_kills()  # A pod's OOM counters disappear with its slice.
        for uid in uids:
            if worker := self.workers.busy.get(uid):
                worker.overtake_waiting_starts()

    async def _save_exits(self, units: list[Unit]) -> None:
        for scope in filter(None, map(self.runs.container_in, units)):
            if scope.is_service and (run := await self.runs.current(scope)):
                await self.exits.save(run)
