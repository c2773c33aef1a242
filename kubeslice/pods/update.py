"""One batch of pod changes. It raises the tiers' limits, changes the pods, and then lowers the tiers'."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from kubeslice.errors import ApplyError, KubesliceError, RefusedError
from kubeslice.findings import Finding, error, errors_in, info
from kubeslice.inputs.desired import Scope
from kubeslice.model.diff import is_adopted, limits_below_use
from kubeslice.model.limits import LIMITS
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod, PodSlice, slice_of
from kubeslice.model.quantity import show_bytes
from kubeslice.model.tree import PodRequestTotals, Slice, SliceTree
from kubeslice.pods.cache import PodCache
from kubeslice.slices.compare import Goal
from kubeslice.slices.rollback import roll_back
from kubeslice.slices.writer import Writer
from kubeslice.tasks import for_each


def enclosing_slices(tree: SliceTree, totals: PodRequestTotals) -> list[Slice]:
    """The slices that pods lie in: cgroupRoot, kubepods and the tiers, parents first."""
    kubepods = tree.settings.kubepods
    return [
        wanted for wanted in tree.node_slices(totals) if wanted.in_pod_tree or wanted.name.contains(kubepods)
    ]


class PodUpdate:
    """`units` holds the enclosing slices, and every slice that these pods have."""

    def __init__(
        self, writer: Writer, tree: SliceTree, cache: PodCache, units: Mapping[str, Unit], *, scope: Scope
    ) -> None:
        self._scope = scope
        self._unenforceable: dict[object, list[Finding]] = {}
        self._writer = writer
        self._tree = tree
        self._cache = cache
        self._units = dict(units)
        self.failures: dict[str, KubesliceError] = {}
        """The error of each pod that failed, by UID. Only errors about the whole node are raised."""
        self.findings: list[Finding] = []

    async def run(
        self, pods: Sequence[Pod], leaving: Sequence[PodSlice], *, stopping: Collection[str]
    ) -> None:
        """`stopping` has the UIDs of leaving pods whose processes the caller has ended."""
        cache = self._cache
        by_unit = {cache.unit_of(pod): pod for pod in pods}
        cache.orphans.difference_update(by_unit)
        stale = {
            unit: pod
            for unit, pod in by_unit.items()
            if not cache.is_current(self._units.get(unit), pod) and self._admit(pod)
        }
        await self._update_tiers(cache.totals(stale), create=bool(stale))
        await for_each(list(stale.items()), self._ensure)
        await for_each(leaving, lambda pod: self._remove(pod, with_units=pod.uid in stopping))
        totals = cache.totals()
        await self._update_tiers(totals, create=False)
        if totals is None:
            cause = "the tiers are left as they are, because the requests of some pod's slice are unknown"
            self.findings.append(info("tiers-unknown", cause, "call sync_pods with every pod"))

    def _admit(self, pod: Pod) -> bool:
        if refusals := list(self._refusals(pod)):
            self._fail(pod, RefusedError(*refusals))
        return not refusals

    def _refusals(self, pod: Pod) -> Iterator[Finding]:
        host = self._writer.host
        for unit in self._cache.units_for(pod.uid):
            present = self._cache.slices.get(unit)
            if present and present.qos_class != pod.qos_class and self._units[unit].active:
                cause = f"it is {present.qos_class}, and a resize cannot make it {pod.qos_class}"
                yield error("qos-class-changed", cause, "keep its class, or remove the pod and make it anew")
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

    async def _ensure(self, entry: tuple[str, Pod]) -> None:
        name, pod = entry
        writer, cache = self._writer, self._cache
        raise_only = pod.uid in cache.raising
        interim = cache.with_larger_requests(name, pod) if raise_only else pod
        goal = Goal(self._tree.pod_slice(interim), raise_only=raise_only)
        cache.written.pop(name, None)
        try:
            step = await writer.compare(goal, self._units.get(name) or Unit(name))
            # If the second half of a resize would be refused, refuse now, before any container changes.
            refusals = errors_in(step.findings)
            if raise_only:
                refusals += tuple(limits_below_use(goal.wanted.limits, step.observed).values())
            if not refusals:
                refusals = errors_in((await writer.apply_step(goal, step)).findings)
            if refusals:
                raise RefusedError(*refusals)
        except (ApplyError, RefusedError) as failure:
            rollback_findings = [] if writer.dry_run else await roll_back(writer, name, {})
            self._fail(pod, type(failure)(*failure.findings, *rollback_findings))
            return
        cache.slices[name] = slice_of(interim, name)
        cache.stopped.discard(name)
        if not raise_only:
            cache.written[name] = pod, True

    async def _remove(self, pod: PodSlice, *, with_units: bool) -> None:
        try:
            left = await self._writer.stop(self._units[pod.unit], with_units=with_units)
        except ApplyError as failure:
            self._fail(pod, failure)
            return
        if left:
            self._fail(pod, RefusedError(left))
        else:
            self._cache.forget(pod.unit)

    async def _update_tiers(self, totals: PodRequestTotals | None, *, create: bool) -> None:
        """Bring the enclosing slices to the plan. Those that are missing are made only with `create`."""
        for wanted in enclosing_slices(self._tree, totals or PodRequestTotals()):
            unit = self._units.get(wanted.unit) or Unit(wanted.unit)
            if (unit.active or create) and not self._cache.is_current(unit, wanted):
                await self._update_tier(wanted, unit, knows_totals=totals is not None)

    async def _update_tier(self, wanted: Slice, unit: Unit, *, knows_totals: bool) -> None:
        writer = self._writer
        keep = set() if self._scope is Scope.ALL_LIMITS else LIMITS.keys() - wanted.derived_from_pods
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
        title = f"pod {pod.namespace}/{pod.name}" if pod.name else f"pod {pod.uid}"
        self.failures[pod.uid] = type(failure)(
            *(
                Finding(finding.code, finding.severity, f"{title}: {finding.message}", finding.fix, pod.uid)
                for finding in failure.findings
            )
        )
