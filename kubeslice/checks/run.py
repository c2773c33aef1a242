"""`check`: run each kind of check, and sort the findings."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from kubeslice.boot.kubelet_route import can_add_flags
from kubeslice.boot.record import has_boot_unit
from kubeslice.checks.boot import check_next_boot
from kubeslice.checks.causes import (
    why_nothing_is_applied,
    with_one_recommendation,
    without_repeats,
    without_symptoms,
)
from kubeslice.checks.cgroupfs import check_cgroup_version, check_controllers, check_huge_pages
from kubeslice.checks.context import BusContext, CheckContext
from kubeslice.checks.daemons import check_daemons
from kubeslice.checks.disks import check_disks
from kubeslice.checks.kubelet import check_kubelet_input, differences
from kubeslice.checks.kubelet_answers import Answers, ask_kubelet
from kubeslice.checks.kubelet_start import check_kubelet_start
from kubeslice.checks.kubelet_unit import check_kubelet_unit
from kubeslice.checks.limits import check_limits
from kubeslice.checks.outranked import check_outranked
from kubeslice.checks.pods import check_next_start
from kubeslice.checks.protection import check_protection, check_reservations
from kubeslice.checks.runtimes import check_runtimes
from kubeslice.checks.slices import check_kubelets_slices, check_slices
from kubeslice.checks.unasked import check_unasked
from kubeslice.config.arguments import Inputs
from kubeslice.errors import UnavailableError, bad_argument
from kubeslice.findings import FATAL_TO_THE_KUBELET, Finding, info, warning
from kubeslice.host.host import Host
from kubeslice.host.observe import find_cgroupfs_pods
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.evaluate import kubelets_input
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.model.daemons import find_daemon_cgroup_faults
from kubeslice.model.fit import find_faults
from kubeslice.model.kubelet_versions import parse_version
from kubeslice.model.parsed_settings import KubeletVersion
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree
from kubeslice.protection.advice import protect_command
from kubeslice.protection.verdict import Verdict, judge_protection
from kubeslice.tasks import running_loop

_ORDER = ("error", "warning", "info")


class CheckResult(NamedTuple):
    findings: tuple[Finding, ...]
    protection: tuple[Verdict, ...]


async def check(
    config: NodeConfig | None = None,
    *,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str | os.PathLike[str] = "",
    kubelet_version: str | None = None,
    kubelet: str | os.PathLike[str] | None = None,
) -> tuple[Finding, ...]:
    """Everything that is wrong with the node, errors first. It changes nothing, and needs no root.

    With no `config`, it reads the node's, as the command does. With no bus, it checks the files and says
    what it left out. It asks the node's kubelet whether its input is valid, or the program that `kubelet`
    names. With a `kubelet_version`, such as `"1.34"`, it asks none. The other arguments are `connect`'s.
    """
    version, source = parse_version(kubelet_version), Inputs() if config is None else config
    desired = resolve(source, root=root, capacity=capacity, allow_image=True, kubelet_version=version)
    running_loop()
    other = None if kubelet is None else os.fspath(kubelet)
    return (await run_checks(desired, Target(user, bus_address, timeout), version, other)).findings


async def run_checks(
    desired: Desired, target: Target, version: KubeletVersion | None, other_kubelet: str | None = None
) -> CheckResult:
    desired.raise_if_unreadable()
    if version and other_kubelet is not None:
        raise bad_argument("--kubelet and --kubelet-version both name the kubelet", "give one of them")
    context = _context_for(desired, target)
    answers = Answers(version) if version else await asyncio.to_thread(ask_kubelet, context, other_kubelet)
    context, about_pods = check_next_start(context.for_kubelet(answers.version))
    findings = [*about_pods, *check_outranked(desired, context.kubelets_input)]
    if context.kubelet and not answers.has_judged:
        findings += check_unasked(context.kubelet, context.settings)
    try:
        host = await Host.open(target, desired.machine)
    except UnavailableError as failure:
        cgroups = Cgroups.of(desired.machine)
        findings += _check_files(context, cgroups, is_node=bool(context.kubelet))
        findings += check_controllers(cgroups) if context.kubelet else ()
        findings.append(_about_missing_bus(desired, failure.findings[0]))
    else:
        cgroups = host.cgroups
        with contextlib.closing(host.bus):
            findings += await _check_node(await BusContext.of(context, host))

    is_held_back = any(finding.severity == "warning" for finding in about_pods)
    findings = without_symptoms(without_repeats(findings, answers.findings), is_held_back=is_held_back)
    if context.kubelet and desired.is_discovered and not has_boot_unit(desired.machine):
        findings = with_one_recommendation(findings, protect_command(desired))
    verdicts = judge_protection(context.desired, cgroups)
    if cause := why_nothing_is_applied(findings):
        verdicts = tuple(verdict._replace(fix=verdict.fix and cause.fix) for verdict in verdicts)
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity))
    return CheckResult(tuple(ordered), verdicts)


def _context_for(desired: Desired, target: Target) -> CheckContext:
    # The kubelet of this machine has nothing to do with a user's systemd or a sandbox.
    if target.user or (target.bus_address and not desired.machine.root):
        return CheckContext(desired, target)
    return CheckContext(desired, target, desired.node.configured_kubelet, kubelets_input(desired))


def _about_missing_bus(desired: Desired, obstacle: Finding) -> Finding:
    if desired.machine.is_image:
        return info("checks-left-out", "an image has no systemd, so only its files were checked")
    left_out = "slices, drift, daemons, the runtime's driver, use and the next boot"
    cause = f"only the config was checked, and not {left_out}: {obstacle.message}"
    return warning("checks-left-out", cause, obstacle.fix)


def check_config(tree: SliceTree, *, are_moved: bool, can_follow: bool = False) -> list[Finding]:
    about_cgroups = find_daemon_cgroup_faults(tree.settings, are_moved=are_moved, can_follow=can_follow)
    return [
        finding.with_severity("error") if finding.code in FATAL_TO_THE_KUBELET else finding
        for finding in (*find_faults(tree), *about_cgroups)
    ]


def _check_files(context: CheckContext, cgroups: Cgroups, *, is_node: bool) -> list[Finding]:
    """The checks that need no bus. The machine itself is checked only if it is meant to run a kubelet."""
    desired, kubelet_input = context.desired, context.kubelets_input
    tree = desired.tree_for(cgroups.version)
    are_moved = has_boot_unit(desired.machine) or not context.kubelet
    can_follow = are_moved and can_add_flags(desired.kubelet) and not desired.options.kubelet_drop_in
    findings = check_config(tree, are_moved=are_moved, can_follow=can_follow)
    if not desired.settings.provenance.is_complete:
        findings.append(info("no-input", "the config is absent, so no limit was compared", "give --config"))
    if kubelet_input and not kubelet_input.unreadable:
        # The faults of the kubelet's own input stop it, whichever input was checked.
        faults = check_config(
            kubelet_input.tree_for(cgroups.version), are_moved=are_moved, can_follow=can_follow
        )
        findings += (
            finding for finding in faults if finding.severity == "error" or finding.code == "flags-dropped"
        )
    findings += check_cgroup_version(
        tree.settings if tree.settings.fail_cgroup_v1 else context.settings, tree.version
    )
    findings += check_kubelet_input(context)
    # What counts is what the kubelet reserves. A faulty or absent config says nothing about that.
    reserving = kubelet_input or desired
    is_absent = context.kubelet and context.kubelet.absent and desired.mode is ApplyMode.CREATE_ONLY
    is_partial = any(
        finding.code == "part-not-read" and finding.severity != "info"
        for finding in reserving.settings.findings
    )
    if not (reserving.errors or is_absent or is_partial):
        findings += check_reservations(reserving, desired)
    if is_node:
        findings += check_kubelet_start(context)
        findings += check_huge_pages(tree)
        findings += find_cgroupfs_pods(cgroups, context.settings)
    return findings


async def _check_node(context: BusContext) -> list[Finding]:
    host, kubelet_input = context.host, context.kubelets_input
    findings = await check_kubelet_unit(context, host)
    findings += _check_files(context, host.cgroups, is_node=context.host.is_node or bool(context.kubelet))
    findings += [*await check_slices(context), *await check_daemons(context), *check_limits(context)]
    findings += [*await check_protection(context), *check_disks(context)]
    if kubelet_input and (differences(context.desired, kubelet_input) or not context.compares_limits):
        findings += await check_kubelets_slices(context, kubelet_input, findings)

    left_out = ["drift, until the config's errors are corrected"] if context.desired.errors else []
    if context.host.is_node:
        findings += [*await check_runtimes(context), *await check_next_boot(context)]
    else:
        left_out.append("the runtime's driver and the next boot, as this is not the machine's own systemd")
    if absent := sorted({"cpu", "memory", "pids"} - host.cgroups.controllers):
        left_out.append(f"the kernel's limits and use for {', '.join(absent)}, as it has no such controller")
    return [*findings, *(info("checks-left-out", f"not checked: {what}") for what in left_out)]
