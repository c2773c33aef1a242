"""A pod's arithmetic: the API server's defaults, the QoS class and the effective amounts.

Amounts are whole thousandths, of a CPU or of a byte, because the API server rounds each one up to that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubeslice.model.capacity import HUGEPAGES_PREFIX, hugepage_size
from kubeslice.model.names import QosClass
from kubeslice.model.quantity import ceil_div

Amounts = dict[str, int]
COMPUTE = ("cpu", "memory")


class Resources(NamedTuple):
    """The requests and limits of a container, or of the pod as a whole."""

    requests: Amounts
    limits: Amounts
    runs_to_completion: bool = False
    """True of an init container that is not a sidecar."""


def container_defaults(requests: Amounts, limits: Amounts, runs_to_completion: bool) -> Resources:
    return Resources({**limits, **requests}, limits, runs_to_completion)


def aggregate(containers: Sequence[Resources]) -> Resources:
    """The most that `containers`, in the order in which they start, need at any one time."""
    if len(containers) == 1:
        return containers[0]
    return Resources(
        _peak([(container.requests, container.runs_to_completion) for container in containers]),
        _peak([(container.limits, container.runs_to_completion) for container in containers]),
    )


def _peak(steps: Sequence[tuple[Amounts, bool]]) -> Amounts:
    running: Amounts = {}
    peak: Amounts = {}
    for amounts, runs_to_completion in steps:
        for resource, amount in amounts.items():
            needed = running.get(resource, 0) + amount
            peak[resource] = max(needed, peak.get(resource, 0))
            if not runs_to_completion:
                running[resource] = needed
    return peak


def pod_defaults(written: Resources, containers: Sequence[Resources]) -> Resources:
    """The pod-level resources, with their missing amounts filled in from the containers."""
    total = aggregate(containers)
    named = {*COMPUTE, *written.requests}
    limits = {
        **{name: amount for name, amount in total.limits.items() if name not in named},
        **written.limits,
    }
    requests = {**limits, **{name: total.requests[name] for name in COMPUTE if name in total.requests}}
    requests.update(written.requests)
    for name, request in requests.items():
        if name not in limits and all(name in container.limits for container in containers):
            limits[name] = max(request, total.limits[name])
    return Resources(requests, limits)


def qos_class(containers: Sequence[Resources], pod_level: Resources | None) -> QosClass:
    """The class that follows from every container, or from the pod-level resources alone."""
    has_resources, guaranteed = False, True
    for requests, limits, _ in [pod_level] if pod_level else containers:
        for resource in COMPUTE:
            request, limit = requests.get(resource), limits.get(resource)
            if request or limit:
                has_resources = True
            if not limit or request != limit:
                guaranteed = False
    if not has_resources:
        return "BestEffort"
    return "Guaranteed" if guaranteed else "Burstable"


def effective(containers: Sequence[Resources], pod_level: Resources | None) -> Resources:
    """The pod's amounts without overhead. A limit counts only if every container or the pod declares it."""
    requests, limits, _ = aggregate(containers)
    if len(containers) > 1:
        limits = {
            name: limits[name]
            for name in limits
            if all(container.limits.get(name) for container in containers)
        }
    if pod_level:
        requests, limits = {**requests, **pod_level.requests}, {**limits, **pod_level.limits}
    return Resources(requests, limits)


def with_overhead(resources: Resources, overhead: Amounts) -> Resources:
    requests, limits, _ = resources
    return Resources(
        {name: requests.get(name, 0) + overhead.get(name, 0) for name in {**requests, **overhead}},
        {name: limit + overhead.get(name, 0) for name, limit in limits.items() if limit},
    )


def memory_bytes(amounts: Amounts) -> int:
    return ceil_div(amounts.get("memory", 0), 1000)


def hugepages(amounts: Amounts) -> dict[int, int]:
    """Bytes for each page size."""
    pages: dict[int, int] = {}
    for name in amounts:
        if name.startswith(HUGEPAGES_PREFIX):
            size = hugepage_size(name)
            pages[size] = pages.get(size, 0) + ceil_div(amounts[name], 1000)
    return pages
