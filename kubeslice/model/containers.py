"""A container's values: what the kubelet asks of a runtime, and what the runtime then sets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.model import limits, pod_resources
from kubeslice.model.limits import CgroupVersion, Limits
from kubeslice.model.names import hugetlb_size_name
from kubeslice.model.pods import Container, Pod, PodSlice
from kubeslice.model.tree import SliceTree

WeightFormula = Literal["quadratic", "linear"]

_GUARANTEED_OOM_SCORE = -997
_BEST_EFFORT_OOM_SCORE = 1000


@attrs.frozen(kw_only=True)
class ContainerResources:
    """The values of one container's cgroup and processes. None means that there is no such limit."""

    cpu_shares: int
    cpu_weight: int
    cpu_quota_us: int | None
    cpu_period_us: int | None
    memory_limit_bytes: int | None
    memory_high_bytes: int | None
    memory_min_bytes: int | None
    memory_low_bytes: int | None
    swap_limit_bytes: int
    """Swap alone, without memory."""
    hugepages: Mapping[int, int] = attrs.field(hash=False)
    """The limit in bytes for each page size of the node."""
    oom_score_adj: int
    oom_group: bool
    """Whether an OOM kill takes all of the container's processes."""
    has_exclusive_cpus: bool
    cgroup_version: CgroupVersion

    def as_cri(self) -> dict[str, Any]:
        """The fields of CRI's `LinuxContainerResources`, in which 0 means unset."""
        unified = {
            "memory.oom.group": 1 if self.oom_group else None,
            "memory.swap.max": self.swap_limit_bytes if self.cgroup_version == 2 else None,
            "memory.high": self.memory_high_bytes,
            "memory.min": self.memory_min_bytes,
            "memory.low": self.memory_low_bytes,
        }
        return {
            "cpu_shares": self.cpu_shares,
            # containerd takes 0 as "no change", so the kubelet lifts the quota of exclusive CPUs with -1.
            "cpu_quota": self.cpu_quota_us or (-1 if self.has_exclusive_cpus else 0),
            "cpu_period": self.cpu_period_us or 0,
            "memory_limit_in_bytes": self.memory_limit_bytes or 0,
            # This field limits memory and swap together, and the kubelet uses it only on cgroup v1.
            "memory_swap_limit_in_bytes": (self.memory_limit_bytes or 0) if self.cgroup_version == 1 else 0,
            "oom_score_adj": self.oom_score_adj,
            "hugepage_limits": [
                {"page_size": hugetlb_size_name(size), "limit": limit}
                for size, limit in self.hugepages.items()
            ],
            "unified": {file: str(value) for file, value in unified.items() if value is not None},
        }


@attrs.frozen(kw_only=True)
class ContainerScope:
    """The scope or the service in which kubeslice runs one container's processes."""

    pod_uid: str
    name: str
    unit: str
    path: str
    """The unit's cgroup."""
    frozen: bool = False
    run_id: str | None = attrs.field(default=None, eq=False)
    """From `start_container`, the `run_id` that this run's `ContainerExit` will have. Otherwise None."""

    @property
    def is_service(self) -> bool:
        return self.unit.endswith(".service")


@attrs.frozen(kw_only=True)
class ContainerExit:
    """How one run of a container ended. Either `exit_code` or `signal` is None."""

    exit_code: int | None
    signal: int | None
    oom_killed: bool
    run_id: str
    """The run's InvocationID, which is the same for every agent that reads this exit."""


def scope_of(pod_slice: PodSlice, name: str, unit: str) -> ContainerScope:
    return ContainerScope(
        pod_uid=pod_slice.uid, name=name, unit=unit, path=f"{pod_slice.cgroup_parent}/{unit}"
    )


def find_container(pod: Pod, name: object) -> Container:
    matches = [container for container in pod.containers if container.name == name and name]
    if len(matches) == 1:
        return matches[0]
    names = ", ".join(quoted(container.name) for container in pod.containers if container.name)
    cause = f"{pod.title} has {len(matches) or 'no'} containers called {quoted(name)}"
    fix = f"give one of {names}" if names and not matches else "give each container a different name"
    raise InputError(error("no-container", cause, fix, pod.uid))


def container_resources(
    tree: SliceTree,
    pod: Pod,
    container: Container,
    swap_bytes: int,
    formula: WeightFormula,
    *,
    pinned: bool = True,
) -> ContainerResources:
    """`swap_bytes` is the size of the node's swap. `pinned` is True if a runtime pins exclusive CPUs."""
    settings, is_v2 = tree.settings, tree.version == 2
    pod_limits = pod.pod_level.limits if pod.pod_level else {}
    cpu_limit = container.cpu_limit_millis or pod_limits.get("cpu", 0)
    shares = limits.cpu_shares(container.resources.requests.get("cpu", cpu_limit))
    has_exclusive_cpus = pinned and settings.cpu_manager_policy == "static" and pod.has_whole_cpus(container)
    has_exclusive_cpus &= settings.feature_gates.get("DisableCPUQuotaWithExclusiveCPUs", True)
    has_quota = cpu_limit and settings.cpu_cfs_quota and not has_exclusive_cpus
    floor = container.memory_request_bytes if is_v2 and settings.tiered_reservation else 0
    pages = pod_resources.hugepages({**pod_limits, **container.resources.limits})
    cap = container.memory_limit_bytes or pod_resources.memory_bytes(pod_limits) or None
    if cap and is_v2 and tree.charges_hugepages:
        cap += sum(pages.values())  # The pod's slice gets the same allowance.
    return ContainerResources(
        cpu_shares=shares,
        cpu_weight=quadratic_weight(shares) if formula == "quadratic" else limits.cpu_weight(shares),
        has_exclusive_cpus=bool(has_exclusive_cpus and settings.cpu_cfs_quota),
        cpu_quota_us=limits.cpu_quota_usec(cpu_limit, settings.cfs_period_usec) if has_quota else None,
        cpu_period_us=settings.cfs_period_usec if settings.cpu_cfs_quota else None,
        memory_limit_bytes=cap,
        memory_high_bytes=_memory_high(tree, container) if is_v2 else None,
        memory_min_bytes=floor if floor and pod.qos_class == "Guaranteed" else None,
        memory_low_bytes=floor if floor and pod.qos_class != "Guaranteed" else None,
        swap_limit_bytes=_swap_limit(tree, pod, container, swap_bytes) if is_v2 else 0,
        hugepages={size: pages.get(size, 0) for size in sorted({*tree.capacity.hugepages, *pages})},
        oom_score_adj=_oom_score(pod, container, tree.capacity.memory_bytes),
        oom_group=is_v2 and not settings.single_process_oom_kill,
        cgroup_version=tree.version,
    )


def scope_limits(values: ContainerResources) -> Limits:
    """The same values as systemd's properties."""
    quota, period, version = values.cpu_quota_us, values.cpu_period_us, values.cgroup_version
    wanted = {
        limits.CPU_SHARE[version]: values.cpu_weight if version == 2 else values.cpu_shares,
        limits.QUOTA: limits.quota_per_second(quota, period) if quota and period else None,
        limits.PERIOD: period if quota else None,
        limits.MEMORY_CAP[version]: values.memory_limit_bytes,
        "TasksMax": None,  # Only the pod limits tasks. A scope would otherwise get DefaultTasksMax.
    }
    if version == 2:
        wanted.update(
            MemoryHigh=values.memory_high_bytes,
            MemoryMin=values.memory_min_bytes,
            MemoryLow=values.memory_low_bytes,
            MemorySwapMax=values.swap_limit_bytes,
        )
    return wanted


def quadratic_weight(shares: int) -> int:
    """The scale of runc from 1.3.2 and crun from 1.23, on which the default 1024 shares weigh 100."""
    if shares <= 2 or shares >= 262144:
        return limits.cpu_weight(shares)
    exponent = math.log2(shares)
    return math.ceil(math.pow(10, (exponent * exponent + 125 * exponent) / 612 - 7 / 34))


def _memory_high(tree: SliceTree, container: Container) -> int | None:
    request, limit = container.memory_request_bytes, container.memory_limit_bytes or 0
    factor = tree.settings.memory_throttling_factor
    if not (tree.settings.memory_qos and factor) or request == limit:
        return None
    ceiling = limit or tree.left_for_pods("memory").value  # The eviction threshold does not lower it.
    high = int((request + factor * (ceiling - request)) // tree.page_size) * tree.page_size
    return high if high > request else None


def _swap_limit(tree: SliceTree, pod: Pod, container: Container, swap_bytes: int) -> int:
    """A Burstable container's share of the swap equals its request's share of the memory."""
    request, memory = container.memory_request_bytes, tree.capacity.memory_bytes
    may_swap = tree.settings.limited_swap and pod.qos_class == "Burstable" and not pod.critical
    if not may_swap or request == container.memory_limit_bytes or request > memory:
        return 0
    return int(request / memory * swap_bytes)


def _oom_score(pod: Pod, container: Container, memory_bytes: int) -> int:
    """The more of the node a Burstable container requests, the later the OOM killer picks it."""
    if pod.node_critical or pod.qos_class == "Guaranteed":
        return _GUARANTEED_OOM_SCORE
    if pod.qos_class == "BestEffort":
        return _BEST_EFFORT_OOM_SCORE
    request = container.memory_request_bytes
    if container.kind == "sidecar":  # A sidecar must not be killed before all the containers that it serves.
        request = max(request, min(app.memory_request_bytes for app in pod.containers if app.kind == "app"))
    score = 1000 - 1000 * (request + _share_of_pod_request(pod)) // memory_bytes
    return min(max(score, 1000 + _GUARANTEED_OOM_SCORE), _BEST_EFFORT_OOM_SCORE - 1)


def _share_of_pod_request(pod: Pod) -> int:
    """What a pod-level memory request leaves over, divided equally among the containers."""
    if not pod.pod_level:
        return 0
    claimed = pod_resources.aggregate([container.resources for container in pod.containers]).requests
    left = pod_resources.memory_bytes(pod.pod_level.requests) - pod_resources.memory_bytes(claimed)
    return max(0, left) // len(pod.containers)
