"""Puts the answer for a cluster together: the loss, the full nodes, the room elsewhere and the next step."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from kubeslice.cluster.amounts import ADJUSTABLE_RESOURCES, Forecast, Forecaster
from kubeslice.cluster.listing import read_cluster
from kubeslice.cluster.placement import Placement, left_over, place, short_of
from kubeslice.cluster.scheduling import Amounts, ClusterNode
from kubeslice.config.arguments import Inputs
from kubeslice.errors import bad_argument
from kubeslice.findings import Finding, error, errors_in, printable, warning
from kubeslice.gate.fit import shortfall
from kubeslice.gate.node_pods import PODS

_MOST_NAMED = 3


class Pool(NamedTuple):
    name: str
    nodes: int
    full: int
    """The number of nodes on which the pods would not fit."""
    maybe_full: int
    """The number of further nodes on which the pods would not fit in the worst case."""
    least_added: int
    most_added: int
    """About how many more nodes the pool needs, in the best and in the worst case."""


class Move(NamedTuple):
    pod: str
    node: str
    target: str | None
    """A node that has room for the pod, or None if the pod needs a new node."""
    may_not_move: bool
    """The pod has no controller, or a volume or a rule of the scheduler that was not checked."""


class ClusterPlan(NamedTuple):
    """What new settings would cost a cluster, and whether it has room for the pods that would not fit."""

    nodes: int
    findings: list[Finding]
    """An error for a node whose pods would not fit, and a warning if they may not.

    There is also a warning for each pod whose selector no longer matches. The subject is always the node.
    """
    allocatable: Mapping[str, int]
    """Today's total for each resource. CPU is in thousandths."""
    least_lost: Mapping[str, int]
    most_lost: Mapping[str, int]
    has_room: bool
    """Whether the present nodes can hold every pod, even in the worst case."""
    pools: list[Pool]
    """The pools that need the most new nodes come first."""
    moves: list[Move]
    """The pods that have to move in the worst case."""
    stuck_nodes: list[str]
    """The nodes that stay too full, whichever pods move and however many nodes are added."""
    skipped_nodes: list[str]
    """Windows and virtual nodes, which the other fields leave out."""
    next_step: str


def plan_cluster(
    listing: str | os.PathLike[str],
    *paths: str | os.PathLike[str],
    flags: Sequence[str] = (),
    preset: str | None = None,
    protect: bool | Literal["full"] = False,
) -> ClusterPlan:
    """What this input would cost the cluster whose `kubectl get nodes,pods -A -o json` is in `listing`.

    The input is taken as `install(configure_kubelet=True)` would take it. This machine's config is not read.
    """
    return plan_for_cluster(
        os.fspath(listing), Inputs.from_python(paths, None, flags, protect=protect, preset=preset)
    )


def plan_for_cluster(path: str, typed: Inputs) -> ClusterPlan:
    if not (typed.has_config or typed.protect) or typed.capacity:
        cause = "--cluster needs reservations to try, and takes each node's capacity from the list"
        raise bad_argument(cause, "give --protection full, --preset or --kube-reserved, and no --capacity")
    forecaster = Forecaster(typed)
    nodes, skipped = read_cluster(path)
    forecasts = {node: forecaster.forecast(node) for node in nodes}
    best, worst = _place_for_best_and_worst(forecasts)
    stuck = [node for node in nodes if node in best.stuck or forecasts[node].faults]
    has_room = not (stuck or worst.stuck or worst.added)

    install = shlex.join(["kubeslice", "install", *typed.as_arguments(), "--configure-kubelet"])
    misfits = [
        finding
        for node in dict.fromkeys([*stuck, *nodes])
        for finding in _check_fit(node, forecasts[node], best, worst, install)
    ]
    misfits.sort(key=lambda finding: finding.severity != "error")
    mismatches = [finding for node in nodes for finding in _check_selectors(node)]

    if stuck:
        next_step = f"for {stuck[0].name}, {misfits[0].fix}"
    elif best.added:
        next_step = "add those nodes, or reserve less; then list the cluster and plan again"
    elif mismatches:
        next_step = f"for {mismatches[0].subject}, {mismatches[0].fix}"
    elif has_room and errors_in(misfits):
        next_step = f"install on the nodes that fit; then for {misfits[0].subject}, {misfits[0].fix}"
    elif misfits:
        next_step = f"run `{install} --dry-run` on one node of each pool, to see the exact loss"
    else:
        next_step = f"run `{install} --restart` on one node of each pool"

    today = _total(node.allocatable for node in nodes)
    return ClusterPlan(
        nodes=len(nodes),
        findings=[*misfits, *mismatches],
        allocatable=today,
        least_lost=_loss(today, _total(forecast.best for forecast in forecasts.values())),
        most_lost=_loss(today, _total(forecast.worst for forecast in forecasts.values())),
        has_room=has_room,
        pools=_pools(nodes, misfits, best, worst),
        moves=[
            Move(pod.name, node.name, target, pod.may_not_move)
            for node, moves in worst.moves.items()
            for pod, target, _ in moves
        ],
        stuck_nodes=[node.name for node in stuck],
        skipped_nodes=skipped,
        next_step=printable(next_step),
    )


def _place_for_best_and_worst(forecasts: Mapping[ClusterNode, Forecast]) -> tuple[Placement, Placement]:
    valid = {node: forecast for node, forecast in forecasts.items() if not forecast.faults}
    worst = place({node: forecast.worst for node, forecast in valid.items()})
    # Places that were found for the larger loss serve for the smaller one too.
    if not (worst.stuck or worst.added) or all(ends.best == ends.worst for ends in valid.values()):
        return worst, worst
    return place({node: forecast.best for node, forecast in valid.items()}), worst


def _total(amounts: Iterable[Amounts]) -> dict[str, int]:
    listed = list(amounts)
    return {
        resource: sum(of_node.get(resource, 0) for of_node in listed) for resource in ADJUSTABLE_RESOURCES
    }


def _loss(before: Amounts, after: Amounts) -> dict[str, int]:
    return {resource: before[resource] - after[resource] for resource in ADJUSTABLE_RESOURCES}


def _pools(nodes: list[ClusterNode], misfits: list[Finding], best: Placement, worst: Placement) -> list[Pool]:
    pool_of = {node.name: node.pool for node in nodes}
    certain = {finding.subject for finding in errors_in(misfits)}
    full = Counter(pool_of[name] for name in certain)
    maybe_full = Counter(pool_of[name] for name in {finding.subject for finding in misfits} - certain)
    most_added = best.added | worst.added
    pools = [
        Pool(name, count, full[name], maybe_full[name], best.added[name], most_added[name])
        for name, count in Counter(pool_of.values()).items()
    ]
    return sorted(pools, key=lambda pool: (-pool.most_added, -pool.full, -pool.maybe_full, pool.name))


def _check_fit(
    node: ClusterNode, forecast: Forecast, best: Placement, worst: Placement, install: str
) -> Iterator[Finding]:
    if forecast.faults:
        for fault in forecast.faults:
            yield attrs.evolve(fault, message=f"{node.name}: {fault.message}", subject=node.name)
        return
    free, ask_node = left_over(forecast.worst, node.pods), f"run `{install} --dry-run` there"
    for resource in short_of(free):
        needed, verb = forecast.worst[resource] - free[resource], "take" if resource == PODS else "request"
        if needed > forecast.best[resource]:
            cause = f"{node.name}: {shortfall(resource, needed, forecast.best[resource], verb)}"
            if node in best.stuck:
                fix = "reserve less or use larger nodes, since no other node can take enough of its pods"
            else:
                fix = ask_node if node in worst.stuck else _how_to_relieve(node, worst)
            yield error("pods-at-risk", cause, fix, node.name)
        else:
            cause = f"{node.name}: at worst, {shortfall(resource, needed, forecast.worst[resource], verb)}"
            yield warning("pods-at-risk", cause, ask_node, node.name)


def _how_to_relieve(node: ClusterNode, placement: Placement) -> str:
    moves = placement.moves[node]
    if not moves:
        return "wait until its terminating pods are gone"
    if pools := sorted({move.pool for move in moves if move.target is None}):
        return f"add nodes to pool {' and '.join(pools)}, or reserve less"
    names = ", ".join(move.pod.name for move in moves[:_MOST_NAMED])
    more = f" and {len(moves) - _MOST_NAMED} more" if moves[_MOST_NAMED:] else ""
    return f"cordon it, move {names}{more} off it, and install"


def _check_selectors(node: ClusterNode) -> Iterator[Finding]:
    for pod in node.pods:
        if not pod.is_terminating and (unmet := pod.rules.unmet(node)):
            cause = f"{node.name}: any restart of its kubelet ends pod {pod.name}, which selects {unmet}"
            fix = f"move {pod.name} off it, or make its labels match again"
            yield warning("selector-mismatch", cause, fix, node.name)
