"""What a node would have allocatable after `install --configure-kubelet`.

A Node shows how much it withholds, and not under which setting. So the answer is a range:

- A typed amount takes the place of what the node withholds, or comes on top of it.
- A preset and protection fill in only what the node does not reserve. They add nothing to a reservation,
  and come on top of an eviction threshold.

Both ends are the same on a node that reserves nothing yet.
"""

from __future__ import annotations

from typing import NamedTuple

import attrs

from kubeslice.cluster.scheduling import Amounts, ClusterNode
from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings, changed
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import Finding, errors_in
from kubeslice.gate.fit import PODS, amounts_of
from kubeslice.inputs.discovery import Found
from kubeslice.inputs.resolve import on_machine, read_settings
from kubeslice.kernel.machine import Machine
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import allocatable

RESOURCES = ("cpu", "memory", STORAGE, PODS)
"""Those whose allocatable amount a setting can change."""


class Forecast(NamedTuple):
    best: Amounts
    worst: Amounts
    faults: tuple[Finding, ...]
    """Why the kubelet would refuse the amounts on a machine of this size."""


class Forecaster:
    def __init__(self, typed: Inputs) -> None:
        self._planned = read_settings(Found(attrs.evolve(typed, fills_in=True)), typed)
        if faults := self._planned.provenance.unreadable or errors_in(parse_settings(self._planned).findings):
            raise InputError(*faults)
        # Every kubelet has some eviction thresholds already, so those of the defaults cost nothing new.
        self._stock = read_settings(Found(Inputs()), Inputs())
        thresholds = {**self._stock.eviction_hard, **self._planned.eviction_hard}
        self._planned = changed(self._planned, eviction_hard=thresholds)
        provenance = attrs.evolve(self._planned.provenance, preset=None, fills_in=False)
        self._typed = changed(self._planned, provenance=provenance)
        self._known: dict[str, Forecast] = {}

    def forecast(self, node: ClusterNode) -> Forecast:
        shape = repr((node.capacity, node.allocatable))  # Most nodes of a pool have the same figures.
        if shape not in self._known:
            self._known[shape] = self._work_out(node)
        return self._known[shape]

    def _work_out(self, node: ClusterNode) -> Forecast:
        planned, faults = _allocatable(self._planned, node)
        (typed, _), (stock, _) = _allocatable(self._typed, node), _allocatable(self._stock, node)
        best, worst = dict(node.allocatable), dict(node.allocatable)
        for resource in node.allocatable.keys() & RESOURCES:
            now = node.allocatable[resource]
            # With localStorageCapacityIsolation off, a plan has no storage.
            with_all, with_typed, unreserved = (room.get(resource, now) for room in (planned, typed, stock))
            worst[resource] = max(0, now - max(0, unreserved - with_all))
            if "evictionHard" in self._planned.provenance.origins:  # The node's may be below the defaults.
                worst[resource] = min(worst[resource], with_all)
            may_reserve = now not in (unreserved, _whole(node, resource))
            # A node that lacks the default threshold does not get it from kubeslice.
            hoped = with_typed + max(0, now - unreserved) if may_reserve else with_all
            best[resource] = max(worst[resource], min(now, hoped))
        return Forecast(best, worst, faults)


def _allocatable(settings: Settings, node: ClusterNode) -> tuple[Amounts, tuple[Finding, ...]]:
    if "maxPods" not in settings.provenance.origins:
        settings = changed(settings, max_pods=node.allocatable[PODS])
    desired = on_machine(settings, Machine(), node.capacity)
    return amounts_of(allocatable(desired.tree(2))), desired.errors


def _whole(node: ClusterNode, resource: str) -> int | None:
    """What a kubelet without even an eviction threshold offers, as that of k3s does for memory."""
    capacity = node.capacity
    memory = capacity.memory_bytes - sum(capacity.hugepages.values())
    return {"memory": memory, STORAGE: capacity.ephemeral_storage_bytes}.get(resource)
