"""The kubelet's admission: does a pod fit beside the others? Only requests count, not limits or use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from kubeslice.findings import Finding, error
from kubeslice.model.capacity import HUGEPAGES_PREFIX
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import Allocatable
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.quantity import Quantity

Requests = Mapping[str, int]
"""Amounts by resource name. CPU is in thousandths, and `pods` counts pods."""

_UNDESCRIBED = "undescribed"
_MEMORY_PRESSURE = "MemoryPressure"


def requests_of(pod: Pod | PodSlice) -> Requests:
    if pod.cpu_request_millis is None or pod.memory_request_bytes is None:
        return {"pods": 1, _UNDESCRIBED: 1}
    return _by_resource(
        1, pod.cpu_request_millis, pod.memory_request_bytes, pod.storage_request_bytes, pod.hugepages
    )


def find_obstacles(
    pod: Pod,
    present: PodSlice | None,
    allocatable: Allocatable,
    admitted: Requests,
    conditions: Collection[str],
) -> Iterator[Finding]:
    """Why the pod does not fit. The first finding's code is the reason that the kubelet would give.

    `present` is the pod's slice, if `admitted` already counts it. Such a pod is being resized, so only
    the requests that grow are tested, and pressure does not refuse it.
    """
    if not present and _is_refused_under(pod, conditions):
        cause = f"the node has the condition {' and '.join(sorted(conditions))}"
        yield _refusal(pod, "Evicted", cause, "wait until the pressure has eased")
    held = requests_of(present) if present else {}
    growing = {name: amount for name, amount in requests_of(pod).items() if amount > held.get(name, 0)}
    storage = allocatable.ephemeral_storage_bytes
    if storage is None:
        growing.pop(STORAGE, None)
    room = _by_resource(
        allocatable.pods,
        allocatable.cpu_millis,
        allocatable.memory_bytes,
        storage or 0,
        allocatable.hugepages,
    )
    for name, requested in growing.items():
        used, capacity = admitted.get(name, 0) - held.get(name, 0), room.get(name, 0)
        if used + requested > capacity:
            amounts = {"requested": requested, "used": used, "capacity": capacity}
            shown = ", ".join(f"{label} {_show(name, amount)}" for label, amount in amounts.items())
            fix = "raise maxPods" if name == "pods" else "lower the request"
            yield _refusal(
                pod, f"OutOf{name}", f"the node is out of {name}: {shown}", f"{fix}, or remove another pod"
            )
    if growing.keys() - {"pods"} and admitted.get(_UNDESCRIBED, 0) > held.get(_UNDESCRIBED, 0):
        cause = f"{pod.title}: it may not fit, because the requests of some other pod's slice are unknown"
        yield error("requests-unknown", cause, "call sync_pods with every pod", pod.uid)


def _is_refused_under(pod: Pod, conditions: Collection[str]) -> bool:
    if pod.critical or not conditions:
        return False
    return set(conditions) != {_MEMORY_PRESSURE} or not pod.tolerates_memory_pressure


def _by_resource(pods: int, cpu: int, memory: int, storage: int, hugepages: Mapping[int, int]) -> Requests:
    """The resources are in the order in which the kubelet tests them."""
    pages = {f"{HUGEPAGES_PREFIX}{Quantity.of(size)}": amount for size, amount in sorted(hugepages.items())}
    return {"pods": pods, "cpu": cpu, "memory": memory, STORAGE: storage, **pages}


def _show(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m"
    return str(amount if resource == "pods" else Quantity.of(amount))


def _refusal(pod: Pod, reason: str, cause: str, fix: str) -> Finding:
    return error(reason, f"{pod.title}: {reason}: {cause}", fix, pod.uid)
