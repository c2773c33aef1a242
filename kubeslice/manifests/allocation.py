"""What a pod's status says about a resize.

A resize changes the spec at once, but cgroups follow what the kubelet has allocated. Until the kubelet
grants the resize, only the status holds the allocated amounts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kubeslice.manifests.fields import Fields
from kubeslice.model.pod_resources import COMPUTE, Amounts


def is_resize_pending(status: Mapping[str, Any]) -> bool:
    # Before Kubernetes 1.33, `status.resize` held what the condition holds now.
    return status.get("resize") in ("Deferred", "Infeasible") or any(
        condition.get("type") == "PodResizePending" and condition.get("status") in ("True", True)
        for condition in mappings_in(status.get("conditions"))
    )


def container_status(status: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    listed = (status.get("initContainerStatuses"), status.get("containerStatuses"))
    return next((entry for part in listed for entry in mappings_in(part) if entry.get("name") == name), {})


def allocated(
    fields: Fields, status: Mapping[str, Any], path: str, requests: Amounts, limits: Amounts
) -> tuple[Amounts, Amounts]:
    """The spec's requests and limits, with the CPU and memory of a container's or the pod's `status`."""
    if status.get("resources") is not None:
        actual_requests, actual_limits = fields.resources(status["resources"], f"{path}.resources")
        requests, limits = _with_compute(requests, actual_requests), _with_compute(limits, actual_limits)
    if status.get("allocatedResources") is not None:
        granted = fields.amounts(status["allocatedResources"], f"{path}.allocatedResources", is_request=True)
        requests = _with_compute(requests, granted)
    return requests, limits


def mappings_in(listed: object) -> Iterator[Mapping[str, Any]]:
    return (
        item for item in (listed if isinstance(listed, (list, tuple)) else ()) if isinstance(item, Mapping)
    )


def _with_compute(written: Amounts, granted: Amounts) -> Amounts:
    """Only CPU and memory can be resized, so the other resources stay as they are written."""
    return {
        **{name: amount for name, amount in written.items() if name not in COMPUTE},
        **{name: amount for name, amount in granted.items() if name in COMPUTE},
    }
