"""Finds a place for the pods that have to leave full nodes, and adds nodes where there is none.

Each place that it finds obeys requests, selectors and taints. It is a first fit and not the best one, so
the number of new nodes is an estimate.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import attrs

from kubeslice.cluster.amounts import ADJUSTABLE_RESOURCES
from kubeslice.cluster.scheduling import Amounts, ClusterNode, ClusterPod, Rules

_HOSTNAME = "kubernetes.io/hostname"
_FAILURES_KEPT = 32
# These taints reflect one node's state, so a new node of its pool would not have them.
_TEMPORARY_TAINTS = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class MovedPod(NamedTuple):
    pod: ClusterPod
    target: str | None
    """The name of a node that has room, or None if the pod needs a new node."""
    pool: str


class Placement(NamedTuple):
    moves: dict[ClusterNode, list[MovedPod]]
    """The pods to move off each full node. The list is empty if terminating pods make enough room."""
    stuck: set[ClusterNode]
    """The nodes that stay too full, whichever pods move and however many nodes are added."""
    added: Counter[str]
    """The number of new nodes, by pool."""


def left_over(allocatable: Amounts, pods: Iterable[ClusterPod]) -> dict[str, int]:
    """Allocatable less the pods' requests. An amount is negative if the node is short of that resource."""
    free = dict(allocatable)
    for pod in pods:
        _take(free, pod.requests)
    return free


def short_of(free: Amounts) -> list[str]:
    return [resource for resource in ADJUSTABLE_RESOURCES if free.get(resource, 0) < 0]


def _take(free: dict[str, int], requests: Amounts, times: int = 1) -> None:
    for resource, amount in requests.items():
        if resource in free:
            free[resource] -= amount * times


def _covers(free: Amounts, requests: Amounts) -> bool:
    for resource, amount in requests.items():  # noqa: SIM110 - This loop is twice as fast as `all`.
        if amount > free.get(resource, 0):
            return False
    return True


def _size(pod: ClusterPod, node: ClusterNode) -> float:
    """The shares of the node's CPU and memory that the pod takes."""
    return sum(pod.requests.get(name, 0) / max(1, node.allocatable[name]) for name in ("cpu", "memory"))


class _Host(NamedTuple):
    node: ClusterNode
    free: dict[str, int]

    def accept(self, pod: ClusterPod) -> MovedPod:
        _take(self.free, pod.requests)
        return MovedPod(pod, self.node.name or None, self.node.pool)


class _Hosts:
    """Nodes whose free room only shrinks. So a search that has failed need not be made again."""

    def __init__(self, hosts: Iterable[_Host] = ()) -> None:
        self._hosts = list(hosts)
        self._last = 0
        self._failed: dict[Rules | None, list[Amounts]] = {}
        """Requests that found no place under these rules. The key None stands for any rules."""

    def add(self, host: _Host) -> None:
        self._last = len(self._hosts)
        self._hosts.append(host)
        self._failed.clear()

    def find(self, pod: ClusterPod) -> _Host | None:
        for rules in (None, pod.rules):
            if any(_covers(pod.requests, smaller) for smaller in self._failed.get(rules, ())):
                return None
        refused_by = None
        # The search starts at the last hit, since the nodes before that one have filled up.
        for index in range(self._last - len(self._hosts), self._last):
            host = self._hosts[index]
            if _covers(host.free, pod.requests):
                if pod.rules.allow(host.node):
                    self._last = index % len(self._hosts)
                    return host
                refused_by = pod.rules
        others = [other for other in self._failed.get(refused_by, ()) if not _covers(other, pod.requests)]
        self._failed[refused_by] = [*others[-_FAILURES_KEPT:], pod.requests]
        return None


def place(allocatable: Mapping[ClusterNode, Amounts]) -> Placement:
    """`allocatable` is what each node is about to have."""
    hosts = [_Host(node, left_over(amounts, node.pods)) for node, amounts in allocatable.items()]
    full = [host for host in hosts if short_of(host.free)]
    roomy = _Hosts(host for host in hosts if host.node.is_schedulable and not short_of(host.free))
    blanks = {node: _blank_copy(node, amounts) for node, amounts in allocatable.items()}
    addable = _Hosts(blank for blank in blanks.values() if not short_of(blank.free))
    placement = Placement({}, set(), Counter())

    waiting: list[tuple[ClusterPod, ClusterNode]] = []
    for host in full:
        leaving = _choose_leaving(host, roomy, addable)
        if leaving is None:
            placement.stuck.add(host.node)
            continue
        placement.moves[host.node] = []
        for pod in leaving:
            _take(host.free, pod.requests, -1)
            if target := roomy.find(pod):
                placement.moves[host.node].append(target.accept(pod))
            else:
                waiting.append((pod, host.node))

    # A pod that leaves is often larger than what its node was short of, so another may fit in its place.
    relieved = _Hosts(host for host in full if host.node.is_schedulable and not short_of(host.free))
    new = _Hosts()
    for pod, node in sorted(waiting, key=lambda pair: _size(*pair), reverse=True):
        if not (target := relieved.find(pod) or new.find(pod)):
            blank = _Hosts([blanks[node]]).find(pod) or addable.find(pod)
            if not blank:  # Only a present node could take this pod, and another pod has taken that place.
                placement.stuck.add(node)
                continue
            new.add(target := _Host(blank.node, dict(blank.free)))
            placement.added[blank.node.pool] += 1
        placement.moves[node].append(target.accept(pod))
    return placement._replace(
        moves={node: moves for node, moves in placement.moves.items() if node not in placement.stuck}
    )


def _blank_copy(node: ClusterNode, allocatable: Amounts) -> _Host:
    """A new node like this one. It has no name, and runs only the pods that every such node has."""
    blank = attrs.evolve(
        node,
        name="",
        labels={**node.labels, _HOSTNAME: ""},
        taints=tuple(taint for taint in node.taints if not taint.key.startswith(_TEMPORARY_TAINTS)),
    )
    return _Host(blank, left_over(allocatable, (pod for pod in node.pods if pod.is_per_node)))


def _choose_leaving(host: _Host, roomy: _Hosts, addable: _Hosts) -> list[ClusterPod] | None:
    """The pods to move so that the rest fit, or None if that cannot be done. Small pods are tried first."""
    free = dict(host.free)
    movable = []
    for pod in host.node.pods:
        if pod.is_terminating and not pod.is_per_node:
            _take(free, pod.requests, -1)
        elif not pod.is_per_node and all(wanted.key != _HOSTNAME for wanted in pod.rules.selector):
            movable.append(pod)
    movable.sort(key=lambda pod: (pod.may_not_move, _size(pod, host.node)))
    leaving: dict[int, ClusterPod] = {}
    for hosts in (roomy, addable):
        for index, pod in enumerate(movable):
            helps = any(resource in pod.requests for resource in short_of(free))
            if helps and index not in leaving and hosts.find(pod):
                leaving[index] = pod
                _take(free, pod.requests, -1)
    return None if short_of(free) else list(_needed(list(leaving.values()), free))


def _needed(leaving: list[ClusterPod], free: dict[str, int]) -> Iterator[ClusterPod]:
    """A pod that was chosen late may have made room for some of the earlier ones to stay."""
    for pod in reversed(leaving):
        _take(free, pod.requests)
        if short_of(free):
            _take(free, pod.requests, -1)
            yield pod
