"""Whether the kubelet would start with new settings, and what they would do to its pods."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.checks.kubelet import KubeletContext
from kubeslice.checks.kubelet_answers import ask_kubelet
from kubeslice.checks.kubelet_start import check_kubelet_start
from kubeslice.checks.run import check_config
from kubeslice.findings import Finding, error, errors_in, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_kubelet import NodeKubelet
from kubeslice.installer.kubelet_drop_in import DropIn
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.usage import read_current_use
from kubeslice.model.kubelet_versions import CONFIG_DIR_ENABLED, DROP_INS_DELETE, is_before, name_of_kubelet
from kubeslice.model.parsed_settings import ParsedSettings
from kubeslice.model.plan import allocatable
from kubeslice.model.quantity import show_bytes
from kubeslice.model.target import Target
from kubeslice.usage.meter import Meter

_LOWER = "reserve less, or drain the node before the kubelet restarts"


def check_drop_in(kubelet: NodeKubelet, present: Desired, drop_in: DropIn) -> list[Finding]:
    """`check_proposal`, and whether a kubelet of this version understands the drop-in."""
    findings, settings = _check(kubelet, present, drop_in.result)
    name = name_of_kubelet(settings)
    if is_before(settings, CONFIG_DIR_ENABLED):
        fix = "upgrade it to 1.30, or put what `kubeslice plan --kubelet-config` prints into its config file"
        findings.append(
            error("kubelet-not-configurable", f"{name} reads drop-ins only as an experiment", fix)
        )
    elif drop_in.deletions and is_before(settings, DROP_INS_DELETE):
        cause = f"a drop-in cannot take {', '.join(drop_in.deletions)} away from {name}"
        fix = "give kubeslice a value for that too, or delete it from the kubelet's own config"
        findings.append(error("kubelet-not-configurable", cause, fix))
    return findings


def check_proposal(kubelet: NodeKubelet, present: Desired, proposed: Desired) -> list[Finding]:
    """`proposed` is the kubelet's whole input as it would be. With an error, it would exit or do harm."""
    return _check(kubelet, present, proposed)[0]


def _check(kubelet: NodeKubelet, present: Desired, proposed: Desired) -> tuple[list[Finding], ParsedSettings]:
    """Also gives the proposed settings, with the kubelet's version in them."""
    # Before a node joins its cluster, most of the kubelet's input is not there to be checked.
    has_input = bool(kubelet.layers.documents or kubelet.layers.defaults or not kubelet.layers.loads_config)
    context = KubeletContext(proposed, Target(), kubelet, proposed if has_input else None)
    version, answers = ask_kubelet(context)
    context = context.for_kubelet(version)
    faults = errors_in([*answers, *check_config(context.checked.tree()), *check_kubelet_start(context)])
    harms = [*_check_saved_state(present, proposed), *_check_caps(proposed), *_check_pods(present, proposed)]
    return [*faults, *harms], context.settings


def _check_saved_state(present: Desired, proposed: Desired) -> Iterator[Finding]:
    """Under a static policy, the kubelet exits if its saved state does not suit the new reservation."""
    old, new = present.settings, proposed.settings
    cpus = [(settings.reserved_cpus, settings.reserved("cpu").value) for settings in (old, new)]
    changed = {
        "cpu": new.cpu_manager_policy == "static" and cpus[0] != cpus[1],
        "memory": new.memory_manager_policy == "Static"
        and old.numa_reserved_memory != new.numa_reserved_memory,
    }
    for manager in (manager for manager, is_changed in changed.items() if is_changed):
        state = f"{new.root_dir}/{manager}_manager_state"
        if not is_absent(proposed.machine.locate(state)):
            cause = f"{state} is for the present reservation, and the kubelet may exit with another"
            fix = f"drain the node, stop the kubelet, and delete {state}"
            yield error("manager-state-differs", cause, fix)


def _check_caps(proposed: Desired) -> Iterator[Finding]:
    """The kubelet caps a slice whose reservation it enforces, however much is in use there."""
    cgroups = Cgroups.of(proposed.machine)
    for reservation in (each for each in proposed.settings.reservations if each.enforcement == "full"):
        use, unit = read_current_use(cgroups, reservation.slice.path), reservation.slice.unit
        for resource, used, show in (("memory", use.working_set_bytes, show_bytes), ("pid", use.tasks, str)):
            if 0 < (cap := reservation.amount(resource).value) < (used or 0):
                cause = f"the kubelet would enforce {reservation.key}.{resource} of {show(cap)} on {unit}"
                fix = "reserve more, or add --protection full, under which it is no cap"
                yield error("limit-below-use", f"{cause}, which uses {show(used or 0)}", fix, unit)


def _check_pods(present: Desired, proposed: Desired) -> Iterator[Finding]:
    machine, room = proposed.machine, allocatable(proposed.tree())
    cgroups = Cgroups.of(machine)
    use = read_current_use(cgroups, present.settings.kubepods.path)
    running = len(Meter(present.tree(), machine, cgroups, None).pod_paths())
    for used, left, show, what in (
        (use.working_set_bytes or 0, room.memory_bytes, show_bytes, "of memory"),
        (use.tasks or 0, room.pids, str, "PIDs"),
        (running, room.pods, str, "places for pods"),
    ):
        if used > left:
            cause = f"the pods use {show(used)} {what}, and only {show(left)} will be allocatable"
            yield warning("pods-at-risk", f"{cause}, so some could be evicted", _LOWER)
