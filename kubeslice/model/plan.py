"""A config on a machine: the slices that it asks for, what is left to allocate, and what does not fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from kubeslice.findings import Finding
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults, find_pod_faults, require_pod_tree
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pods import Pod
from kubeslice.model.tree import PodRequestTotals, Slice, SliceTree


@attrs.frozen(kw_only=True)
class Allocatable:
    """What the scheduler may hand out."""

    cpu_millis: int
    memory_bytes: int
    pids: int
    pods: int
    hugepages: Mapping[int, int]
    ephemeral_storage_bytes: int | None = None
    """None if the disk is not known, or if localStorageCapacityIsolation is off."""


@attrs.frozen(kw_only=True)
class Plan:
    """The result of `plan`: the wanted slices, and what is left for pods."""

    slices: tuple[Slice, ...]
    """Parents come first."""
    capacity: Capacity
    allocatable: Allocatable
    cgroup_version: CgroupVersion
    findings: tuple[Finding, ...]


def make_plan(tree: SliceTree, pods: Sequence[Pod] = (), pod_findings: Iterable[Finding] = ()) -> Plan:
    if pods:
        require_pod_tree(tree)
    return Plan(
        slices=(*tree.node_slices(PodRequestTotals.of(pods)), *map(tree.pod_slice, pods)),
        capacity=tree.capacity,
        allocatable=allocatable(tree),
        cgroup_version=tree.version,
        findings=(*find_faults(tree), *pod_findings, *find_pod_faults(tree, pods)),
    )


def allocatable(tree: SliceTree) -> Allocatable:
    capacity, settings = tree.capacity, tree.settings
    memory = tree.left_for_pods("memory") - tree.hard_eviction("memory")
    storage = tree.left_for_pods(STORAGE) - tree.hard_eviction(STORAGE)
    return Allocatable(
        cpu_millis=tree.left_for_pods("cpu").millis,
        memory_bytes=max(0, memory.value - sum(capacity.hugepages.values())),
        pids=tree.left_for_pods("pid").value,
        pods=capacity.pod_limit(settings.max_pods, settings.pods_per_core),
        hugepages={size: amount for size, amount in capacity.hugepages.items() if amount},
        ephemeral_storage_bytes=max(0, storage.value) if tree.has_storage else None,
    )
