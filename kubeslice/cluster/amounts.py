"""What a node would have allocatable after `install --configure-kubelet`.

A Node object shows only the total that is withheld from pods, and not which setting withholds it. So
the answer is a range:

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
from kubeslice.gate.node_pods import PODS, amounts_of
from kubeslice.inputs.discovery import read_source
from kubeslice.inputs.evaluate import merged_settings, on_node
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import allocatable

ADJUSTABLE_RESOURCES = ("cpu", "memory", STORAGE, PODS)
"""The resources whose allocatable amount a setting can change."""


class Forecast(NamedTuple):
    best: Amounts
    worst: Amounts
    faults: tuple[Finding, ...]
    """Why the kubelet would refuse the amounts on a machine of this size."""


class Forecaster:
    def __init__(self, typed: Inputs) -> None:
        self._options, self._machine = attrs.evolve(typed, fills_in=True), NodeState()
        self._planned = merged_settings(read_source(typed, Machine()))
        if faults := self._planned.provenance.unreadable or errors_in(parse_settings(self._planned).findings):
            raise InputError(*faults)
        # Every kubelet has some eviction thresholds already, so the default thresholds cost nothing new.
        self._stock = merged_settings(read_source(Inputs(), Machine()))
        thresholds = {**self._stock.eviction_hard, **self._planned.eviction_hard}
        self._planned = changed(self._planned, eviction_hard=thresholds)
        self._known: dict[str, Forecast] = {}

    def forecast(self, node: ClusterNode) -> Forecast:
        shape = repr((node.capacity, node.allocatable))  # Most nodes of a pool have the same figures.
        if shape not in self._known:
            self._known[shape] = self._work_out(node)
        return self._known[shape]

    def _work_out(self, node: ClusterNode) -> Forecast:
        planned, faults = self._allocatable(self._planned, self._options, node)
        (typed, _), (stock, _) = (
            self._allocatable(settings, Inputs(), node) for settings in (self._planned, self._stock)
        )
        best, worst = dict(node.allocatable), dict(node.allocatable)
        for resource in node.allocatable.keys() & ADJUSTABLE_RESOURCES:
            now = node.allocatable[resource]
            # With localStorageCapacityIsolation off, a plan has no storage.
            with_all, with_typed, unreserved = (room.get(resource, now) for room in (planned, typed, stock))
            worst[resource] = max(0, now - max(0, unreserved - with_all))
            if "evictionHard" in self._planned.provenance.origins:  # The node's thresholds may be low.
                worst[resource] = min(worst[resource], with_all)
            may_reserve = now not in (unreserved, _whole(node, resource))
            # A node that lacks the default threshold does not get it from kubeslice.
            hoped = with_typed + max(0, now - unreserved) if may_reserve else with_all
            best[resource] = max(worst[resource], min(now, hoped))
        return Forecast(best, worst, faults)

    def _allocatable(
        self, settings: Settings, options: Inputs, node: ClusterNode
    ) -> tuple[Amounts, tuple[Finding, ...]]:
        if "maxPods" not in settings.provenance.origins:
            settings = changed(settings, max_pods=node.allocatable[PODS])
        desired = on_node(settings, self._machine, options, node.capacity)
        return amounts_of(allocatable(desired.tree)), desired.errors


def _whole(node: ClusterNode, resource: str) -> int | None:
    """What a kubelet without even an eviction threshold offers, as k3s does for memory."""
    capacity = node.capacity
    memory = capacity.memory_bytes - sum(capacity.hugepages.values())
    return {"memory": memory, STORAGE: capacity.ephemeral_storage_bytes}.get(resource)
