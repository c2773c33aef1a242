"""Calls with a list of pods: `sync_pods`, `apply` and the reconciler.

A task for each listed pod is queued when the call is made. The pods whose workers are idle form the first
batch, which also finds the orphans. The other pods follow when their earlier tasks have finished.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Union

from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import Finding, error, warning
from kubeslice.manifests.lists import PodList, parse_pods
from kubeslice.model.fit import find_pod_faults
from kubeslice.model.observed import Unit
from kubeslice.model.report import Change, Report
from kubeslice.pods.batches import Batch, Batcher, Outcomes, SliceRequest
from kubeslice.pods.later_calls import LaterCalls
from kubeslice.pods.manager import PodManager
from kubeslice.slices.apply import apply_node
from kubeslice.slices.writer import Writer, writing
from kubeslice.tasks import outcome

log = logging.getLogger(__name__)

PodSource = Callable[[], Union[Iterable[object], Awaitable[Iterable[object]]]]

_FIRST_BATCH = ""  # No pod has this UID. Its request makes a first batch even for an empty list.


class ListOptions(NamedTuple):
    prune: bool = False
    grace_seconds: float | None = None
    """With a grace period, pruning first ends the orphans' processes."""
    with_node: bool = False
    """Whether this is an `apply`, which also writes the node's slices and reads every value back."""
    dry_run: bool = False
    force: bool = False
    keep_going: bool = False


def check_prune_arguments(pods: PodList | None, *, prune: bool, allow_empty: bool) -> None:
    if prune and pods is None:
        raise InputError(
            error("prune-all", "there is no pod list to prune against", "give the pods (--pods)")
        )
    if prune and pods and not pods.given and not allow_empty:
        cause = "pruning against an empty list would remove every pod's slice"
        raise InputError(error("prune-all", cause, "if that is meant, pass allow_empty=True (--allow-empty)"))


async def run_list(
    pods: PodManager, given: PodList, options: ListOptions, later: LaterCalls | None = None
) -> Report:
    """The reconciler passes `later`, which holds the calls that were made while it fetched the list."""
    if options.dry_run:  # A dry run gets a separate cache and queue, so that it affects no other call.
        pods = PodManager(pods.host, pods.slices.desired, pods.placed, lambda: None)
    call = _ListCall(pods, given, options, later or pods.open_lists.open(given, prune=options.prune))
    return await outcome(pods.tasks.start(call.report()))


async def keep_reconciling(pods: PodManager, active_pods: PodSource, interval: float, *, prune: bool) -> None:
    while True:
        try:
            for finding in (await _reconcile(pods, active_pods, prune=prune)).findings:
                if finding.severity == "error" or finding.code == "resize-abandoned":
                    log.warning("%s", finding)
        except Exception:
            log.exception("reconciling failed; trying again in %g s", interval)
        await asyncio.sleep(interval)


async def _reconcile(pods: PodManager, active_pods: PodSource, *, prune: bool) -> Report:
    later = pods.open_lists.open_for_fetching(set(pods.workers.busy))
    try:
        listed = active_pods()
        given = parse_pods(await listed if inspect.isawaitable(listed) else listed)
        if not given.given:
            # A source that has lost its data also gives an empty list, so every pod is left as it is.
            later.wanted.update(pod.uid for pod in await pods.list_pods())
    except BaseException:
        pods.open_lists.close(later)
        raise
    options = ListOptions(prune=prune and given.given > 0, with_node=True, keep_going=True)
    return await run_list(pods, given, options, later)


class _ListCall:
    def __init__(self, pods: PodManager, given: PodList, options: ListOptions, later: LaterCalls) -> None:
        self._pods = pods
        self._slices = pods.slices
        self._given = given
        self._options = options
        self._later = later
        self._batcher = Batcher(pods.tasks, self._serve)
        self._changes: dict[tuple[str, str], Change] = {}
        self._findings: list[Finding] = []
        self._orphans: list[str] = []
        self._may_write = False
        """Stays False if the first batch fails, or finds that a kubelet manages the pods."""
        self._tasks = [pods.tasks.start(self._batcher.submit(_FIRST_BATCH, SliceRequest()))]
        self._tasks += (
            pods.queue(pod.uid, SliceRequest(pod, orphan=later.has_list), self._batcher)
            for pod in given.pods
            if not later.overrule(pod.uid)
        )
        if options.prune and options.grace_seconds is not None and not given.uncertain:
            later.before_wanted = functools.partial(self._stop_first, given.uids, options.grace_seconds)

    def _stop_first(self, listed: Collection[str], grace_seconds: float, uid: str) -> None:
        """A later call wants a pod that this list prunes. Queue the removal before that call's task."""
        if uid not in listed:
            self._tasks.append(self._pods.queue_stop(uid, grace_seconds, self._batcher))

    async def report(self) -> Report:
        await asyncio.wait(self._tasks[:1])
        self._pods.open_lists.close(self._later)
        self._tasks[0].result()
        if unfinished := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(unfinished)
        for task in self._tasks:
            task.result()  # Only errors about the whole node are raised. A pod's errors are findings.
        cache, changes = self._slices.cache, self._changes.values()
        return Report(
            tuple(change for change in changes if change.old != change.new),
            tuple(dict.fromkeys([*self._findings, *(self._list_findings() if self._may_write else ())])),
            tuple(pod for uid in self._orphans for pod in cache.slices_of(uid)),
        )

    async def _serve(self, batch: Batch) -> Outcomes:
        options, slices = self._options, self._slices
        if _FIRST_BATCH not in batch.requests and not self._may_write:
            return {}
        async with writing(
            slices.host, slices.tree.capacity, dry_run=options.dry_run, force=options.force
        ) as writer:
            units: Mapping[str, Unit] | None
            if _FIRST_BATCH in batch.requests:
                units = await self._find_orphans(writer, batch)
            else:
                batch.take()
                units = await slices.lister.look_up(batch.requests, force=options.force)
            if units is not None:
                outcomes, findings = await slices.serve(writer, units, batch.requests)
                self._may_write = True
                self._findings += findings
                for failure in outcomes.values():
                    self._findings += failure.findings if isinstance(failure, KubesliceError) else ()
        for change in writer.changes:
            first = self._changes.get(change[:2])
            self._changes[change[:2]] = change._replace(old=first.old) if first else change
        return {}

    async def _find_orphans(self, writer: Writer, batch: Batch) -> Mapping[str, Unit] | None:
        """List every pod's units, and deal with the orphans. None if the pods are left to a kubelet."""
        options, slices = self._options, self._slices
        if options.with_node:
            slices.cache.written.clear()
            self._findings += await apply_node(
                writer, slices.desired, self._given, keep_going=options.keep_going
            )
            if not options.force and (pid := await slices.host.kubelet_pid()):
                cause = f"the pods' slices are left to the running kubelet (pid {pid})"
                self._findings.append(warning("kubelet-owns", cause, "stop the kubelet, or pass --force"))
                return None
        units = await slices.lister.reload(force=options.force)
        if options.prune and not options.force and self._unlisted():
            await slices.lister.refuse_beside_kubelet()
        # Nothing is awaited below, so no other call runs between choosing the orphans and queuing them.
        self._orphans = self._unlisted()
        self._pods.open_lists.close(self._later)
        if not self._later.has_list:
            relisted = [pod.uid for pod in slices.cache.uncounted() if pod.uid not in self._later.wanted]
            slices.cache.mark_orphans(relisted, orphaned=False)
            slices.cache.mark_orphans(self._orphans, orphaned=True)
        for uid in self._orphans:
            self._queue_orphan(uid)
        batch.take(self._orphans)
        return units

    def _unlisted(self) -> list[str]:
        """The pods that have a slice, or soon may. A pod with a bad manifest counts as listed."""
        if self._given.uncertain:
            return []
        known = dict.fromkeys(
            [*(pod.uid for pod in self._slices.cache.slices.values()), *self._pods.workers.busy]
        )
        kept = self._given.uids | self._later.wanted
        return [uid for uid in known if uid not in kept]

    def _queue_orphan(self, uid: str) -> None:
        pods, options, worker = self._pods, self._options, self._pods.workers.busy.get(uid)
        if options.prune and options.grace_seconds is not None:
            self._tasks.append(pods.queue_stop(uid, options.grace_seconds, self._batcher, is_orphan=True))
        elif options.prune or worker:
            task = pods.queue(uid, SliceRequest(orphan=True, remove=options.prune), self._batcher)
            # The list does not wait out a grace period that another call has given.
            if not (worker and worker.removals):
                self._tasks.append(task)

    def _list_findings(self) -> Iterator[Finding]:
        given, cache = self._given, self._slices.cache
        yield from given.findings
        yield from find_pod_faults(self._slices.tree, given.pods)
        if self._options.prune and given.uncertain:
            cause = f"nothing is pruned: the UID of {given.uncertain[0]} is in doubt, so it may be any pod"
            fix = "correct its name, namespace and uid, and remove unknown keys from its metadata"
            yield warning("prune-skipped", cause, fix)
        failed = {finding.subject for finding in self._findings if finding.severity == "error"}
        for pod in given.pods:
            if cache.unit_of(pod) not in cache.slices and pod.uid not in failed:
                cause = f"{pod.title} has no slice, because a later call has removed it or pruned without it"
                yield warning("overtaken", cause, "if it is still wanted, ensure it again", pod.uid)
