"""The third step of `install` and `uninstall`: find what the change would harm."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Mapping, Sequence

from kubeslice.boot.units import patterns_of
from kubeslice.checks.kubelet import KubeletContext
from kubeslice.config.arguments import Inputs
from kubeslice.findings import Finding, error
from kubeslice.formats.text import is_absent
from kubeslice.gate.fit import check_change
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.installer.proposal import KubeletState, Proposal
from kubeslice.installer.recording import on_node
from kubeslice.installer.survey import Survey
from kubeslice.installer.would_start import find_start_faults
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.usage import read_current_use
from kubeslice.model.limits import MEMORY_CAP
from kubeslice.model.names import SliceName
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import show_bytes
from kubeslice.model.target import Target
from kubeslice.model.tree import PodRequestTotals
from kubeslice.usage.meter import Meter

FORCEABLE = ("pods-at-risk", "requests-unknown", "limit-below-use")
"""The harms to which `install --force` consents."""


def check_input(typed: Inputs, proposal: Proposal, node: Survey) -> Iterator[Finding]:
    """Newly typed input that would have no effect. What is installed can always be renewed."""
    desired, record, earlier = proposal.desired, proposal.record, node.installed.record or Inputs()
    if not (desired and record):
        return
    if typed.disk_limits and not record.protect:
        yield error(
            "protect-ineffective", "--disk-limits has no effect without protection", "add --protection full"
        )
    # Before a node joins its cluster, a file may still be on its way.
    has_joined = node.kubelet and node.kubelet.process and not node.kubelet.absent
    for path in (on_node(path, node.installed.root) for path in typed.files):
        if has_joined and path not in earlier.files and is_absent(node.machine.locate(path)):
            yield error(
                "input-absent", f"{path} does not exist", "correct the path, or copy the file there first"
            )
    if record.kubelet_drop_in or desired.mode is not ApplyMode.ALL_LIMITS:
        return
    fix, settings = "add --configure-kubelet", desired.settings
    after = proposal.after
    is_known = after and not after.kubelet.absent and (after.kubelet.has_config or after.kubelet.command)
    differences = KubeletContext(desired, Target(), *after).differences if after and is_known else []
    if differences and typed.has_config and record.as_arguments() != earlier.as_arguments():
        cause = f"the kubelet would overwrite these settings with its own, in which {'; '.join(differences)}"
        yield error("kubelet-input-differs", cause, fix)
    elif record.protect and not earlier.protect and desired.tree().protects:
        if not settings.reserved("memory"):
            cause = "no memory is reserved, so there is nothing to protect the daemons with"
            yield error("protect-ineffective", cause, f"{fix}, which reserves some")
        elif is_known and any(found.enforcement != "none" for found in settings.reservations):
            cause = "the kubelet enforces a reservation, and so would overwrite its protection"
            yield error("protect-overridden", cause, fix)


def check_harms(proposal: Proposal, node: Survey, pods: Sequence[Pod] | None) -> Iterator[Finding]:
    before, after = proposal.before, proposal.after
    if before and after and before.own.written != after.own.written:
        # The way back is barred only by faults that it brings.
        yield from check_kubelet(before, after, pods, only_new_faults=not proposal.desired)
    moves = {name: node.unit_files.own_slice(name)[0] for name in node.installed.services}
    moves.update((name, home) for name, home in proposal.placed.items() if home)
    for desired in filter(None, (proposal.desired, after and after.own)):
        yield from check_caps(desired, moves)


def check_kubelet(
    before: KubeletState, after: KubeletState, pods: Sequence[Pod] | None, *, only_new_faults: bool
) -> Iterator[Finding]:
    """Whether the kubelet would start with its new input, and would keep its pods."""
    faults = find_start_faults(*after)
    anyway = find_start_faults(*before) if faults and only_new_faults else ()
    yield from (fault for fault in faults if fault not in anyway)
    yield from _check_saved_state(before.own, after.own)
    yield from check_change(before.kubelet, before.own, after.own, pods)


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


def check_caps(desired: Desired, moves: Mapping[str, SliceName]) -> Iterator[Finding]:
    """An enforced reservation is a cap, which must hold what is in its slice and what will move there."""
    tree, cgroups = desired.tree(), Cgroups.of(desired.machine)
    running = list(Meter(tree, desired.machine, cgroups, None).services())
    for capped in (found for found in tree.node_slices(PodRequestTotals()) if not found.in_pod_tree):
        patterns = patterns_of(name for name, home in moves.items() if capped.name.contains(home))
        arriving = [
            (name, path)
            for name, path in running
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
            and not path.startswith(f"{capped.path}/")
        ]
        uses = [read_current_use(cgroups, path) for path in (capped.path, *(path for _, path in arriving))]
        memory, tasks = sum(use.working_set_bytes or 0 for use in uses), sum(use.tasks or 0 for use in uses)
        for limit, used, show in ((MEMORY_CAP[tree.version], memory, show_bytes), ("TasksMax", tasks, str)):
            if (cap := capped.limits.get(limit)) and cap < used:
                users = " and ".join(dict.fromkeys(name for name, _ in arriving))
                cause = f"enforcing {capped.role} gives {capped.unit} a {limit} of {show(cap)}, but it "
                cause += f"would use {show(used)} with {users} in it" if users else f"uses {show(used)}"
                fix = "reserve more, or add --protection full --configure-kubelet, under which it is no cap"
                yield error("limit-below-use", cause, fix, capped.unit)
