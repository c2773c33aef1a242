"""What `install` decides about reserved memory. The result is recorded, so that no later start changes it."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from kubeslice.boot.record import Record
from kubeslice.checks.protection import check_reservations
from kubeslice.config.arguments import Inputs
from kubeslice.findings import Finding, warning
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.recording import evaluate_recorded
from kubeslice.model.daemons import KUBELET
from kubeslice.model.floors import Floors, floors_within
from kubeslice.model.headroom import as_quantity
from kubeslice.model.plan import allocatable
from kubeslice.model.protection import DAEMONS_ONLY, memory_to_reserve, most_to_fill_in
from kubeslice.protection.outside_pods import find_shortage, measure_outside_pods
from kubeslice.sizing.measured import memory_from_history


def with_filling_in(inputs: Inputs) -> Inputs:
    """The input, with amounts to be filled in for all that runs outside the pods."""
    measured = None if inputs.filled_memory == DAEMONS_ONLY else inputs.filled_memory
    return attrs.evolve(inputs, fills_in=True, filled_memory=measured)


def with_daemons_kind(inputs: Inputs, earlier: Record | None, node: NodeState, *, is_image: bool) -> Inputs:
    """Choose the protected daemons' reservation. Once in the kube-reserved slice, they stay there."""
    inputs = attrs.evolve(inputs, daemons_kind=None)
    if not inputs.protect:
        return inputs
    desired, _ = evaluate_recorded(inputs, node, is_image=is_image)
    settings = desired.settings
    home = node.installed.services.get(KUBELET) if earlier and earlier.inputs.protect else None
    if home == settings.kube.slice != settings.system.slice:
        return attrs.evolve(inputs, daemons_kind="kube")
    if home == settings.system.slice and desired.mode is ApplyMode.CREATE_ONLY:  # Absent input moves nothing.
        return attrs.evolve(inputs, daemons_kind="system")
    return attrs.evolve(inputs, daemons_kind=settings.daemons.kind)


def with_measured_memory(inputs: Inputs, node: NodeState) -> Inputs:
    """Fill in memory from the node's history in place of the formula. Present use can only raise it."""
    desired, _ = evaluate_recorded(inputs, node, is_image=False)
    settings = desired.settings
    if not settings.fills_in_memory:
        return inputs
    filled = settings.daemons.amount("memory").value
    typed = settings.reserved("memory").value - filled
    measured = None if inputs.filled_memory else memory_from_history(desired)
    use = measure_outside_pods(desired)
    if use and use.total > (measured or filled) + typed:
        measured = use.enough - typed
    # Use of over half the node points to a fault, so that much is never taken from the pods unasked.
    if not measured or measured > most_to_fill_in(desired.capacity):
        return inputs
    return attrs.evolve(inputs, filled_memory=as_quantity("memory", measured))


def floors_of_services(desired: Desired) -> Floors | None:
    """The floors for the daemons' drop-ins. Until the node has a reservation, the formula stands in."""
    tree = desired.tree
    if not tree.protects:
        return None
    if desired.settings.reserved("memory"):
        return tree.floors
    pod_limit = allocatable(tree).pods
    return floors_within(memory_to_reserve(desired.capacity, pod_limit), 0, desired.capacity, pod_limit)


def check_reserved_memory(desired: Desired, *, is_image: bool) -> Iterator[Finding]:
    """`install` keeps a reservation that is too small, and says what to type."""
    if not desired.settings.protect or desired.mode is not ApplyMode.ALL_LIMITS:
        return
    shortage = None if is_image else find_shortage(desired, desired.settings.reserved("memory").value)
    if shortage:
        yield warning("reservation-too-small", *shortage)
    else:
        findings = check_reservations(desired, desired)
        yield from (finding for finding in findings if finding.code == "reservation-too-small")
