"""`plan --cluster`: on which nodes of a cluster the pods would no longer fit with new reservations.

A Node shows how much it withholds, and not under which setting. New amounts may take the place of that, or
come on top of it. Both ends are worked out. They are the same on a node that reserves nothing yet.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings, changed
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, error, warning
from kubeslice.gate.fit import PODS, amounts_of, requested_by, shortfall
from kubeslice.gate.requests import requests_of
from kubeslice.inputs.discovery import Found
from kubeslice.inputs.resolve import on_machine, read_settings
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.cluster_list import RESOURCES, ClusterNode, read_cluster
from kubeslice.model.plan import allocatable


class ClusterPlan(NamedTuple):
    """What new settings would cost a cluster, and on which nodes the pods would not fit."""

    nodes: int
    findings: list[Finding]
    """An error for a node whose pods would not fit, and a warning if they may not. It is the subject."""
    allocatable: Mapping[str, int]
    """Today's total for each resource. CPU is in thousandths."""
    least_lost: Mapping[str, int]
    most_lost: Mapping[str, int]


def plan_cluster(
    listing: str | os.PathLike[str],
    *paths: str | os.PathLike[str],
    flags: Sequence[str] = (),
    preset: str | None = None,
    protect: bool | Literal["full"] = False,
) -> ClusterPlan:
    """What this input would cost the cluster whose `kubectl get nodes,pods -A -o json` is in `listing`.

    The input is taken as `install(configure_kubelet=True)` would take it. Nothing of this machine's is read.
    """
    return plan_for_cluster(
        os.fspath(listing), Inputs.from_python(paths, None, flags, protect=protect, preset=preset)
    )


def plan_for_cluster(path: str, typed: Inputs) -> ClusterPlan:
    if not (typed.has_config or typed.protect) or typed.capacity:
        cause = "--cluster needs reservations to try, and takes each node's capacity from the list"
        raise bad_argument(cause, "give --protection full, --preset or --kube-reserved, and no --capacity")
    settings = read_settings(Found(attrs.evolve(typed, fills_in=True)), typed)
    if settings.provenance.unreadable:
        raise InputError(*settings.provenance.unreadable)
    # Every kubelet has some eviction thresholds already, so those of the defaults cost nothing new.
    stock = read_settings(Found(Inputs()), Inputs())
    settings = changed(settings, eviction_hard={**stock.eviction_hard, **settings.eviction_hard})
    nodes, findings = read_cluster(path), list[Finding]()
    total, least_lost, most_lost = (dict.fromkeys(RESOURCES, 0) for _ in range(3))
    for node in nodes:
        planned, faults = _allocatable(settings, node)
        findings += (
            attrs.evolve(fault, message=f"{node.name}: {fault.message}", subject=node.name)
            for fault in faults
        )
        unreserved, _ = _allocatable(stock, node)
        best, worst = {}, {}
        for resource, now in node.allocatable.items():
            worst[resource] = max(0, now - max(0, unreserved[resource] - planned[resource]))
            best[resource] = max(worst[resource], min(now, planned[resource]))
        findings += () if faults else _check_fit(node, best, worst)
        for resource, now in node.allocatable.items():
            total[resource] += now
            least_lost[resource] += now - best[resource]
            most_lost[resource] += now - worst[resource]
    return ClusterPlan(len(nodes), findings, total, least_lost, most_lost)


def _allocatable(settings: Settings, node: ClusterNode) -> tuple[dict[str, int], tuple[Finding, ...]]:
    if "maxPods" not in settings.provenance.origins:
        settings = changed(settings, max_pods=node.allocatable[PODS])
    desired = on_machine(settings, Machine(), node.capacity)
    return amounts_of(allocatable(desired.tree(2))), desired.errors


def _check_fit(node: ClusterNode, best: Mapping[str, int], worst: Mapping[str, int]) -> Iterator[Finding]:
    requested = requested_by([requests_of(pod) for pod in node.pods])
    for resource, now in node.allocatable.items():
        needed, verb = requested[resource].least, "take" if resource == PODS else "request"
        if now > best[resource] < needed:
            cause = f"{node.name}: {shortfall(resource, needed, best[resource], verb)}"
            yield error("pods-at-risk", cause, "drain it first, or reserve less", node.name)
        elif now > worst[resource] < needed:
            cause = f"{node.name}: if the amounts add to what it reserves, "
            cause += shortfall(resource, needed, worst[resource], verb)
            yield warning("pods-at-risk", cause, "run `kubeslice install --dry-run` there", node.name)
