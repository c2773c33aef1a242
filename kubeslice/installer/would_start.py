"""Whether the kubelet would start with an input that it does not have yet."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.checks.causes import without_repeats
from kubeslice.checks.context import CheckContext
from kubeslice.checks.kubelet_answers import ask_kubelet
from kubeslice.checks.kubelet_start import check_kubelet_start
from kubeslice.checks.run import check_config
from kubeslice.checks.unasked import check_unasked
from kubeslice.findings import Finding, error, errors_in
from kubeslice.formats.text import is_absent
from kubeslice.inputs.desired import Desired
from kubeslice.model.target import Target


def find_start_faults(present: Desired, coming: Desired, *, unless_also_in: Desired | None) -> list[Finding]:
    """Why the kubelet would not start with `coming`. Faults that `unless_also_in` has too are left out."""
    faults = [*_check_input(coming), *_check_saved_state(present, coming)]
    anyway = _check_input(unless_also_in) if faults and unless_also_in else ()
    return [fault for fault in faults if fault not in anyway]


def _check_input(coming: Desired) -> tuple[Finding, ...]:
    kubelet = coming.kubelet
    assert kubelet
    # Before a node joins its cluster, most of the kubelet's input is not there to be checked.
    has_input = bool(kubelet.layers.documents or kubelet.layers.defaults or not kubelet.layers.loads_config)
    context = CheckContext(coming, Target(), kubelet, coming if has_input else None)
    answers = ask_kubelet(context)
    context = context.for_kubelet(answers.version)
    ours = [*check_config(context.desired.tree, are_moved=True), *check_kubelet_start(context)]
    ours += () if answers.has_judged else check_unasked(kubelet, context.settings)
    # A restart of the kubelet would start the evictions.
    ours = [
        finding.with_severity("error") if finding.code == "threshold-crossed" else finding for finding in ours
    ]
    return errors_in(without_repeats(ours, answers.findings))


def _check_saved_state(present: Desired, coming: Desired) -> Iterator[Finding]:
    """Under a static policy, the kubelet exits if its saved state does not suit the new reservation."""
    old, new = present.settings, coming.settings
    cpus = [(settings.reserved_cpus, settings.reserved("cpu").value) for settings in (old, new)]
    changed = {
        "cpu": new.cpu_manager_policy == "static" and cpus[0] != cpus[1],
        "memory": new.memory_manager_policy == "Static"
        and old.numa_reserved_memory != new.numa_reserved_memory,
    }
    for manager in (manager for manager, is_changed in changed.items() if is_changed):
        state = f"{new.root_dir}/{manager}_manager_state"
        if not is_absent(coming.machine.locate(state)):
            cause = f"{state} is for the present reservation, and the kubelet may exit with another"
            yield error(
                "manager-state-differs", cause, f"drain the node, stop the kubelet, and delete {state}"
            )
