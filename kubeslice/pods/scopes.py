"""Make and resize the containers' scopes. The caller holds the write lock."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import attrs

from kubeslice.errors import ApplyError, KubesliceError, RefusedError, UnitExistsError
from kubeslice.findings import Finding, error, errors_in, info
from kubeslice.host.host import Host
from kubeslice.host.observe import observe
from kubeslice.kernel import direct_writes
from kubeslice.model.containers import (
    ContainerResources,
    ContainerScope,
    WeightFormula,
    container_resources,
    scope_limits,
)
from kubeslice.model.descriptions import describe_container
from kubeslice.model.diff import Step, is_lowering, step_to
from kubeslice.model.limits import ACCOUNTING, LIMITS, Value
from kubeslice.model.names import scope_unit
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Container, Pod, PodSlice
from kubeslice.model.report import ACTIVE_STATE, Change
from kubeslice.model.tree import SliceTree
from kubeslice.slices.writer import Writer, cgroupfs_fault
from kubeslice.tasks import for_each

_RETRY_PAUSES = (0, 0.01, 0.05, 0.2, 0.5, 1, 2)


@attrs.define(eq=False)
class Placement:
    """A process that is to go into a container's scope."""

    pod: Pod
    container: Container
    pid: int
    outcome: ContainerScope | KubesliceError | None = None


class ScopeStep(NamedTuple):
    scope: ContainerScope
    values: ContainerResources
    step: Step


class Scopes:
    def __init__(self, host: Host, tree: SliceTree) -> None:
        self._host = host
        self._tree = tree
        self._has_oom_policy: bool | None = None

    async def place(
        self, writer: Writer, placements: Iterable[Placement], pod_slice: PodSlice
    ) -> list[Finding]:
        """Give an outcome to each of one pod's placements that has none yet. Returns notes."""
        by_container: dict[str, list[Placement]] = {}
        for placement in placements:
            if placement.outcome is None:
                by_container.setdefault(placement.container.name, []).append(placement)
        notes: list[Finding] = []

        async def place_in_turn(of_one_container: list[Placement]) -> None:
            for placement in of_one_container:
                try:
                    placement.outcome = await self._place(writer, placement, pod_slice, notes)
                except (ApplyError, RefusedError) as failure:
                    placement.outcome = failure

        if self._has_oom_policy is None:
            self._has_oom_policy = await self._host.manager.scopes_have_oom_policy()
        await for_each(list(by_container.values()), place_in_turn)
        return notes

    async def compare(
        self, pod: Pod, pod_slice: PodSlice, units: Mapping[str, Unit], *, force: bool
    ) -> list[ScopeStep]:
        """The step for each of the pod's containers that has a scope among `units`."""
        steps = []
        for container in pod.containers:
            unit = units.get(scope_unit(pod.uid, container.name))
            if unit and unit.active and unit.description == describe_container(pod_slice.unit):
                scope, values = (
                    scope_of(pod_slice, container.name),
                    resources_of(self._host, self._tree, pod, container),
                )
                with self._unless_gone(scope):
                    observed = await observe(self._host, unit, path=scope.path)
                    step = step_to(
                        self._limits(values, pod_slice), observed, self._host.abilities, force=force
                    )
                    steps.append(ScopeStep(scope, values, step))
        return steps

    async def resize(self, writer: Writer, steps: list[ScopeStep]) -> None:
        """Change memory and then CPU, as the kubelet does. For each, containers shrink before others grow."""
        for controller in ("memory", "cpu", "pids"):
            parts = [(scope, _changes_of(controller, step)) for scope, _, step in steps]
            for scope, changes in sorted(parts, key=lambda part: not any(map(is_lowering, part[1]))):
                if changes:
                    with self._unless_gone(scope):
                        await writer.update_scope(scope, changes)
        for scope, values, _ in steps if not writer.dry_run else ():
            with self._unless_gone(scope):
                self._set_oom_group(scope, values)

    async def _place(
        self, writer: Writer, placement: Placement, pod_slice: PodSlice, notes: list[Finding]
    ) -> ContainerScope:
        pid, values = placement.pid, resources_of(self._host, self._tree, placement.pod, placement.container)
        scope, limits = scope_of(pod_slice, placement.container.name), self._limits(values, pod_slice)
        with self._oom_score(pid, values.oom_score_adj, notes):
            # Of the limits, only TasksMax is set in a new scope by default.
            asked = {name: value for name, value in limits.items() if value is not None or name == "TasksMax"}
            properties: dict[str, Value] = {**dict.fromkeys(ACCOUNTING, True), **asked}
            if self._has_oom_policy:
                properties["OOMPolicy"] = "kill" if values.oom_group else "continue"
            if await self._create_or_join(scope, pod_slice, pid, properties):
                writer.record([Change(scope.unit, ACTIVE_STATE, "inactive", "active")])
        with self._unless_gone(scope):
            self._set_oom_group(scope, values)
            with _writing(scope.unit, "apply the pod's huge page limits"):
                direct_writes.join_v1_hugetlb(self._host.cgroups, pod_slice.cgroup_parent, pid)
            if fault := writer.read_back(scope.unit, scope.path, limits):
                raise ApplyError(fault)
        return scope

    async def _create_or_join(
        self, scope: ContainerScope, pod_slice: PodSlice, pid: int, properties: Mapping[str, Value]
    ) -> bool:
        """Returns whether the scope is new."""
        manager, description = self._host.manager, describe_container(pod_slice.unit)
        for pause in _RETRY_PAUSES:
            if pause:
                await asyncio.sleep(pause)
            with contextlib.suppress(UnitExistsError):
                await manager.create_scope(
                    scope.unit, pod_slice.unit, pid, {**properties, "Description": description}
                )
                return True
            unit, pids = await manager.unit(scope.unit), await manager.processes(scope.unit)
            if unit.active and unit.description != description:
                break
            with contextlib.suppress(ApplyError):  # The scope may end at any moment.
                if unit.active and pids:
                    await manager.attach(scope.unit, pid)
                    return False
                # systemd has yet to remove the scope of the container's last run.
                await manager.stop(scope.unit)
        cause = f"process {pid} cannot be placed, because another {scope.unit} is in the way"
        fix = f"see `{self._host.target.systemctl('status', scope.unit)}`"
        raise RefusedError(error("scope-in-the-way", cause, fix, scope.pod_uid))

    def _limits(self, values: ContainerResources, pod_slice: PodSlice) -> dict[str, Value]:
        """Like the kubelet, this leaves swap alone on a kernel that does not account for it."""
        cgroups, known = self._host.cgroups, self._host.abilities.properties
        limits: dict[str, Value] = {
            name: value for name, value in scope_limits(values).items() if name in known
        }
        if "memory" in cgroups.controllers and not cgroups.read_limits(
            pod_slice.cgroup_parent, ["MemorySwapMax"]
        ):
            limits.pop("MemorySwapMax", None)
        return limits

    def _set_oom_group(self, scope: ContainerScope, values: ContainerResources) -> None:
        """Before systemd 253 a scope has no OOMPolicy, and each change of its limits clears this file."""
        if values.oom_group and "memory" in self._host.cgroups.controllers:
            with _writing(scope.unit, "set its memory.oom.group"):
                direct_writes.set_oom_group(self._host.cgroups, scope.path)

    @contextlib.contextmanager
    def _oom_score(self, pid: int, score: int, notes: list[Finding]) -> Iterator[None]:
        """Set the score, and put the old one back if the block fails."""
        try:
            earlier = direct_writes.exchange_oom_score(pid, score)
        except OSError as failure:
            cause = f"the OOM score of process {pid} cannot be set to {score}: {failure.strerror}"
            if self._host.is_system or not isinstance(failure, PermissionError):
                fix = "give a process that is running, and run as root with CAP_SYS_RESOURCE"
                raise RefusedError(error("not-enforced", cause, fix)) from failure
            notes.append(info("not-enforced", cause))
            earlier = None
        try:
            yield
        except BaseException:
            if earlier is not None:
                with contextlib.suppress(OSError):
                    direct_writes.exchange_oom_score(pid, earlier)
            raise

    @contextlib.contextmanager
    def _unless_gone(self, scope: ContainerScope) -> Iterator[None]:
        """A container may end at any moment. Then a failure to set its limits no longer matters."""
        try:
            yield
        except ApplyError:
            if self._host.cgroups.inode(scope.path) is not None:
                raise


def scope_of(pod_slice: PodSlice, name: str) -> ContainerScope:
    unit = scope_unit(pod_slice.uid, name)
    return ContainerScope(
        pod_uid=pod_slice.uid, name=name, unit=unit, path=f"{pod_slice.cgroup_parent}/{unit}"
    )


def resources_of(
    host: Host, tree: SliceTree, pod: Pod, container: Container, formula: WeightFormula = "quadratic"
) -> ContainerResources:
    swap_bytes = host.machine.meminfo("SwapTotal") if tree.settings.limited_swap else 0
    return container_resources(tree, pod, container, swap_bytes or 0, formula)


def refusals_in(steps: Iterable[ScopeStep]) -> tuple[Finding, ...]:
    return errors_in(finding for _, _, step in steps for finding in step.findings)


def _changes_of(controller: str, step: Step) -> list[Change]:
    return [change for change in step.changes if LIMITS[change.property].controller == controller]


@contextlib.contextmanager
def _writing(unit: str, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise ApplyError(cgroupfs_fault(unit, what, failure)) from failure
