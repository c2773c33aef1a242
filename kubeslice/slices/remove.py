"""`remove` reverses `apply`, but never stops a slice in which something runs."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping

from kubeslice.errors import ApplyError, RefusedError
from kubeslice.findings import Finding, error, info
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.limits import LIMITS, show_value
from kubeslice.model.names import SliceName
from kubeslice.model.observed import Unit
from kubeslice.model.parsed_settings import ParsedSettings
from kubeslice.model.report import Report
from kubeslice.slices.apply import apply_disk_cost, apply_login_floors, apply_node, lift_limits
from kubeslice.slices.needed import needed_slices, readable_kubelets_input
from kubeslice.slices.next_boot import keep_for_next_boot
from kubeslice.slices.rollback import release_adopted
from kubeslice.slices.writer import Writer, writing
from kubeslice.tasks import for_each


async def remove_slices(
    host: Host, desired: Desired, *, dry_run: bool, lift_occupied: bool = False
) -> Report:
    """With `lift_occupied`, a slice in which something runs loses kubeslice's limits, and is no error."""
    kubelet_input = readable_kubelets_input(desired) if host.is_node else None
    names = needed_slices(kubelet_input) if kubelet_input else []
    needed = {step.unit for name in names for step in name.lineage}
    async with writing(host, desired.capacity, dry_run=dry_run) as writer:
        if kubelet_input and needed and lift_occupied:
            # The slices that stay get the limits that the kubelet's own input asks for, and no others.
            await apply_node(writer, kubelet_input, keep_going=True)
        findings = await _remove(writer, desired.settings, needed, lift_occupied=lift_occupied)
        findings += await apply_login_floors(writer, are_wanted=False)
        findings += apply_disk_cost(writer, None)
        findings += await keep_for_next_boot(writer, kubelet_input) if kubelet_input else []
    return Report(writer.changes, tuple(dict.fromkeys(findings)))


async def _remove(
    writer: Writer, settings: ParsedSettings, needed: Collection[str], *, lift_occupied: bool
) -> list[Finding]:
    """The slices are known by their Description and the state file, whatever config made them."""
    host, state = writer.host, writer.state
    host.write_lock.invalidate_caches()
    units = await host.manager.units_matching(["*.slice"])
    kubelet_pid = await host.kubelet_pid()
    findings: list[Finding] = []

    async def remove_one(name: str) -> None:
        unit = units.get(name, Unit(name))
        try:
            if kubelet_pid and SliceName.of_unit(name).in_pod_tree:
                cause = f"the pods' slices are left to the running kubelet (pid {kubelet_pid})"
                findings.append(info("kubelet-owns", cause))
                if lift_occupied:
                    # The restarted kubelet has set its own limits, so the record is out of date.
                    state.put(name, {})
            elif name in needed:
                findings.append(
                    info("slice-needed", f"{name} stays, since the kubelet exits without it", "", name)
                )
            elif name in state.original_values and not unit.ours:
                left = await release_adopted(writer, unit, may_stop=True)
                findings.extend(
                    finding for finding in left if not lift_occupied or finding.code != "slice-occupied"
                )
            elif occupied := await writer.stop(unit):
                findings.extend(await lift_limits(writer, unit) if lift_occupied else [occupied])
        except (ApplyError, RefusedError) as failure:
            findings.extend(failure.findings)

    names = {*state.original_values, *(name for name in units if _is_ours(name, units))}
    deepest_first = sorted(names, key=lambda name: (-name.count("-"), name))
    for _, level in itertools.groupby(deepest_first, key=lambda name: name.count("-")):
        await for_each(list(level), remove_one)
    if state.damaged:
        findings += await _unrecorded_limits(writer, units, settings)
        if not writer.dry_run:
            state.damaged = False
            state.save()
    return findings


def _is_ours(name: str, units: Mapping[str, Unit]) -> bool:
    """Whether kubeslice made this slice, or it is a pod's slice in a tier that kubeslice made."""
    if units[name].ours:
        return True
    parent = units.get(SliceName.of_unit(name).parent.unit)
    return bool(units[name].active and read_pod_slice(name) and parent and parent.ours)


async def _unrecorded_limits(
    writer: Writer, units: Mapping[str, Unit], settings: ParsedSettings
) -> list[Finding]:
    """Report limits that kubeslice may or may not have set, because the state file is damaged."""
    findings = []
    candidates = {
        "system.slice",
        settings.kubepods.unit,
        *(reservation.slice.unit for reservation in settings.reservations),
    }
    for name in sorted(candidates.intersection(units)):
        if units[name].ours:
            continue
        properties = await writer.host.manager.slice_properties(name)
        limits = {key: value for key, value in properties.items() if key in LIMITS and value is not None}
        if limits:
            shown = ", ".join(f"{key} {show_value(key, value)}" for key, value in limits.items())
            cause = f"{name} keeps {shown}: the state file was damaged, so the earlier values are unknown"
            resets = (f"{LIMITS[key].unit_file_name or key}=" for key in limits)
            fix = writer.host.target.systemctl("set-property", "--runtime", name, *resets)
            findings.append(error("state-damaged", cause, fix, name))
    return findings
