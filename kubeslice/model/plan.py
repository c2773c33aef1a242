"""A config on a machine: the slices that it asks for, what is left to allocate, and what does not fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from kubeslice.findings import Finding
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import require_pod_tree, require_sound, review_pods
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.pods import Pod
from kubeslice.model.tree import Demand, Layout, Slice, hard_eviction_memory


@attrs.frozen(kw_only=True)
class Allocatable:
    """What the scheduler may hand out."""

    cpu_millis: int
    memory_bytes: int
    pids: int
    pods: int
    hugepages: Mapping[int, int]


@attrs.frozen(kw_only=True)
class Plan:
    slices: tuple[Slice, ...]
    """Parents come first."""
    capacity: Capacity
    allocatable: Allocatable
    cgroup_version: CgroupVersion
    findings: tuple[Finding, ...]


def make_plan(layout: Layout, pods: Sequence[Pod] = (), pod_findings: Iterable[Finding] = ()) -> Plan:
    findings = require_sound(layout)
    if pods:
        require_pod_tree(layout)
    return Plan(
        slices=(*layout.node_slices(Demand.of(pods)), *map(layout.pod_slice, pods)),
        capacity=layout.capacity,
        allocatable=allocatable(layout),
        cgroup_version=layout.version,
        findings=(*findings, *pod_findings, *review_pods(layout, pods)),
    )


def allocatable(layout: Layout) -> Allocatable:
    capacity, settings = layout.capacity, layout.policy.settings
    memory = layout.left_for_pods("memory") - hard_eviction_memory(layout)
    pods = settings.max_pods or 110
    if settings.pods_per_core > 0:
        pods = min(pods, settings.pods_per_core * capacity.amount("cpu").value)
    return Allocatable(
        cpu_millis=layout.left_for_pods("cpu").millis,
        memory_bytes=max(0, memory.value - sum(capacity.hugepages.values())),
        pids=layout.left_for_pods("pid").value,
        pods=pods,
        hugepages={size: amount for size, amount in capacity.hugepages.items() if amount},
    )
