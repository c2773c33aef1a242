"""A pod, reduced to what its slice and its tier depend on."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.model.names import QosClass, SliceName


@attrs.frozen(kw_only=True)
class Pod:
    """Requests and limits are effective ones: defaulted, summed over containers, with overhead."""

    uid: str
    namespace: str
    name: str
    qos_class: QosClass
    cpu_request_millis: int = 0
    memory_request_bytes: int = 0
    cpu_limit_millis: int | None = None
    """None unless declared by every container, or for the pod as a whole. Likewise for memory."""
    memory_limit_bytes: int | None = None
    hugepages: Mapping[int, int] = attrs.field(factory=dict)
    """Requested bytes for each page size."""
    has_pod_level_resources: bool = False
    has_whole_cpu_container: bool = False
    """Whether the static CPU policy would give some container exclusive CPUs."""
    priority: int = 0
    critical: bool = False
    """A static, mirror or system-critical pod, which the kubelet never evicts."""
    eviction_request_bytes: int = 0
    """The memory request that is used to rank pods for eviction."""


@attrs.frozen(kw_only=True)
class PodSlice:
    """A pod's slice, as systemd knows it."""

    uid: str
    qos_class: QosClass
    unit: str
    namespace: str | None = None
    """The namespace, name and requests are None on a slice whose Description kubeslice did not write."""
    name: str | None = None
    cpu_request_millis: int | None = None
    memory_request_bytes: int | None = None

    @property
    def cgroup_parent(self) -> str:
        """What the kubelet hands to a CRI runtime for this pod. runc, `ctr` and Docker take `unit`."""
        return SliceName.of_unit(self.unit).path


def slice_of(pod: Pod, unit: str) -> PodSlice:
    return PodSlice(
        uid=pod.uid,
        qos_class=pod.qos_class,
        unit=unit,
        namespace=pod.namespace,
        name=pod.name,
        cpu_request_millis=pod.cpu_request_millis,
        memory_request_bytes=pod.memory_request_bytes,
    )
