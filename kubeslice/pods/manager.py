"""The pod API behind `Node`: single pods in batches, and whole lists."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from kubeslice.errors import InputError, KubesliceError, RefusedError
from kubeslice.findings import Finding, error, warning
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.manifests.lists import PodList
from kubeslice.model.admission import Requests, find_obstacles, requests_of
from kubeslice.model.containers import ContainerScope
from kubeslice.model.fit import find_pod_faults, require_pod_tree
from kubeslice.model.plan import allocatable
from kubeslice.model.pods import Container, Pod, PodSlice
from kubeslice.model.report import Report
from kubeslice.pods.cache import PodCache
from kubeslice.pods.ending import Terminator
from kubeslice.pods.listing import Lister
from kubeslice.pods.ordering import Batcher, CallOrder, LaterCalls
from kubeslice.pods.scopes import Placement, Scopes
from kubeslice.pods.update import PodUpdate
from kubeslice.slices.apply import apply_node
from kubeslice.slices.installed_limits import installed_slices
from kubeslice.slices.writer import Writer, writing
from kubeslice.tasks import cancel_and_wait, for_each

log = logging.getLogger(__name__)

DEFAULT_GRACE_SECONDS = 10.0


class Request(NamedTuple):
    sequence: int
    pod: Pod | None
    """None asks for the pod's removal."""
    raise_only: bool | None = None
    """True begins a resize in two halves, False finishes one, and None leaves that as it is."""
    admit_under: Collection[str] | None = None
    """The node's conditions, if the pod has to pass admission."""
    placements: Sequence[Placement] = ()
    stop: bool = False


def check_prune_arguments(pods: PodList | None, *, prune: bool, allow_empty: bool) -> None:
    if prune and pods is None:
        raise InputError(
            error("prune-all", "there is no pod list to prune against", "give the pods (--pods)")
        )
    if prune and pods and not pods.given and not allow_empty:
        cause = "pruning against an empty list would remove every pod's slice"
        raise InputError(error("prune-all", cause, "if that is meant, pass allow_empty=True (--allow-empty)"))


class PodManager:
    def __init__(self, host: Host, desired: Desired, *, before_removal: Callable[[], None]) -> None:
        desired.raise_if_invalid()
        tree = desired.tree(host.cgroups.version)
        require_pod_tree(tree)
        self._host = host
        self._tree = tree
        self._desired = desired
        self._before_removal = before_removal
        self._allocatable = allocatable(tree)
        self._cache = PodCache(tree, installed_slices(host, desired))
        self._lister = Lister(host, self._cache)
        self._scopes = Scopes(host, tree)
        self._tasks: set[asyncio.Future[None]] = set()
        self._requests: Batcher[Request, PodSlice | None] = Batcher(self._serve)
        self._placements: dict[str, list[Placement]] = {}
        self.order = CallOrder()
        self.terminator = Terminator(host)

    def own(self, task: asyncio.Future[None]) -> None:
        """End this task, if it still runs, when the node is closed."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)
        await self._requests.close()

    async def admit(self, pod: Pod, conditions: Collection[str]) -> list[Finding]:
        if self._lister.is_stale or self._host.write_lock.others_have_written():
            async with self._host.write_lock.hold():
                await self._lister.look_up([])
        return self._obstacles(pod, self._cache.admitted, conditions)

    async def ensure(self, pod: Pod, *, raise_only: bool, admit_under: Collection[str] | None) -> PodSlice:
        async with self.order.for_pod(pod.uid) as sequence:
            pod_slice = await self._requests.submit(pod.uid, Request(sequence, pod, raise_only, admit_under))
        assert pod_slice is not None
        return pod_slice

    async def place(self, pod: Pod, container: Container, pid: int) -> ContainerScope:
        """Ensure the pod, and put the process into the container's scope."""
        placement, waiting = Placement(pod, container, pid), self._placements.setdefault(pod.uid, [])
        waiting.append(placement)
        try:
            async with self.order.for_pod(pod.uid) as sequence:
                # Calls about one pod take turns, so each one takes the others' processes along.
                if placement.outcome is None:
                    together = [other for other in waiting if other.pod == pod]
                    await self._requests.submit(pod.uid, Request(sequence, pod, placements=together))
        finally:
            waiting.remove(placement)
            if not waiting:
                del self._placements[pod.uid]
        if isinstance(placement.outcome, KubesliceError):
            raise placement.outcome
        assert placement.outcome is not None
        return placement.outcome

    async def remove(self, uid: str, *, stop: bool, grace_seconds: float) -> None:
        async with self.order.for_pod(uid) as sequence:
            if stop:
                # This runs without the write lock, so that other pods need not wait for the grace period.
                await self._lister.refuse_beside_kubelet()
                units = await self._host.manager.units(self._cache.units_for(uid))
                for name in self._cache.read(units.values()):
                    await self.terminator.end_pod(name, grace_seconds)
            self._before_removal()
            await self._requests.submit(uid, Request(sequence, None, stop=stop))

    async def list_pods(self) -> list[PodSlice]:
        units = (unit for unit in (await self._lister.list_all()).values() if unit.active)
        return sorted(self._cache.read(units).values(), key=lambda pod: pod.unit)

    async def apply(
        self,
        given: PodList,
        later_calls: LaterCalls,
        *,
        prune: bool,
        dry_run: bool = False,
        force: bool = False,
        keep_going: bool = False,
    ) -> Report:
        """`Node.apply` with a pod list: the node's own slices, and then the pods'."""
        async with writing(self._host, self._tree.capacity, dry_run=dry_run, force=force) as writer:
            if not dry_run:
                self._cache.written.clear()  # Unlike a sync, this reads every value back.
            findings = await apply_node(writer, self._desired, given, keep_going=keep_going)
            if not force and (pid := await self._host.kubelet_pid()):
                cause = f"the pods' slices are left to the running kubelet (pid {pid})"
                synced = Report(
                    findings=(warning("kubelet-owns", cause, "stop the kubelet, or pass --force"),)
                )
            else:
                synced = await self._sync(writer, given, later_calls, prune=prune)
        return Report(writer.changes, tuple(findings)) + synced

    async def sync(self, given: PodList, *, prune: bool, stop: bool, grace_seconds: float) -> Report:
        async def sync_once(*, remove: bool, stopped: Collection[str] = ()) -> Report:
            async with writing(self._host, self._tree.capacity) as writer:
                report = await self._sync(
                    writer, given, later_calls, prune=prune, remove=remove, stopped=stopped
                )
            return Report(writer.changes) + report

        async with self.order.for_list() as later_calls:
            first = await sync_once(remove=not stop)
            if not (prune and stop and first.orphans):
                return first
            # This runs without the write lock, so that other pods need not wait for the grace period.
            stopped = await self._end_orphans(first.orphans, grace_seconds, later_calls)
            return Report(first.changes) + await sync_once(remove=True, stopped=stopped)

    async def _end_orphans(
        self, orphans: Sequence[PodSlice], grace_seconds: float, later_calls: LaterCalls
    ) -> set[str]:
        """End the processes of all these pods at once, unless a later call wants them. Returns the UIDs."""
        stopped = set()

        async def end_pod(pod: PodSlice) -> None:
            async with self.order.lock(pod.uid):
                if not later_calls.spare(pod.uid):
                    stopped.add(pod.uid)
                    await self.terminator.end_pod(pod.unit, grace_seconds)

        await self._lister.refuse_beside_kubelet()
        await for_each(orphans, end_pod, workers=len(orphans))
        return stopped

    async def _sync(
        self,
        writer: Writer,
        given: PodList,
        later_calls: LaterCalls,
        *,
        prune: bool,
        remove: bool = True,
        stopped: Collection[str] = (),
    ) -> Report:
        """The caller holds the write lock, and adds the writer's changes to the report.

        The outcome is the one that this list and then the later calls would have had, one after another.
        """
        cache = PodCache(self._tree) if writer.dry_run else self._cache
        units = await self._lister.reload(cache, force=writer.force)
        pods = [pod for pod in given.pods if not later_calls.overrule(pod.uid)]
        orphans = [pod for pod in _not_in(given, cache.slices.values()) if not later_calls.spare(pod.uid)]
        leaving = orphans if prune and remove else []
        if leaving:
            self._before_removal()
            if not writer.force:
                await self._lister.refuse_beside_kubelet()
        if not later_calls.has_list:
            known = [unit for unit in cache.orphans if not later_calls.spare(cache.slices[unit].uid)]
            cache.mark_orphans(known, orphaned=False)
            cache.mark_orphans([pod.unit for pod in orphans], orphaned=True)

        update = PodUpdate(writer, self._tree, cache, units, self._scopes, input_scope=self._desired.scope)
        await update.run(pods, leaving, stopping=stopped, as_orphans=later_calls.has_list)
        if not writer.dry_run:
            done = [pod.uid for pod in pods if pod.uid not in update.failures]
            self.order.record_list(later_calls.sequence, given, done, pruned=prune)
        findings = [*given.findings, *find_pod_faults(self._tree, given.pods), *update.findings]
        findings += (finding for failure in update.failures.values() for finding in failure.findings)
        if prune and given.uncertain:
            cause = f"nothing is pruned: the UID of {given.uncertain[0]} is in doubt, so it may be any pod"
            fix = "correct its name, namespace and uid, and remove unknown keys from its metadata"
            findings.append(warning("prune-skipped", cause, fix))
        if len(pods) < len(given.pods):
            findings += _overtaken(given, later_calls, cache)
        left = tuple(pod for pod in orphans if pod.unit in cache.slices)
        return Report(findings=tuple(dict.fromkeys(findings)), orphans=left)

    async def _serve(self, requests: Mapping[str, Request]) -> dict[str, PodSlice | Exception | None]:
        cache = self._cache
        async with writing(self._host, self._tree.capacity) as writer:
            failures: dict[str, KubesliceError] = {}
            findings: list[Finding] = []
            if not all(
                request.placements and self._lister.is_intact(request.pod) for request in requests.values()
            ):
                failures, findings = await self._update(writer, requests)
            done = {uid: request for uid, request in requests.items() if uid not in failures}
            for uid, request in done.items():
                self.order.record_pod(request.sequence, uid)
            made = {
                uid: cache.slices[cache.unit_of(request.pod)] for uid, request in done.items() if request.pod
            }

            async def place(uid: str) -> None:
                findings.extend(await self._scopes.place(writer, requests[uid].placements, made[uid]))
                self._requests.answer_early(uid, made[uid])

            await for_each([uid for uid in made if requests[uid].placements], place)
        for finding in dict.fromkeys(findings):
            log.log(logging.INFO if finding.severity == "info" else logging.WARNING, "%s", finding)
        return {uid: failures.get(uid) or made.get(uid) for uid in requests}

    async def _update(
        self, writer: Writer, requests: Mapping[str, Request]
    ) -> tuple[dict[str, KubesliceError], list[Finding]]:
        """Ensure and remove these pods. Returns the error of each that failed, and the other findings."""
        cache, units = self._cache, await self._lister.look_up(requests)
        refusals = self._admit_in_turn(requests)
        removed = (
            unit for uid, request in requests.items() if not request.pod for unit in cache.units_for(uid)
        )
        update = PodUpdate(writer, self._tree, cache, units, self._scopes, input_scope=self._desired.scope)
        await update.run(
            [request.pod for uid, request in requests.items() if request.pod and uid not in refusals],
            [cache.slices[unit] for unit in removed if unit in cache.slices],
            stopping={uid for uid, request in requests.items() if request.stop},
            raise_only={uid: request.raise_only for uid, request in requests.items()},
        )
        return {**refusals, **update.failures}, update.findings

    def _admit_in_turn(self, requests: Mapping[str, Request]) -> dict[str, KubesliceError]:
        """The refusals. Each pod is tested beside those before it, which have no slices yet."""
        refusals: dict[str, KubesliceError] = {}
        if all(request.admit_under is None for request in requests.values()):
            return refusals
        admitted = self._cache.admitted.copy()
        for uid, (_, pod, _, conditions, *_) in requests.items():
            if pod and conditions is not None and (obstacles := self._obstacles(pod, admitted, conditions)):
                refusals[uid] = RefusedError(*obstacles)
            elif pod:
                # A pod that shrinks frees nothing yet, because its resize may still fail.
                present = self._cache.counted(uid)
                admitted.update(Counter(requests_of(pod)) - Counter(requests_of(present) if present else {}))
        return refusals

    def _obstacles(self, pod: Pod, admitted: Requests, conditions: Collection[str]) -> list[Finding]:
        return list(
            find_obstacles(pod, self._cache.counted(pod.uid), self._allocatable, admitted, conditions)
        )


def _not_in(given: PodList, slices: Iterable[PodSlice]) -> list[PodSlice]:
    """The slices of pods that are not listed. A pod with a bad manifest may be running, so it is listed."""
    present = given.uids
    return [] if given.uncertain else [pod for pod in slices if pod.uid not in present]


def _overtaken(given: PodList, later_calls: LaterCalls, cache: PodCache) -> Iterable[Finding]:
    for pod in given.pods:
        if later_calls.overrule(pod.uid) and cache.unit_of(pod) not in cache.slices:
            cause = f"{pod.title} has no slice, because a later call has removed it or pruned without it"
            yield warning("overtaken", cause, "if it is still wanted, ensure it again", pod.uid)
