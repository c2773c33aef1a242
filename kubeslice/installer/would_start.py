"""Whether the kubelet would start with an input that it does not have yet."""

from __future__ import annotations

from kubeslice.checks.causes import without_repeats
from kubeslice.checks.kubelet import KubeletContext
from kubeslice.checks.kubelet_answers import ask_kubelet
from kubeslice.checks.kubelet_start import check_kubelet_start
from kubeslice.checks.run import check_config
from kubeslice.checks.unasked import check_unasked
from kubeslice.findings import Finding, errors_in
from kubeslice.inputs.desired import Desired
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.target import Target


def find_start_faults(kubelet: NodeKubelet, proposed: Desired) -> tuple[Finding, ...]:
    """`kubelet` is as it would be, with its `planned_files`, and `proposed` is what its input then says."""
    # Before a node joins its cluster, most of the kubelet's input is not there to be checked.
    has_input = bool(kubelet.layers.documents or kubelet.layers.defaults or not kubelet.layers.loads_config)
    context = KubeletContext(proposed, Target(), kubelet, proposed if has_input else None)
    answers = ask_kubelet(context)
    context = context.for_kubelet(answers.version)
    ours = [*check_config(context.checked.tree(), are_moved=True), *check_kubelet_start(context)]
    ours += () if answers.has_judged else check_unasked(kubelet, context.settings)
    # A restart of the kubelet would start the evictions.
    ours = [found.with_severity("error") if found.code == "threshold-crossed" else found for found in ours]
    return errors_in(without_repeats(ours, answers.findings))
