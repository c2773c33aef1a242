"""One batch of pod changes. Tier limits are raised before the pods change, and lowered afterwards."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from kubeslice.containers.limits import ContainerLimits
from kubeslice.errors import ApplyError, KubesliceError, RefusedError
from kubeslice.findings import Finding, error, errors_in, info, warning
from kubeslice.host.environment_files import delete_environment_files
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.model.diff import Step, is_adopted, limits_below_use
from kubeslice.model.limits import LIMITS
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod, PodSlice, pod_title, slice_of
from kubeslice.model.quantity import show_bytes
from kubeslice.model.tree import PodRequestTotals, Slice, SliceTree
from kubeslice.pods.batches import SliceRequest
from kubeslice.pods.cache import PodCache
from kubeslice.slices.compare import Goal
from kubeslice.slices.rollback import roll_back
from kubeslice.slices.writer import BeforeStop, Writer
from kubeslice.tasks import for_each

ABANDONED_RESIZE_SECONDS = 300
# Beginning a resize again restarts its clock only after this time, so that a repeated call writes nothing.
_RESTART_CLOCK_SECONDS = 60


class PodUpdate:
    """`units` holds the enclosing slices, and every unit that these pods have."""

    def __init__(
        self,
        writer: Writer,
        desired: Desired,
        tree: SliceTree,
        cache: PodCache,
        units: Mapping[str, Unit],
        containers: ContainerLimits,
        save_exits: BeforeStop,
    ) -> None:
        self._save_exits = save_exits
        self._containers = containers
        self._desired = desired
        self._unenforceable: dict[object, list[Finding]] = {}
        self._writer = writer
        self._tree = tree
        self._cache = cache
        self._units = dict(units)
        self.failures: dict[str, KubesliceError] = {}
        """The error of each pod that failed, by UID. Only errors about the whole node are raised."""
        self.findings: list[Finding] = []

    async def run(self, requests: Mapping[str, SliceRequest]) -> None:
        cache, pods = self._cache, [request.pod for request in requests.values() if request.pod]
        stale = {
            unit: pod
            for unit, pod in zip(map(cache.unit_of, pods), pods)
            if not cache.is_current(self._units.get(unit), pod) and self._is_possible(pod)
        }
        cache.mark_orphans((pod.uid for pod in pods), orphaned=False)
        if stale:
            await self._update_tiers(cache.totals(stale), create=True)
        await for_each(list(stale.values()), lambda pod: self._ensure(pod, requests[pod.uid].raise_only))
        leaving = []
        for uid in (uid for uid, request in requests.items() if request.remove):
            leaving += cache.slices_of(uid)
            if not cache.slices_of(uid) and not self._writer.dry_run:  # Another program may have stopped it.
                delete_environment_files(self._writer.host.state_dir, uid)
        await for_each(leaving, lambda pod: self._remove(pod, with_units=requests[pod.uid].stopped))
        cache.mark_orphans((uid for uid, request in requests.items() if request.orphan), orphaned=True)
        totals = cache.totals()
        await self._update_tiers(totals, create=False)
        if totals is None:
            cause = "the tiers are left as they are, because the requests of some pod's slice are unknown"
            self.findings.append(info("tiers-unknown", cause, "call sync_pods with every pod"))

    def _is_possible(self, pod: Pod) -> bool:
        if refusals := list(self._refusals(pod)):
            self._fail(pod, RefusedError(*refusals))
        return not refusals

    def _refusals(self, pod: Pod) -> Iterator[Finding]:
        host = self._writer.host
        for unit in self._cache.units_for(pod.uid):
            present = self._cache.slices.get(unit)
            if present and present.qos_class != pod.qos_class and self._units[unit].active:
                cause = f"it is {present.qos_class}, and a resize cannot make it {pod.qos_class}"
                yield error("qos-class-changed", cause, "keep its class, or remove the pod first")
        # Pods with the same kinds of limit get the same answer.
        kind = (pod.qos_class, bool(pod.cpu_limit_millis), bool(pod.memory_limit_bytes))
        if kind not in self._unenforceable:
            self._unenforceable[kind] = host.unenforceable([self._tree.pod_slice(pod)])
            self.findings += [note for note in self._unenforceable[kind] if note.severity != "error"]
        yield from errors_in(self._unenforceable[kind])
        sizes = self._tree.capacity.hugepages if "hugetlb" in host.cgroups.controllers else ()
        for size, amount in pod.hugepages.items():
            if amount and size not in sizes and host.is_system:
                cause = f"it requests huge pages of {show_bytes(size)}, which this kernel cannot limit"
                yield error("not-enforced", cause, "request a page size that the node has")

    async def _ensure(self, pod: Pod, raise_only: bool | None) -> None:
        """Bring the pod's slice and its containers' scopes to the manifest."""
        cache, name = self._cache, self._cache.unit_of(pod)
        unit, started = self._units.get(name) or Unit(name), self._resize_start(pod, raise_only)
        cache.written.pop(name, None)
        try:
            if started is not None:
                await self._raise(pod, unit, started)
                return
            if unit.active:
                await self._resize_containers(pod, unit)
            goal = Goal(self._tree.pod_slice(pod))
            await self._apply(goal, await self._writer.compare(goal, self._units.get(name, unit)))
            cache.written[name] = pod, True
            cache.remember(name, pod)
            cache.inodes[name] = self._writer.host.cgroups.inode(goal.wanted.path)
        except (ApplyError, RefusedError) as failure:
            self._fail(pod, failure)

    def _resize_start(self, pod: Pod, raise_only: bool | None) -> int | None:
        """When the pod's resize began, or None if the pod is to get its final values now."""
        present, now = self._cache.counted(pod.uid), int(time.monotonic())
        started = present.resize_started if present else None
        if raise_only:
            return started if started is not None and now - started < _RESTART_CLOCK_SECONDS else now
        if started is None or raise_only is False:
            return None
        cause = f"{pod.title}: a resize began {now - started} s ago and was not finished"
        fix = "follow ensure_pod(raise_only=True) with ensure_pod(), even if the resize fails"
        if now - started < ABANDONED_RESIZE_SECONDS:
            self.findings.append(
                warning("resize-unfinished", f"{cause}, so no limit is lowered", fix, pod.uid)
            )
            return started
        self.findings.append(
            warning("resize-abandoned", f"{cause}, so it gets this manifest's limits", fix, pod.uid)
        )
        return None

    async def _raise(self, pod: Pod, unit: Unit, started: int | None = None) -> None:
        """The first half of a resize."""
        interim = self._cache.with_larger_requests(unit.name, pod)
        goal = Goal(self._tree.pod_slice(interim), raise_only=True, resize_started=started)
        step = await self._writer.compare(goal, unit)
        # If the second half would be refused, refuse now, before any container changes.
        if not self._writer.force and (refusals := limits_below_use(goal.wanted.limits, step.observed)):
            raise RefusedError(*refusals.values())
        await self._apply(goal, step)

    async def _resize_containers(self, pod: Pod, unit: Unit) -> None:
        """If a container fails, the pod stays raised, since the containers before it may have grown."""
        writer = self._writer
        steps = await self._containers.compare(
            pod, self._cache.slices[unit.name], self._units, force=writer.force
        )
        if refusals := await self._containers.refusals(steps):
            raise RefusedError(*refusals)
        if any(step.changes for _, step in steps) and not writer.dry_run:
            await self._raise(pod, unit)
            self._units[unit.name] = await writer.host.manager.unit(unit.name)
        await self._containers.resize(writer, steps)

    async def _apply(self, goal: Goal, step: Step) -> None:
        """Change a pod's slice, and roll it back if that fails."""
        writer, name = self._writer, goal.wanted.unit
        earlier = writer.take_changes(name)
        try:
            if not errors_in(step.findings):
                step = await writer.apply_step(goal, step)
            if refusals := errors_in(step.findings):
                raise RefusedError(*refusals)
        except (ApplyError, RefusedError) as failure:
            rolled_back = [] if writer.dry_run else await roll_back(writer, name, {})
            raise type(failure)(*failure.findings, *rolled_back) from failure
        finally:
            # The first half of a resize is kept out of the rollback, and goes back into the report here.
            writer.record([*earlier, *writer.take_changes(name)])
        assert goal.wanted.pod
        self._cache.put(slice_of(goal.wanted.pod, name, goal.resize_started))

    async def _remove(self, pod: PodSlice, *, with_units: bool) -> None:
        try:
            left = await self._writer.stop(
                self._units[pod.unit], with_units=with_units, before_stop=self._save_exits
            )
        except ApplyError as failure:
            self._fail(pod, failure)
            return
        if left:
            self._fail(pod, RefusedError(left))
        else:
            self._cache.forget(pod.unit)

    async def _update_tiers(self, totals: PodRequestTotals | None, *, create: bool) -> None:
        """Bring the enclosing slices to the plan. Missing slices are made only with `create`."""
        for wanted in self._cache.enclosing(totals or PodRequestTotals()):
            unit = self._units.get(wanted.unit) or Unit(wanted.unit)
            if (unit.active or create) and not self._cache.is_current(unit, wanted):
                await self._update_tier(wanted, unit, knows_totals=totals is not None)

    async def _update_tier(self, wanted: Slice, unit: Unit, *, knows_totals: bool) -> None:
        writer = self._writer
        keep = (
            set() if self._desired.mode is ApplyMode.ALL_LIMITS else LIMITS.keys() - wanted.derived_from_pods
        )
        goal = Goal(wanted, keep if knows_totals or not unit.active else keep | wanted.derived_from_pods)
        self._cache.written.pop(unit.name, None)
        try:
            step = await writer.compare(goal, unit)
            if errors_in(step.findings) and not unit.active:
                raise RefusedError(*step.findings)
            step = await writer.apply_step(goal, step)
        except (ApplyError, RefusedError) as failure:
            await writer.forget_refused_changes(unit.name)
            if not unit.active:
                raise
            self.findings += failure.findings  # As in the kubelet, the pods' changes still go ahead.
            return
        self.findings += step.findings
        if not unit.active and not writer.dry_run:
            self._units.update(await writer.host.manager.units([unit.name]))
        if knows_totals and not step.findings:
            self._cache.written[unit.name] = wanted, not is_adopted(wanted, step.observed)

    def _fail(self, pod: Pod | PodSlice, failure: KubesliceError) -> None:
        title = pod_title(pod.uid, pod.namespace, pod.name)
        self.failures[pod.uid] = type(failure)(
            *(
                Finding(finding.code, finding.severity, f"{title}: {finding.message}", finding.fix, pod.uid)
                for finding in failure.findings
            )
        )
