"""The limits of a container's scope or service: at its start, and in a resize."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from kubeslice.errors import ApplyError
from kubeslice.findings import Finding, error, errors_in
from kubeslice.host.host import Host
from kubeslice.host.observe import observe
from kubeslice.kernel import direct_writes
from kubeslice.kernel.usage import is_frozen, read_processes
from kubeslice.model.containers import (
    ContainerResources,
    ContainerScope,
    WeightFormula,
    container_resources,
    scope_limits,
    scope_of,
)
from kubeslice.model.descriptions import container_units, is_container_in
from kubeslice.model.diff import Step, is_lowering, step_to
from kubeslice.model.limits import ACCOUNTING, LIMITS, Value
from kubeslice.model.observed import Unit
from kubeslice.model.oom import PlacedProcesses
from kubeslice.model.pods import Container, Pod, PodSlice
from kubeslice.model.report import ACTIVE_STATE, Change
from kubeslice.model.tree import SliceTree
from kubeslice.slices.writer import Writer, cgroupfs_fault


class WantedContainer(NamedTuple):
    """One container's unit, with the values that it is to have."""

    pod: Pod
    container: Container
    pod_slice: PodSlice
    scope: ContainerScope
    values: ContainerResources
    limits: Mapping[str, Value]

    def properties(self, *, has_oom_policy: bool) -> dict[str, Value]:
        """The properties for a new unit. Unset limits are left out, but not TasksMax, which has a default."""
        asked = {
            name: value for name, value in self.limits.items() if value is not None or name == "TasksMax"
        }
        policy = {"OOMPolicy": "kill" if self.values.oom_group else "continue"} if has_oom_policy else {}
        return {**dict.fromkeys(ACCOUNTING, True), **asked, **policy, "Slice": self.pod_slice.unit}


class ContainerStep(NamedTuple):
    wanted: WantedContainer
    step: Step


class ContainerLimits:
    def __init__(self, host: Host, tree: SliceTree, placed: PlacedProcesses) -> None:
        self._host = host
        self._tree = tree
        self._placed = placed

    def wanted(self, pod: Pod, container: Container, pod_slice: PodSlice, unit: str) -> WantedContainer:
        # kubeslice pins no CPUs, so each container keeps its quota under the static CPU policy.
        values = resources_of(self._host, self._tree, pod, container, pinned=False)
        cgroups, known = self._host.cgroups, self._host.abilities.properties
        limits = {name: value for name, value in scope_limits(values).items() if name in known}
        # Like the kubelet, this leaves swap alone on a kernel that does not account for it.
        has_memory = "memory" in cgroups.controllers
        if has_memory and not cgroups.read_limits(pod_slice.cgroup_parent, ["MemorySwapMax"]):
            limits.pop("MemorySwapMax", None)
        return WantedContainer(
            pod, container, pod_slice, scope_of(pod_slice, container.name, unit), values, limits
        )

    def finish_start(self, wanted: WantedContainer, pids: Iterable[int], *, is_new: bool) -> None:
        """Write what systemd has no property for, and read the limits back."""
        scope = wanted.scope
        with Writer(self._host) as writer, self._unless_ended(scope):
            if is_new:
                writer.record([Change(scope.unit, ACTIVE_STATE, "inactive", "active")])
            self._placed.describe(scope.path, wanted.pod, wanted.container)
            self._set_oom_group(wanted)
            for pid in pids:
                self._placed.add(pid, scope.path, wanted.pod, wanted.container)
                with (
                    _cgroupfs_errors(scope.unit, "apply the pod's huge page limits"),
                    contextlib.suppress(ProcessLookupError),
                ):
                    direct_writes.join_v1_hugetlb(self._host.cgroups, wanted.pod_slice.cgroup_parent, pid)
            if fault := writer.read_back(scope.unit, scope.path, wanted.limits):
                raise ApplyError(fault)

    async def compare(
        self, pod: Pod, pod_slice: PodSlice, units: Mapping[str, Unit], *, force: bool
    ) -> list[ContainerStep]:
        """The step for each of the pod's containers that runs in one of these `units`."""
        steps = []
        for container in pod.containers:
            for unit in filter(None, map(units.get, container_units(pod.uid, container.name))):
                if (
                    unit.active
                    and unit.sub_state != "exited"
                    and is_container_in(unit.description, pod_slice.unit)
                ):
                    wanted = self.wanted(pod, container, pod_slice, unit.name)
                    with self._unless_ended(wanted.scope):
                        observed = await observe(self._host, unit, path=wanted.scope.path)
                        step = step_to(wanted.limits, observed, self._host.abilities, force=force)
                        steps.append(ContainerStep(wanted, step))
        return steps

    async def refusals(self, steps: Iterable[ContainerStep]) -> list[Finding]:
        refusals: list[Finding] = []
        for wanted, step in steps:
            refusals += errors_in(step.findings)
            is_stuck = step.changes and is_frozen(self._host.cgroups, wanted.scope.path)
            if is_stuck and await self._host.manager.leaves_frozen_units_alone():
                cause = (
                    f"container {wanted.scope.name} is frozen, and this systemd cannot resize a frozen unit"
                )
                refusals.append(error("container-frozen", cause, "thaw it first", wanted.scope.unit))
        return refusals

    async def resize(self, writer: Writer, steps: list[ContainerStep]) -> None:
        """Change memory and then CPU, as the kubelet does. For each, containers shrink before others grow."""
        for controller in ("memory", "cpu", "pids"):
            parts = [(wanted.scope, _changes_of(controller, step)) for wanted, step in steps]
            for scope, changes in sorted(parts, key=lambda part: not any(map(is_lowering, part[1]))):
                if changes:
                    with self._unless_ended(scope):
                        await writer.update_scope(scope, changes)
        for wanted, _ in steps if not writer.dry_run else ():
            self._placed.describe(wanted.scope.path, wanted.pod, wanted.container)
            with self._unless_ended(wanted.scope):
                self._set_oom_group(wanted)

    def _set_oom_group(self, wanted: WantedContainer) -> None:
        """Before systemd 253 a scope has no OOMPolicy, and each change of its limits clears this file."""
        if wanted.values.oom_group and "memory" in self._host.cgroups.controllers:
            with _cgroupfs_errors(wanted.scope.unit, "set its memory.oom.group"):
                direct_writes.set_oom_group(self._host.cgroups, wanted.scope.path)

    @contextlib.contextmanager
    def _unless_ended(self, scope: ContainerScope) -> Iterator[None]:
        """A container may end at any moment. Then a failure to set its limits no longer matters."""
        try:
            yield
        except ApplyError:
            if read_processes(self._host.cgroups, scope.path):
                raise


def resources_of(
    host: Host,
    tree: SliceTree,
    pod: Pod,
    container: Container,
    formula: WeightFormula = "quadratic",
    *,
    pinned: bool,
) -> ContainerResources:
    swap_bytes = host.machine.meminfo("SwapTotal") if tree.settings.limited_swap else 0
    return container_resources(tree, pod, container, swap_bytes or 0, formula, pinned=pinned)


def _changes_of(controller: str, step: Step) -> list[Change]:
    return [change for change in step.changes if LIMITS[change.property].controller == controller]


@contextlib.contextmanager
def _cgroupfs_errors(unit: str, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise ApplyError(cgroupfs_fault(unit, what, failure)) from failure
