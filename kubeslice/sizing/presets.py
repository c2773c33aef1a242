"""`recommend`: what each preset reserves on a machine, and what that leaves for pods."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings, fields_of
from kubeslice.errors import BadValueError, InputError, located
from kubeslice.findings import Finding
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import on_node
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.model.fit import find_faults
from kubeslice.model.parsed_settings import DEFAULT_MAX_PODS
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.presets import PRESETS, parse_preset
from kubeslice.model.quantity import parse_amount


class Recommendation(NamedTuple):
    preset: str
    key: str
    """`kubeReserved` or `systemReserved`."""
    amounts: Mapping[str, str]
    desired: Desired
    allocatable: Allocatable
    findings: tuple[Finding, ...]


def recommend(
    preset: str,
    capacity: Mapping[str, object] | None = None,
    max_pods: int = DEFAULT_MAX_PODS,
    *,
    disk: str | None = None,
) -> NodeConfig:
    """A config with the reservation that `eks`, `gke`, `aks` or `openshift` would make.

    It is sized for this machine, or for one with `capacity`. `disk` is the size of the boot disk, such as
    `"100Gi"`, by which `gke` reserves storage. Raises `InputError` if the reservation does not fit.
    """
    (recommendation,) = size_presets(parse_preset(preset), capacity, max_pods, disk)
    return NodeConfig(**fields_of(recommendation.desired.written))


def pod_limit_of_node(capacity: Mapping[str, object] | None) -> int:
    """The most pods that this node's `maxPods` and `podsPerCore` allow. Off a node, the kubelet's default."""
    desired = resolve(Inputs(), capacity=capacity)
    if unreadable := desired.unreadable:
        fix = "give the node's limit with --max-pods, or "
        raise InputError(*(attrs.evolve(fault, fix=fix + fault.fix) for fault in unreadable))
    return allocatable(desired.tree).pods


def size_presets(
    only: str | None, capacity: Mapping[str, object] | None, max_pods: int, disk: str | None
) -> list[Recommendation]:
    """Every preset, with its faults as findings. If `only` names one preset, its faults are raised."""
    unreserved = resolve(NodeConfig(max_pods=max_pods), capacity=capacity)
    disk_gib = None if disk is None else _whole_gib(str(disk))
    max_pods = unreserved.settings.max_pods
    recommendations = []
    for name in [only] if only else PRESETS:
        preset = PRESETS[name]
        amounts = preset.amounts(unreserved.capacity, max_pods, disk_gib)
        reserved: dict[str, Any] = {preset.attribute: amounts}
        desired = on_node(
            Settings(max_pods=max_pods, **reserved), unreserved.node, Inputs(), unreserved.capacity
        )
        if only:
            desired.raise_if_invalid()
        tree = desired.tree
        recommendations.append(
            Recommendation(name, preset.key, amounts, desired, allocatable(tree), find_faults(tree))
        )
    return recommendations


def _whole_gib(size: str) -> int:
    with located("the disk's size"):
        gib = parse_amount("ephemeral-storage", size).value >> 30
        if not gib:
            raise BadValueError(f"{size} is less than 1Gi", "write it like 100Gi")
    return gib
