"""A pod, reduced to what its slice and its tier depend on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import quote, unquote

import attrs

from kubeslice.model.names import OWNER_MARK, SliceName

QosClass = Literal["Guaranteed", "Burstable", "BestEffort"]
QOS_CLASSES: tuple[QosClass, ...] = ("Guaranteed", "Burstable", "BestEffort")

_DESCRIPTION = re.compile(
    OWNER_MARK + r"pod ([^/ ]*)/([^/ ]*) cpu=([0-9]{1,20})m memory=([0-9]{1,20})(?: .*)?"
)
_SLICE_STEM = re.compile(r"(.*kubepods)(?:-(burstable|besteffort))?-pod([^-]+)")
_TIERS: Mapping[str | None, QosClass] = {
    None: "Guaranteed",
    "burstable": "Burstable",
    "besteffort": "BestEffort",
}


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
    """The memory request that the order of eviction goes by."""


@attrs.frozen(kw_only=True)
class PodSlice:
    """A pod's slice, as systemd knows it."""

    uid: str
    qos_class: QosClass
    unit: str
    namespace: str | None = None
    """None, like the name and the requests, on a slice that kubeslice has not described."""
    name: str | None = None
    cpu_request_millis: int | None = None
    memory_request_bytes: int | None = None

    @property
    def cgroup_parent(self) -> str:
        """What the kubelet hands to a CRI runtime for this pod. runc, `ctr` and Docker take `unit`."""
        return SliceName.of_unit(self.unit).path


def tier_name(kubepods: SliceName, qos_class: QosClass) -> SliceName:
    """The slice that holds pods of this class: Guaranteed ones lie directly in kubepods."""
    return kubepods if qos_class == "Guaranteed" else kubepods.child(qos_class.lower())


def pod_slice_name(kubepods: SliceName, qos_class: QosClass, uid: str) -> SliceName:
    return tier_name(kubepods, qos_class).child(f"pod{uid}")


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


def describe(pod: Pod) -> str:
    """The unit's Description, which is where a pod's name and requests are stored: weights lose them."""
    return (
        f"{OWNER_MARK}pod {_encode(pod.namespace)}/{_encode(pod.name)} "
        f"cpu={pod.cpu_request_millis}m memory={pod.memory_request_bytes}"
    )


def read_pod_slice(unit: str, description: str = "") -> PodSlice | None:
    """The pod that a unit stands for, or None if it is not named like a pod's slice."""
    named = _SLICE_STEM.fullmatch(unit.removesuffix(".slice"))
    if not named or not unit.endswith(".slice"):
        return None
    uid, qos_class = named[3].replace("_", "-"), _TIERS[named[2]]
    described = _DESCRIPTION.fullmatch(description)
    if not described:
        return PodSlice(uid=uid, qos_class=qos_class, unit=unit)
    return PodSlice(
        uid=uid,
        qos_class=qos_class,
        unit=unit,
        namespace=_decode(described[1]),
        name=_decode(described[2]),
        cpu_request_millis=int(described[3]),
        memory_request_bytes=int(described[4]),
    )


def _encode(text: str) -> str:
    # systemd saves a Description in a unit file, where a line end, "\" or "%" would be syntax.
    return quote(text, safe="", errors="surrogatepass").replace("%", "+")


def _decode(text: str) -> str:
    return unquote(text.replace("+", "%"))
