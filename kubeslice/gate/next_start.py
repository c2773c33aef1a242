"""What the kubelet's next start will do to the pods, whoever starts it."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from kubeslice.config.settings import changed
from kubeslice.findings import Finding, warning
from kubeslice.gate.fit import Misfit, find_misfits
from kubeslice.gate.node_pods import read_node_pods
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.evaluate import kubelets_input, on_node
from kubeslice.model.plan import allocatable


class NextStart(NamedTuple):
    held_back: list[Finding]
    """A warning for each of kubeslice's settings that the kubelet will not get, since the pods do not fit."""
    misfits: list[Misfit]
    """The misfits that holding back a setting would not prevent."""
    in_force: Desired
    """The input to apply to the slices. While settings are held back, it has the kubelet's real amounts."""


def follows_kubeslice(desired: Desired) -> bool:
    """Whether the kubelet is to get this input at its next start."""
    return (
        desired.is_discovered
        and bool(desired.options.kubelet_drop_in)
        and desired.mode is ApplyMode.ALL_LIMITS
    )


def foresee(coming: Desired) -> NextStart:
    """What the next start would do with the input `coming`. The node must have a kubelet."""
    pods = read_node_pods(coming)
    if not follows_kubeslice(coming):
        return NextStart([], find_misfits(pods, coming), coming)
    installed = kubelets_input(coming)
    is_installed = installed and allocatable(installed.tree) == allocatable(coming.tree)
    is_cleared = is_installed and pods.are_cleared_for(coming.node.installed.kubelet_settings)
    misfits = [] if is_cleared else find_misfits(pods, coming)
    held_back = [as_held_back(misfit.finding) for misfit in misfits if misfit.is_avoidable]
    others = [misfit for misfit in misfits if not misfit.is_avoidable]
    return NextStart(held_back, others, _with_kubelets_amounts(coming, pods.last) if held_back else coming)


def as_held_back(harm: Finding) -> Finding:
    cause = f"some of kubeslice's settings are held back from the kubelet, since with them {harm.message}"
    return warning(harm.code, cause, f"{harm.fix}, then run `kubeslice install --restart`")


def _with_kubelets_amounts(desired: Desired, last: Desired) -> Desired:
    """A floor above what is really reserved would take memory from the pods."""
    options = attrs.evolve(desired.options, preset=None, fills_in=False)
    held = on_node(changed(last.written, protect=desired.written.protect), desired.node, options)
    return attrs.evolve(held, typed=desired.typed, kubelet=desired.kubelet)
