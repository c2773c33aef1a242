"""Whether the kubelet's next start will end pods, or go without some of kubeslice's settings."""

from __future__ import annotations

import attrs

from kubeslice.checks.context import CheckContext
from kubeslice.findings import Finding
from kubeslice.gate.next_start import follows_kubeslice, foresee


def check_next_start(context: CheckContext) -> tuple[CheckContext, list[Finding]]:
    """Also returns the context for the other checks, which leaves out any settings that are held back."""
    desired, present = context.desired, context.kubelets_input
    if not present or present.errors or desired.machine.is_image:
        return context, []
    held_back, misfits, in_force = foresee(desired if follows_kubeslice(desired) else present)
    # The kubelet readmits its pods by the API server's allocatable, so they may last one more restart.
    losses = (
        attrs.evolve(finding, message=f"a restart of the kubelet will end pods: {finding.message}")
        for finding, is_certain, _ in misfits
        if is_certain
    )
    return attrs.evolve(context, desired=in_force) if held_back else context, [*held_back, *losses]
