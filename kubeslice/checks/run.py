"""`check`: run each kind of check, and sort the findings."""

from __future__ import annotations

import os
from collections.abc import Mapping

import attrs

from kubeslice.checks.boot import check_next_boot
from kubeslice.checks.context import CheckContext
from kubeslice.checks.daemons import check_daemons
from kubeslice.checks.limits import check_limits
from kubeslice.checks.runtimes import check_runtimes
from kubeslice.checks.slices import check_slices
from kubeslice.errors import UnavailableError
from kubeslice.findings import Finding, error, info, warning
from kubeslice.host.host import Host
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.model.daemons import find_daemon_cgroup_faults
from kubeslice.model.fit import find_faults
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree

_ORDER = ("error", "warning", "info")
# Elsewhere these are warnings, because kubeslice itself can still read the file.
_FATAL_TO_THE_KUBELET = ("kubelet-refuses", "unquoted-number")


async def check(
    config: NodeConfig | None = None,
    *,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str | os.PathLike[str] = "",
) -> tuple[Finding, ...]:
    """Everything that is wrong with the node, errors first. It changes nothing, and needs no root.

    With no `config`, it reads the node's own, as the command does. With no bus, it checks the config and
    says what it left out. The other arguments are those of `connect`.
    """
    desired = resolve(Inputs() if config is None else config, root=root, capacity=capacity)
    return await run_checks(desired, Target(user, bus_address, timeout))


async def run_checks(desired: Desired, target: Target) -> tuple[Finding, ...]:
    desired.raise_if_unreadable()
    try:
        host = await Host.open(target, desired.machine)
    except UnavailableError as failure:
        obstacle = failure.findings[0]
        left_out = "slices, controllers, drift, daemons, the runtime's driver, use and the next boot"
        cause = f"only the config was checked, and not {left_out}: {obstacle.message}"
        findings = _check_config(desired.tree())
        findings.append(warning("checks-left-out", cause, obstacle.fix))
    else:
        try:
            findings = await _check_node(await CheckContext.gather(desired, host))
        finally:
            host.bus.close()
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity)))


def _check_config(tree: SliceTree) -> list[Finding]:
    findings = [
        attrs.evolve(each, severity="error") if each.code in _FATAL_TO_THE_KUBELET else each
        for each in (*find_faults(tree), *find_daemon_cgroup_faults(tree.settings))
    ]
    settings = tree.settings
    if not settings.provenance.is_complete:
        findings.append(info("no-input", "the config is absent, so no limit was compared", "give --config"))
    if tree.version == 1 and settings.fail_cgroup_v1 is not False:
        fix = "boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false"
        if settings.fail_cgroup_v1:
            cause = f"{settings.provenance.place('failCgroupV1')} is true, and this machine has cgroup v1"
            findings.append(error("cgroup-v1", cause, fix))
        else:
            cause = "this machine has cgroup v1, on which a kubelet from 1.35 on refuses to start by default"
            findings.append(warning("cgroup-v1", cause, fix))
    return findings


async def _check_node(context: CheckContext) -> list[Finding]:
    findings = _check_config(context.tree)
    findings += [*await check_slices(context), *await check_daemons(context), *check_limits(context)]

    left_out = ["drift, until the config's errors are corrected"] if context.desired.errors else []
    if context.is_node:
        findings += [*await check_runtimes(context), *await check_next_boot(context)]
    else:
        left_out.append("the runtime's driver and the next boot, as this is not the machine's own systemd")
    if absent := sorted({"cpu", "memory", "pids"} - context.host.cgroups.controllers):
        left_out.append(f"the kernel's limits and use for {', '.join(absent)}, as it has no such controller")
    return [*findings, *(info("checks-left-out", f"not checked: {what}") for what in left_out)]
