"""The second step of `install` and `uninstall`: find what the change would harm."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.checks.kubelet import differences
from kubeslice.config.arguments import Inputs
from kubeslice.findings import Finding, error
from kubeslice.formats.text import is_absent
from kubeslice.gate.fit import find_misfits
from kubeslice.gate.node_pods import NodePods
from kubeslice.inputs.desired import ApplyMode
from kubeslice.installer.caps import check_caps
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.recording import path_on_node
from kubeslice.installer.would_start import find_start_faults

FORCEABLE = ("pods-at-risk", "requests-unknown", "limit-below-use", "api-unreachable")
"""The errors that `install --force` turns into warnings."""


def check_input(typed: Inputs, proposal: Proposal) -> Iterator[Finding]:
    """An error for newly typed input that would have no effect. Recorded input is never refused."""
    node, desired, after = proposal.node, proposal.desired, proposal.after
    if not (desired and proposal.record):
        return
    recorded, earlier = (
        proposal.record.inputs,
        node.installed.record.inputs if node.installed.record else Inputs(),
    )
    if typed.disk_limits and recorded.disk_limits and not recorded.protect:
        yield error(
            "protect-ineffective", "--disk-limits has no effect without protection", "add --protection full"
        )
    home = desired.settings.daemons.slice
    if typed.protect and home.contains(desired.settings.kubepods):
        cause = f"{home} holds the pods too, so it cannot protect the daemons from them"
        yield error("protect-ineffective", cause, "add --kube-reserved-cgroup=/podruntime.slice", home.unit)
    # Before a node joins its cluster, its files may not have been written yet.
    has_joined = node.kubelet and node.kubelet.process and not node.kubelet.absent
    for path in (path_on_node(path, node.installed.root) for path in typed.files):
        if has_joined and path not in earlier.files and is_absent(node.machine.locate(path)):
            yield error(
                "input-absent", f"{path} does not exist", "correct the path, or copy the file there first"
            )
    if recorded.kubelet_drop_in or desired.mode is not ApplyMode.ALL_LIMITS:
        return
    fix, settings, kubelet = "add --configure-kubelet", desired.settings, node.kubelet
    is_known = kubelet and not kubelet.absent and (kubelet.has_config or kubelet.command)
    differing = differences(desired, after) if is_known else []
    if differing and typed.has_config and recorded.as_arguments() != earlier.as_arguments():
        cause = f"the kubelet would overwrite these settings with its own, in which {'; '.join(differing)}"
        yield error("kubelet-input-differs", cause, fix)
    elif recorded.protect and not earlier.protect and desired.tree.protects:
        if not settings.reserved("memory"):
            cause = "no memory is reserved, so there is nothing to protect the daemons with"
            yield error("protect-ineffective", cause, f"{fix}, which reserves some")
        elif is_known and any(reservation.enforcement != "none" for reservation in settings.reservations):
            cause = "the kubelet enforces a reservation, and so would overwrite its protection"
            yield error("protect-overridden", cause, fix)


def check_files(proposal: Proposal) -> Iterator[Finding]:
    """Whether the kubelet would start with the new files, and the daemons fit under their caps."""
    node, before, after = proposal.node, proposal.before, proposal.after
    if before and after and proposal.changes_settings:
        # `uninstall` refuses only faults that it would cause.
        yield from find_start_faults(before, after, unless_also_in=None if proposal.record else before)
    moves = {name: node.unit_files.original_slice(name)[0] for name in node.installed.services}
    moves.update((name, home) for name, home in proposal.placed.items() if home)
    for desired in filter(None, (proposal.desired, after)):
        yield from check_caps(desired, moves)


def check_pods(proposal: Proposal, pods: NodePods, *, is_kubelet_down: bool) -> Iterator[Finding]:
    """If the kubelet is down, only misfits that kubeslice causes count. Any start would bring the others."""
    assert proposal.after
    misfits = find_misfits(pods, proposal.after)
    return (misfit.finding for misfit in misfits if misfit.is_avoidable or not is_kubelet_down)
