"""`apply` for the node's own slices: everything but the pods."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from kubeslice.errors import ApplyError, DeadlineError, KubesliceError, RefusedError
from kubeslice.findings import Finding, error, errors_in, info, warning
from kubeslice.host.host import Host
from kubeslice.host.observe import processes_in
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.model.descriptions import describe_role, read_pod_slice, read_role
from kubeslice.model.diff import Step
from kubeslice.model.fit import find_faults
from kubeslice.model.limits import CPU_SHARE, LIMITS, CgroupVersion, cpu_share
from kubeslice.model.names import SliceName
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod
from kubeslice.model.report import Report
from kubeslice.model.tree import PodRequestTotals, Slice
from kubeslice.slices.compare import Goal, goal_for
from kubeslice.slices.disk_cost import DiskCost
from kubeslice.slices.installed_limits import installed_slices, with_installed_limits
from kubeslice.slices.login_floors import pending_login_floors
from kubeslice.slices.needed import needed_slices, readable_kubelets_input
from kubeslice.slices.next_boot import keep_for_next_boot
from kubeslice.slices.rollback import release_adopted, roll_back
from kubeslice.slices.writer import Writer, writing


async def apply_without_pods(
    host: Host, desired: Desired, *, dry_run: bool, force: bool, keep_going: bool, spares_pods: bool = False
) -> Report:
    """With `spares_pods`, the pods' slices are left as they are."""
    async with writing(host, desired.capacity, dry_run=dry_run, force=force) as writer:
        findings = await apply_node(writer, desired, keep_going=keep_going, spares_pods=spares_pods)
    return Report(writer.changes, tuple(dict.fromkeys(findings)))


async def apply_node(
    writer: Writer, desired: Desired, pods: Iterable[Pod] = (), *, keep_going: bool, spares_pods: bool = False
) -> list[Finding]:
    """Bring the node's slices to `desired`, as far as its `mode` allows. `pods` only size the tiers."""
    version = writer.host.cgroups.version
    tree = desired.tree_for(version)
    slices = tree.node_slices(PodRequestTotals.of(pods))
    findings = list(desired.errors or find_faults(tree))
    if desired.mode is ApplyMode.NAMES_ONLY:
        slices = _without_limits(slices, version)
    installed = [] if writer.force else installed_slices(writer.host, desired)
    slices, kept = with_installed_limits(slices, installed)
    findings += kept
    kubelet_input = readable_kubelets_input(desired) if writer.host.is_node else None
    if kubelet_input:
        slices += _needed_by_kubelet(kubelet_input, slices, version)
    findings += await _apply_slices(
        writer, slices, desired.mode, keep_going=keep_going, spares_pods=spares_pods
    )
    if not writer.dry_run and any(SliceName.of_unit(change.unit).in_pod_tree for change in writer.changes):
        writer.host.write_lock.invalidate_caches()
    # On an installed node, typed input may add the floors for logins, but must not lift them.
    if desired.mode is ApplyMode.ALL_LIMITS and (tree.floors.covers_logins or not installed):
        findings += await apply_login_floors(writer, are_wanted=tree.floors.covers_logins)
    # Typed input without --disk-limits must not lift the installed disk limits.
    may_change_disk_limits = desired.is_discovered or desired.options.disk_limits or writer.force
    if desired.mode is ApplyMode.ALL_LIMITS and may_change_disk_limits:
        findings += apply_disk_cost(writer, desired)
    if desired.mode is ApplyMode.NAMES_ONLY:
        cause = "the input has errors, so missing slices are made for the kubelet but no limit is changed"
        findings.append(info("limits-skipped", cause))
    elif desired.mode is ApplyMode.CREATE_ONLY:
        cause = "the config is absent, so missing slices are made and no existing limit is changed"
        findings.append(info("no-input", cause))
    return findings + (await keep_for_next_boot(writer, kubelet_input) if kubelet_input else [])


async def apply_login_floors(writer: Writer, *, are_wanted: bool) -> list[Finding]:
    findings: list[Finding] = []
    for change in await pending_login_floors(writer.host, are_wanted=are_wanted):
        try:
            if not writer.dry_run:
                await writer.host.manager.update(change.unit, {change.property: change.new})
            writer.record([change])
        except ApplyError as failure:
            findings += failure.findings
    return findings


def apply_disk_cost(writer: Writer, desired: Desired | None) -> list[Finding]:
    """With None, it restores the disks' earlier values."""
    if not writer.host.is_system:
        return []
    cost = DiskCost(writer.host)
    changes, findings = cost.pending(desired)
    failures = [] if writer.dry_run else list(cost.carry_out(changes))
    if not failures:
        writer.record(changes)
    return [*findings, *failures]


async def _apply_slices(
    writer: Writer, slices: Sequence[Slice], mode: ApplyMode, *, keep_going: bool, spares_pods: bool
) -> list[Finding]:
    """Without `keep_going`, either every slice is changed or none is."""
    host = writer.host
    kubelet_pid = None if writer.force and mode is not ApplyMode.NAMES_ONLY else await host.kubelet_pid()
    units = await host.manager.units_matching(["*.slice"])
    units.update(await host.manager.units(wanted.unit for wanted in slices))
    findings = [*host.unenforceable(slices), *writer.state.findings(host.target)]

    async def prepare(wanted: Slice) -> tuple[Goal, Step] | None:
        unit = units[wanted.unit]
        goal = goal_for(wanted, unit, mode)
        try:
            step = await writer.compare(goal, unit)
        except RefusedError as refusal:
            findings.extend(refusal.findings)
            return None
        if wanted.in_pod_tree and (kubelet_pid or spares_pods):
            findings.extend(_left_to_kubelet(step, kubelet_pid) if kubelet_pid else ())
            return None
        findings.extend(step.findings)
        return goal, step

    work = [prepared for prepared in await asyncio.gather(*map(prepare, slices)) if prepared]
    if errors_in(findings) and not keep_going:
        raise RefusedError(*findings)
    findings += await _apply_steps(writer, work, keep_going=keep_going)
    if mode is ApplyMode.ALL_LIMITS:
        planned = {wanted.unit for wanted in slices}
        findings += await _release_dropped(
            writer, units, planned, spares_pods=spares_pods or bool(kubelet_pid)
        )
    return findings


def _needed_by_kubelet(
    kubelet_input: Desired, planned: Sequence[Slice], version: CgroupVersion
) -> list[Slice]:
    """The slices that the kubelet exits without, and that the input does not name."""
    needed = {step for name in needed_slices(kubelet_input) for step in name.lineage}
    missing = needed - {wanted.name for wanted in planned}
    slices = [
        wanted
        for wanted in kubelet_input.tree_for(version).node_slices(PodRequestTotals())
        if wanted.name in missing
    ]
    return _without_limits(slices, version) if kubelet_input.errors else slices


def _without_limits(slices: Sequence[Slice], version: CgroupVersion) -> list[Slice]:
    lowest = cpu_share(0, version)  # A tier starts with this weight under any config.
    return [
        attrs.evolve(wanted, limits=lowest if wanted.role == "tier" else {}, derived_from_pods=frozenset())
        for wanted in slices
    ]


async def _apply_steps(writer: Writer, work: list[tuple[Goal, Step]], *, keep_going: bool) -> list[Finding]:
    records = dict(writer.state.original_values)
    findings: list[Finding] = []

    async def roll_back_all() -> list[Finding]:
        units = [goal.wanted.unit for goal, _ in reversed(work)]
        return [finding for unit in units for finding in await roll_back(writer, unit, records.get(unit, {}))]

    for goal, step in work:
        try:
            outcome = await writer.apply_step(goal, step)
            if errors_in(outcome.findings) and not keep_going:
                raise ApplyError(*outcome.findings)
            findings += outcome.findings
        except DeadlineError as failure:
            # A rollback would time out too, because it needs the same unresponsive systemd.
            touched = ", ".join(dict.fromkeys(change.unit for change in writer.changes))
            cause = f"nothing was rolled back; changes were sent for {touched or 'no slice'}"
            raise DeadlineError(*failure.findings, error("not-undone", cause, "apply again")) from failure
        except KubesliceError as failure:
            if not keep_going:
                raise type(failure)(*failure.findings, *findings, *await roll_back_all()) from failure
            findings += failure.findings
            await writer.forget_refused_changes(goal.wanted.unit)
        except Exception:
            if not keep_going:
                await roll_back_all()
            raise
    return findings


def _left_to_kubelet(step: Step, pid: int) -> list[Finding]:
    unit = step.observed.unit
    differences = [change.transition() for change in step.changes if change.property in LIMITS]
    differences += [finding.message for finding in errors_in(step.findings)]
    if unit.active and not differences:
        return []
    state = f"differs from the plan ({'; '.join(differences)})" if unit.active else "is missing"
    cause = f"{unit.name} {state}, and is left to the running kubelet (pid {pid})"
    return [
        warning("kubelet-owns", cause, "restart the kubelet with this config, or pass --force", unit.name)
    ]


async def _release_dropped(
    writer: Writer, units: Mapping[str, Unit], planned: Collection[str], *, spares_pods: bool
) -> list[Finding]:
    """Lift kubeslice's limits from slices that the config no longer names."""
    findings = []
    ours = (name for name, unit in units.items() if unit.ours and unit.active and not read_pod_slice(name))
    for name in sorted({*ours, *writer.state.original_values}.difference(planned), reverse=True):
        if spares_pods and SliceName.of_unit(name).in_pod_tree:
            continue
        unit = units.get(name, Unit(name))
        try:
            findings += await (
                lift_limits(writer, unit) if unit.ours else release_adopted(writer, unit, may_stop=False)
            )
        except (ApplyError, RefusedError) as failure:
            findings += failure.findings
    return findings


async def lift_limits(writer: Writer, unit: Unit) -> list[Finding]:
    role = read_role(unit.description)
    dropped = f"{unit.name} ({role}) is no longer in the config"
    in_pod_tree = SliceName.of_unit(unit.name).in_pod_tree
    if in_pod_tree and await processes_in(writer.host, unit.name):
        cause = f"{dropped}, but keeps its limits, because pods still run in it"
        return [warning("slice-dropped", cause, "drain the node, then apply again", unit.name)]
    lifted = dict.fromkeys(LIMITS if in_pod_tree else unit.limits_claimed)
    for name in CPU_SHARE.values() if role == "tier" else ():
        del lifted[name]  # If the pod tree is configured again, only a pod list could restore the weight.
    findings = await writer.restore(unit, {**lifted, "Description": describe_role(role)})
    cause = f"{dropped}: it runs on, without kubeslice's limits"
    return [*findings, info("slice-dropped", cause, subject=unit.name)]
