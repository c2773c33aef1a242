"""`apply` for the node's own slices: everything but the pods."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence

import attrs

from kubeslice.errors import ApplyError, DeadlineError, KubesliceError, RefusedError
from kubeslice.findings import Finding, error, errors_in, info, warning
from kubeslice.model.changes import Step, Unit
from kubeslice.model.limits import LIMITS, MEMORY_CAP
from kubeslice.model.names import SliceName
from kubeslice.model.pods import read_pod_slice
from kubeslice.model.slices import OWNER_MARK, Demand, Layout, Slice
from kubeslice.node.undoing import give_back, undo
from kubeslice.node.writer import Goal, Writer


def goal_for(wanted: Slice, unit: Unit, layout: Layout, *, configured: bool, kubelet_runs: bool) -> Goal:
    """The slice, less the limits that this caller has no say in."""
    if not configured:
        return Goal(wanted, keep=LIMITS)
    keep = set(wanted.follows_pods if unit.active else ())
    enforced = (each.slice for each in layout.policy.reservations if each.enforcement == "full")
    if kubelet_runs and wanted.name in enforced:
        # The kubelet caps this slice in spite of --protect, and by default newer ones give it a floor.
        keep.update(
            name for name in (*MEMORY_CAP.values(), "MemoryMin", "TasksMax") if not wanted.limits.get(name)
        )
    return Goal(wanted, keep)


async def provision(
    writer: Writer,
    layout: Layout,
    slices: Sequence[Slice],
    *,
    configured: bool,
    kubelet_pid: int | None,
    keep_going: bool,
) -> list[Finding]:
    """Bring the slices to the plan. Without `keep_going`, all of them or none."""
    host = writer.host
    units = await host.manager.units_matching(["*.slice"])
    units.update(await host.manager.units(each.unit for each in slices))
    findings = [*host.unenforceable(slices), *writer.state.findings()]

    async def prepare(wanted: Slice) -> tuple[Goal, Step] | None:
        unit = units[wanted.unit]
        goal = goal_for(wanted, unit, layout, configured=configured, kubelet_runs=bool(kubelet_pid))
        try:
            step = await writer.prepare(goal, unit)
        except RefusedError as refusal:
            findings.extend(refusal.findings)
            return None
        if kubelet_pid and wanted.in_pod_tree:
            findings.extend(_left_to_kubelet(step, kubelet_pid))
            return None
        findings.extend(step.findings)
        return goal, step

    work = [each for each in await asyncio.gather(*map(prepare, slices)) if each]
    if errors_in(findings) and not keep_going:
        raise RefusedError(*findings)
    findings += await _carry_out(writer, work, keep_going=keep_going)
    if configured:
        planned = {each.unit for each in slices}
        findings += await _release_dropped(writer, units, planned, kubelet_runs=bool(kubelet_pid))
    return findings


async def provision_bare(writer: Writer, layout: Layout) -> list[Finding]:
    """Make the slices and their controllers, with no limit: a faulty config is trusted no further."""
    slices = [
        attrs.evolve(each, limits={}, follows_pods=frozenset()) for each in layout.node_slices(Demand())
    ]
    kubelet_pid = await writer.host.kubelet_pid()
    findings = await provision(
        writer, layout, slices, configured=False, kubelet_pid=kubelet_pid, keep_going=True
    )
    verb = "would be" if writer.dry_run else "are"
    cause = f"the slices {verb} there in spite of this, so that a kubelet can start, but no limit is changed"
    return [*findings, info("limits-skipped", cause)]


async def _carry_out(writer: Writer, work: list[tuple[Goal, Step]], *, keep_going: bool) -> list[Finding]:
    records = dict(writer.state.earlier)
    findings: list[Finding] = []
    for goal, step in work:
        try:
            outcome = await writer.reach(goal, step)
            if errors_in(outcome.findings) and not keep_going:
                raise ApplyError(*outcome.findings)
            findings += outcome.findings
        except DeadlineError as failure:
            # Undoing would only wait on the same systemd.
            touched = ", ".join(dict.fromkeys(change.unit for change in writer.changes))
            cause = f"nothing was put back; changes were sent for {touched or 'no slice'}"
            raise DeadlineError(*failure.findings, error("not-undone", cause, "apply again")) from failure
        except KubesliceError as failure:
            if keep_going:
                findings += failure.findings
                continue
            for done, _ in reversed(work):
                findings += await undo(writer, done.wanted.unit, records.get(done.wanted.unit, {}))
            raise type(failure)(*failure.findings, *findings) from failure
    return findings


def _left_to_kubelet(step: Step, pid: int) -> list[Finding]:
    unit = step.observed.unit
    differences = [change.transition() for change in step.changes if change.property in LIMITS]
    differences += [finding.message for finding in errors_in(step.findings)]
    if unit.active and not differences:
        return []
    how = f"differs from the plan ({'; '.join(differences)})" if unit.active else "is missing"
    cause = f"{unit.name} {how}, and is left to the running kubelet (pid {pid})"
    return [
        warning("kubelet-owns", cause, "restart the kubelet with this config, or pass --force", unit.name)
    ]


async def _release_dropped(
    writer: Writer, units: Mapping[str, Unit], planned: Collection[str], *, kubelet_runs: bool
) -> list[Finding]:
    """Lift kubeslice's limits from slices that the config no longer names."""
    findings = []
    ours = (name for name, unit in units.items() if unit.ours and unit.active and not read_pod_slice(name))
    for name in sorted({*ours, *writer.state.earlier}.difference(planned), reverse=True):
        if kubelet_runs and "kubepods" in SliceName.of_unit(name).stem.split("-"):
            continue
        unit = units.get(name, Unit(name))
        try:
            if not unit.ours:
                findings += await give_back(writer, unit)
                continue
            findings += await writer.restore(unit, dict.fromkeys(LIMITS))
            cause = f"{name} ({unit.description.removeprefix(OWNER_MARK)}) is no longer in the config"
            findings.append(
                info("slice-dropped", f"{cause}: it has no limits now, and runs on", subject=name)
            )
        except (ApplyError, RefusedError) as failure:
            findings += failure.findings
    return findings
