"""The pod API behind `Node`: single pods in batches, and whole lists."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import signal
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kubeslice.errors import ApplyError, InputError, RefusedError
from kubeslice.findings import error, errors_in, warning
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.manifests.lists import PodList
from kubeslice.model.daemons import KUBELET
from kubeslice.model.fit import find_pod_faults, require_pod_tree
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.report import Report
from kubeslice.model.tree import PodRequestTotals
from kubeslice.pods.cache import PodCache
from kubeslice.pods.ordering import Batcher, CallOrder, LaterCalls
from kubeslice.pods.update import PodUpdate, enclosing_slices
from kubeslice.slices.apply import apply_node
from kubeslice.slices.writer import Writer, writing
from kubeslice.tasks import cancel_and_wait, for_each

log = logging.getLogger(__name__)

DEFAULT_GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.05
_KILL_SECONDS = 5.0


class Request(NamedTuple):
    pod: Pod | None
    """None asks for the pod's removal."""
    raise_only: bool = False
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
    def __init__(self, host: Host, desired: Desired) -> None:
        desired.raise_if_invalid()
        tree = desired.tree(host.cgroups.version)
        require_pod_tree(tree)
        self._host = host
        self._tree = tree
        self._desired = desired
        self._cache = PodCache(tree.settings.kubepods)
        self._enclosing = [wanted.unit for wanted in enclosing_slices(tree, PodRequestTotals())]
        self._epoch = -1
        self._tasks: set[asyncio.Future[None]] = set()
        self.order = CallOrder()
        self._requests: Batcher[Request, PodSlice | None] = Batcher(self._serve)

    def own(self, task: asyncio.Future[None]) -> None:
        """End this task, if it still runs, when the node is closed."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)
        await self._requests.close()

    async def ensure(self, pod: Pod, *, raise_only: bool) -> PodSlice:
        async with self.order.for_pod(pod.uid):
            pod_slice = await self._requests.submit(pod.uid, Request(pod, raise_only=raise_only))
        assert pod_slice is not None
        return pod_slice

    async def remove(self, uid: str, *, stop: bool, grace_seconds: float) -> None:
        async with self.order.for_pod(uid):
            if stop:
                # This runs without the write lock, so that other pods need not wait for the grace period.
                await self._refuse_beside_kubelet()
                units = await self._host.manager.units(self._cache.units_for(uid))
                for name in self._cache.read(units.values()):
                    await end_processes(self._host, name, grace_seconds)
            await self._requests.submit(uid, Request(None, stop=stop))

    async def list_pods(self) -> list[PodSlice]:
        units = (unit for unit in (await self._list_all()).values() if unit.active)
        return sorted(self._cache.read(units).values(), key=lambda pod: pod.unit)

    async def _stop_orphan_processes(
        self, given: PodList, grace_seconds: float, later_calls: LaterCalls
    ) -> set[str]:
        """End the processes of the pods that are not in the list, all at once. Returns their UIDs."""

        async def stop_pod(pod: PodSlice) -> None:
            async with self.order.lock(pod.uid):
                if pod.uid not in later_calls.uids:
                    await end_processes(self._host, pod.unit, grace_seconds)

        await self._refuse_beside_kubelet()
        slices = self._cache.read((await self._list_all()).values()).values()
        orphans = _not_in(given, slices)
        if later_calls.listed:
            orphans = _not_in(later_calls.listed, orphans)
        await for_each(orphans, stop_pod, workers=len(orphans))
        return {pod.uid for pod in orphans}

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
        async with self.order.for_list(given) as later_calls:
            stopped: Collection[str] = ()
            if prune and stop:
                stopped = await self._stop_orphan_processes(given, grace_seconds, later_calls)
            async with writing(self._host, self._tree.capacity) as writer:
                report = await self._sync(writer, given, later_calls, prune=prune, stopped=stopped)
        return Report(writer.changes) + report

    async def _sync(
        self,
        writer: Writer,
        given: PodList,
        later_calls: LaterCalls,
        *,
        prune: bool,
        stopped: Collection[str] = (),
    ) -> Report:
        """The caller holds the write lock, and adds the writer's changes to the report."""
        cache = PodCache(self._cache.kubepods) if writer.dry_run else self._cache
        units = await self._list_all()
        if not writer.force and (prune or self._may_have_kubelet(units)):
            await self._refuse_beside_kubelet()
        self._reload_cache(cache, units, forget_writes=self._is_stale())

        overtaken = later_calls.uids
        if later_calls.listed:
            given, prune = later_calls.listed, False
        pods = [pod for pod in given.pods if pod.uid not in overtaken]
        orphans = [pod for pod in _not_in(given, cache.slices.values()) if pod.uid not in overtaken]
        cache.orphans = {unit for unit in cache.orphans if cache.slices[unit].uid in overtaken}
        cache.orphans.update(pod.unit for pod in orphans)
        leaving = [pod for pod in orphans if prune or pod.uid in stopped]

        update = PodUpdate(writer, self._tree, cache, units, scope=self._desired.scope)
        await update.run(pods, leaving, stopping=stopped)
        findings = [*given.findings, *find_pod_faults(self._tree, given.pods), *update.findings]
        findings += (finding for failure in update.failures.values() for finding in failure.findings)
        if prune and given.uncertain:
            cause = f"nothing is pruned: the UID of {given.uncertain[0]} is in doubt, so it may be any pod"
            fix = "correct its name, namespace and uid, and remove unknown keys from its metadata"
            findings.append(warning("prune-skipped", cause, fix))
        left = tuple(pod for pod in orphans if pod.unit in cache.slices)
        return Report(findings=tuple(dict.fromkeys(findings)), orphans=left)

    async def _serve(self, requests: Mapping[str, Request]) -> dict[str, PodSlice | Exception | None]:
        cache = self._cache
        pods = [request.pod for request in requests.values() if request.pod]
        async with self._host.write_lock.hold():
            pod_units = [unit for uid in requests for unit in cache.units_for(uid)]
            units = await self._look_up(pod_units)
            found = (cache.slices[unit] for unit in pod_units if unit in cache.slices)
            leaving = [pod for pod in found if not requests[pod.uid].pod]
            cache.raising.difference_update(requests)
            cache.raising.update(uid for uid, request in requests.items() if request.raise_only)
            with Writer(self._host, self._tree.capacity.hugepages) as writer:
                update = PodUpdate(writer, self._tree, cache, units, scope=self._desired.scope)
                await update.run(pods, leaving, stopping={uid for uid in requests if requests[uid].stop})
            cache.raising.difference_update(update.failures)
        for finding in dict.fromkeys(update.findings):
            log.log(logging.INFO if finding.severity == "info" else logging.WARNING, "%s", finding)
        made = {pod.uid: cache.slices.get(cache.unit_of(pod)) for pod in pods}
        return {uid: update.failures.get(uid) or made.get(uid) for uid in requests}

    async def _look_up(self, names: list[str]) -> dict[str, Unit]:
        """List these units and the slices that enclose them.

        Always ask systemd: SetUnitProperties on a stopped slice stores the values without starting it.
        """
        units = await self._host.manager.units_matching([KUBELET, *self._enclosing, *names])
        if self._may_have_kubelet(units):
            await self._refuse_beside_kubelet()
        # Stopping an enclosing slice stops the pods in it.
        if self._is_stale() or not all(name in units and units[name].active for name in self._enclosing):
            units = await self._list_all()
            self._reload_cache(self._cache, units, forget_writes=True)
        self._cache.learn({name: units.get(name) or Unit(name) for name in names}, complete=False)
        return units

    async def _list_all(self) -> dict[str, Unit]:
        pods = f"{self._cache.kubepods.stem}-*.slice"
        return await self._host.manager.units_matching([pods, KUBELET, *self._enclosing])

    def _reload_cache(self, cache: PodCache, units: Mapping[str, Unit], *, forget_writes: bool) -> None:
        if forget_writes:
            cache.written.clear()
        cache.learn(units, complete=True)
        if cache is self._cache:
            self._epoch = self._host.write_lock.epoch

    def _is_stale(self) -> bool:
        return self._epoch != self._host.write_lock.epoch

    def _may_have_kubelet(self, units: Mapping[str, Unit]) -> bool:
        """Whether to search /proc for a kubelet. That search is too slow to make on every call."""
        return self._is_stale() or (KUBELET in units and units[KUBELET].active)

    async def _refuse_beside_kubelet(self) -> None:
        if pid := await self._host.kubelet_pid():
            cause = (
                f"a kubelet is running (pid {pid}); the pods' slices are its own, and it removes any others"
            )
            raise RefusedError(error("kubelet-owns", cause, "stop the kubelet"))


def _not_in(given: PodList, slices: Iterable[PodSlice]) -> list[PodSlice]:
    """The slices of pods that are not listed. A pod with a bad manifest may be running, so it is listed."""
    present = {pod.uid for pod in given.pods}.union(fault.subject for fault in errors_in(given.findings))
    return [] if given.uncertain else [pod for pod in slices if pod.uid not in present]


async def end_processes(host: Host, unit: str, grace_seconds: float) -> None:
    """SIGTERM, then SIGKILL. It gives up on a process that outlasts both, and leaves the caller to find it.

    Stopping the slice would not do: that waits 90 s for a container, and misses processes put there by hand.
    """
    manager, loop = host.manager, asyncio.get_running_loop()
    for signal_number, patience in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, _KILL_SECONDS)):
        if not await manager.processes(unit):
            return
        deadline = loop.time() + patience
        with contextlib.suppress(ApplyError):  # the last process may have gone by itself
            await manager.kill(unit, signal_number)
        while loop.time() < deadline:
            if not await manager.processes(unit):
                return
            await asyncio.sleep(_POLL_SECONDS)
