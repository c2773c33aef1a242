"""A pod, reduced to what its cgroups depend on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

import attrs

from kubeslice.model.names import QosClass, SliceName
from kubeslice.model.pod_resources import Resources, memory_bytes

ContainerKind = Literal["init", "sidecar", "app"]


@attrs.frozen(kw_only=True, eq=False, repr=False)
class ProcessSettings:
    """What a manifest says about a container's processes.

    No cgroup depends on these settings, so they all compare equal. They may hold secrets, so `repr` is empty.
    """

    env: Mapping[str, str] = attrs.field(factory=dict)
    cwd: str | None = None
    uid: int | None = None
    gid: int | None = None
    groups: tuple[int, ...] = ()
    forbids_root: bool = False
    no_new_privileges: bool = False
    dropped_capabilities: frozenset[str] = frozenset()
    """Names in lower case and without CAP_, or `all`."""
    added_capabilities: frozenset[str] = frozenset()
    faults: tuple[tuple[str, str], ...] = ()
    """The cause and fix of each fault. A fault prevents a start, but the pod still gets its slice."""
    unsupported: tuple[str, ...] = ()
    """The path of each field that asks for isolation which only a container runtime can give."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessSettings)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "ProcessSettings()"


class Container(NamedTuple):
    """One container of a `Pod`, with its own requests and limits. A request defaults to the limit."""

    name: str
    kind: ContainerKind
    resources: Resources
    process: ProcessSettings = ProcessSettings()

    @property
    def cpu_request_millis(self) -> int:
        return self.resources.requests.get("cpu", 0)

    @property
    def memory_request_bytes(self) -> int:
        return memory_bytes(self.resources.requests)

    @property
    def cpu_limit_millis(self) -> int | None:
        return self.resources.limits.get("cpu") or None

    @property
    def memory_limit_bytes(self) -> int | None:
        return memory_bytes(self.resources.limits) or None


@attrs.frozen(kw_only=True)
class Pod:
    """A manifest as read. Its requests and limits are defaulted, summed over containers, with overhead."""

    uid: str
    namespace: str
    name: str
    qos_class: QosClass
    cpu_request_millis: int = 0
    memory_request_bytes: int = 0
    cpu_limit_millis: int | None = None
    """None unless declared by every container, or for the pod as a whole. Likewise for memory."""
    memory_limit_bytes: int | None = None
    hugepages: Mapping[int, int] = attrs.field(factory=dict, hash=False)
    """Requested bytes for each page size."""
    storage_request_bytes: int = 0
    """The request for ephemeral storage."""
    containers: tuple[Container, ...] = attrs.field(default=(), hash=False)
    """The containers, in the order in which they start."""
    finished: bool = False
    """Whether its phase is Succeeded or Failed."""
    pod_level: Resources | None = attrs.field(default=None, hash=False)
    """`spec.resources`, with the API server's defaults."""
    priority: int = 0
    critical: bool = False
    """A static, mirror or system-critical pod, which the kubelet never evicts."""
    node_critical: bool = False
    tolerates_memory_pressure: bool = True
    eviction_request_bytes: int = 0
    """The memory request that is used to rank pods for eviction."""

    @property
    def title(self) -> str:
        return pod_title(self.uid, self.namespace, self.name)

    @property
    def has_pod_level_resources(self) -> bool:
        return self.pod_level is not None

    @property
    def has_whole_cpu_container(self) -> bool:
        return any(map(self.has_whole_cpus, self.containers))

    def has_whole_cpus(self, container: Container) -> bool:
        """Whether the static CPU policy would give this container exclusive CPUs."""
        is_eligible = self.qos_class == "Guaranteed" and not self.pod_level
        return is_eligible and container.resources.requests.get("cpu", 1) % 1000 == 0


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
    hugepages: Mapping[int, int] = attrs.field(factory=dict, hash=False)
    storage_request_bytes: int = 0
    resize_started: int | None = None
    """When the first half of an unfinished resize was made, in seconds of the monotonic clock."""

    @property
    def resizing(self) -> bool:
        return self.resize_started is not None

    @property
    def cgroup_parent(self) -> str:
        """What the kubelet hands to a CRI runtime for this pod. runc, `ctr` and Docker take `unit`."""
        return SliceName.of_unit(self.unit).path


def pod_title(uid: str, namespace: str | None, name: str | None) -> str:
    """The pod's name for use in messages."""
    return f"pod {namespace}/{name}" if name else f"pod {uid or 'without a name'}"


def slice_of(pod: Pod, unit: str, resize_started: int | None = None) -> PodSlice:
    return PodSlice(
        uid=pod.uid,
        qos_class=pod.qos_class,
        unit=unit,
        namespace=pod.namespace,
        name=pod.name,
        cpu_request_millis=pod.cpu_request_millis,
        memory_request_bytes=pod.memory_request_bytes,
        hugepages={size: amount for size, amount in pod.hugepages.items() if amount},
        storage_request_bytes=pod.storage_request_bytes,
        resize_started=resize_started,
    )
