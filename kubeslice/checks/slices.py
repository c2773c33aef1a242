"""The node's slices: whether the kubelet will find them, and whether they hold the wanted values."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import attrs

from kubeslice.checks.context import BusContext
from kubeslice.checks.kubelet import differences, fix_for_differences
from kubeslice.errors import RefusedError
from kubeslice.findings import Finding, Severity, error, errors_in, info, warning
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import KUBELET_CONTROLLERS
from kubeslice.model.diff import Step
from kubeslice.model.limits import ACCOUNTING, LIMITS, Value, show_value
from kubeslice.model.report import Change
from kubeslice.model.tree import PodRequestTotals, Slice
from kubeslice.slices.compare import compare, goal_for, lacks_cpuset
from kubeslice.slices.state_file import StateFile

# On v1, systemd prefers these newer settings whenever they are set.
_SUCCESSORS = {"MemoryLimit": "MemoryMax", "CPUShares": "CPUWeight"}


async def check_slices(context: BusContext) -> list[Finding]:
    host, tree = context.host, context.tree
    slices = tree.node_slices(PodRequestTotals())
    units = await host.manager.units(wanted.unit for wanted in slices)
    kubelet_pid = await host.kubelet_pid()
    try:
        state = StateFile(host.state_dir)
    except RefusedError as refusal:
        return list(refusal.findings)
    findings = [*host.unenforceable(slices), *state.findings(host.target)]
    for wanted in slices:
        unit = units[wanted.unit]
        goal = goal_for(wanted, unit, context.desired.mode)
        try:
            step = await compare(host, state, goal, unit)
        except RefusedError as refusal:
            findings += refusal.findings
            continue
        findings += _overrides(context, step) if context.compares_limits else ()
        if kubelet_pid and wanted.in_pod_tree:
            findings += _differences_under_kubelet(context, step, kubelet_pid)
        elif not unit.active:
            parent = units.get(wanted.name.parent.unit)
            findings += _absence(context, wanted, has_parent=not parent or parent.active)
        else:
            findings += [*_controllers(context, wanted), *_drift(context, step)]
    return findings


async def check_kubelets_slices(
    context: BusContext, kubelet_input: Desired, known: Sequence[Finding]
) -> list[Finding]:
    """The slices that the kubelet's own input demands, where that is not the input that was checked."""
    context = attrs.evolve(context, tree=kubelet_input.tree_for(context.tree.version))
    needed = [
        wanted for wanted in context.tree.node_slices(PodRequestTotals()) if _needed_as(context, wanted)
    ]
    units = await context.host.manager.units(wanted.unit for wanted in needed) if needed else {}
    findings: list[Finding] = []
    for wanted in needed:
        is_active = units[wanted.unit].active
        findings += _controllers(context, wanted) if is_active else _absence(context, wanted, has_parent=True)
    reported = {(finding.code, finding.subject) for finding in errors_in(known)}
    new = (finding for finding in errors_in(findings) if (finding.code, finding.subject) not in reported)
    return [attrs.evolve(finding, fix=fix_for_differences(context.desired)) for finding in new]


def _needed_as(context: BusContext, wanted: Slice) -> str | None:
    """The setting for which the kubelet demands this slice. The kubelet never makes that slice itself."""
    settings = context.tree.settings
    if wanted.name == settings.root and settings.cgroups_per_qos:
        return "cgroupRoot"
    enforced = (reservation for reservation in settings.reservations if reservation.enforcement != "none")
    return next(
        (f"{reservation.key}Cgroup" for reservation in enforced if reservation.slice == wanted.name), None
    )


def _absence(context: BusContext, wanted: Slice, *, has_parent: bool) -> Iterator[Finding]:
    key = _needed_as(context, wanted)
    if not key and (wanted.role == "parent" or (wanted.role == "tier" and not has_parent)):
        return
    if os.path.isdir(context.host.cgroups.directory("systemd", wanted.path)):
        code, state = "slice-inactive", "is a directory with no active unit behind it"
    else:
        code, state = "slice-missing", "does not exist"
    fix = f"run `{context.apply_command}`"
    if key:
        place = context.tree.settings.provenance.place(key)
        yield error(code, f"{place}: {wanted.path} {state}, so the kubelet will exit", fix, wanted.unit)
    else:
        yield warning(code, f"{wanted.path} {state}; the kubelet can start without it", fix, wanted.unit)


def _controllers(context: BusContext, wanted: Slice) -> Iterator[Finding]:
    cgroups, key = context.host.cgroups, _needed_as(context, wanted)
    if not key:
        return
    missing = set(cgroups.controllers.intersection(KUBELET_CONTROLLERS) - cgroups.controllers_of(wanted.path))
    parent = wanted.name.parent
    # On v1 the kubelet fills the slice's own cpuset, which the kernel refuses below an empty one.
    if parent.stem and lacks_cpuset(context.host, parent):
        missing.add("cpuset")
    if not missing:
        return
    # When the kubelet makes kubepods, its siblings get the controllers too. It checks cgroupRoot before that.
    by_luck = cgroups.version == 2 and not parent.stem and key != "cgroupRoot"
    severity: Severity = "warning" if by_luck else "error"
    outcome = "it gets them only as a side effect of kubepods" if by_luck else "the kubelet will exit"
    cause = f"{wanted.path} lacks the controllers {', '.join(sorted(missing))}: {outcome}"
    yield Finding("controllers-missing", severity, cause, f"run `{context.apply_command}`", wanted.unit)


def _drift(context: BusContext, step: Step) -> Iterator[Finding]:
    observed, fix = step.observed, f"run `{context.apply_command}`"
    unit = observed.unit.name
    yield from errors_in(step.findings)
    for change in step.changes:
        if change.property in LIMITS:
            only_kernel = observed.properties.get(change.property) == change.new
            cause = f"{unit}: {_wanted_and_found(step, change)}"
            yield error("kernel-drift" if only_kernel else "drift", cause, fix, unit)
    if off := [change.property for change in step.changes if change.property in ACCOUNTING]:
        yield warning("accounting-off", f"{unit} runs without {', '.join(off)}", fix, unit)


def _wanted_and_found(step: Step, change: Change) -> str:
    name, observed = change.property, step.observed
    values: dict[str, Value] = {"should be": change.new, "systemd has": observed.properties.get(name)}
    if name in observed.kernel:
        values["the kernel has"] = observed.kernel[name]
    rounded = {show_value(name, value) for value in values.values()}
    look_alike = len(rounded) == 1
    shown = (f"{whose} {value if look_alike else show_value(name, value)}" for whose, value in values.items())
    return f"{name} {', '.join(shown)}"


def _differences_under_kubelet(context: BusContext, step: Step, pid: int) -> Iterator[Finding]:
    unit = step.observed.unit
    changes = [_wanted_and_found(step, change) for change in step.changes if change.property in LIMITS]
    if unit.active and changes:
        cause = f"{unit.name} is the running kubelet's (pid {pid}), and differs: {'; '.join(changes)}"
        fix = f"if the config has changed, run `{context.systemctl('restart', context.unit)}`"
        if differences(context.desired, context.kubelets_input):
            fix = "give the kubelet this input first: a restart alone changes nothing"
        yield info("kubelet-owns", cause, fix, unit.name)


def _overrides(context: BusContext, step: Step) -> Iterator[Finding]:
    unit = step.observed.unit.name
    winners = context.drop_ins.winners(unit)
    for name, value in step.target.items():
        winner = winners.get(_SUCCESSORS.get(name, name)) or winners.get(name)
        if name in LIMITS and winner and not isinstance(value, str) and not winner.means(name, value):
            cause = f"{winner}, which wins over {unit}'s {name} of {show_value(name, value)} at every reload"
            reload = context.systemctl("daemon-reload")
            fix = f"delete that line, then run `{reload} && {context.apply_command}`"
            yield warning("drop-in-overrides", cause, fix, unit)
