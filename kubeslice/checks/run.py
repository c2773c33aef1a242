"""`check`: will the kubelet start, has anything drifted, is anything in danger. Nothing here writes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import attrs

from kubeslice.checks.boot import check_next_boot
from kubeslice.checks.context import Case, CheckContext
from kubeslice.checks.daemons import check_daemons
from kubeslice.checks.limits import check_limits
from kubeslice.checks.runtimes import check_runtimes
from kubeslice.checks.slices import check_slices
from kubeslice.config.settings import Settings
from kubeslice.errors import UnavailableError
from kubeslice.findings import Finding, error, errors_in, info, warning
from kubeslice.host.host import DEFAULT_TIMEOUT_SECONDS, Host
from kubeslice.inputs.discovery import Inputs
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.model.daemons import find_daemon_cgroup_faults
from kubeslice.model.fit import find_faults
from kubeslice.model.tree import SliceTree
from kubeslice.systemd.address import default_address

_ORDER = ("error", "warning", "info")
# Elsewhere these are warnings, because kubeslice itself can still read the file.
_FATAL_TO_THE_KUBELET = ("kubelet-refuses", "unquoted-number")


async def check(
    config: Settings | None = None,
    *,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str = "",
) -> tuple[Finding, ...]:
    """Everything that is wrong with the node, errors first. It changes nothing, and needs no root.

    With no `config`, it reads the node's own, as the command does. With no bus, it checks the config and
    says what it left out. The other arguments are those of `connect`.
    """
    machine, configured = Machine(str(root).rstrip("/")), True
    if config is None:
        inputs = Inputs().discovered(Path(machine.root or "/"))
        capacity = {**inputs.capacity, **(capacity or {})}
        config, configured = inputs.read(machine.capacity(capacity)), inputs.is_complete
    case = Case(config, machine, capacity, configured=configured, user=user)
    return await examine(case, bus_address or default_address(user=user), timeout)


async def examine(case: Case, address: str, timeout: float) -> tuple[Finding, ...]:
    try:
        host = await Host.open(address, case.machine, timeout)
    except UnavailableError as failure:
        obstacle = failure.findings[0]
        left_out = "slices, controllers, drift, daemons, the runtime's driver, use and the next boot"
        cause = f"only the config was checked, and not {left_out}: {obstacle.message}"
        findings = _check_config(case, lay_out(case.settings, case.machine, case.capacity, None))
        findings.append(warning("checks-left-out", cause, obstacle.fix))
    else:
        try:
            findings = await _check_node(case, host)
        finally:
            host.bus.close()
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity)))


def _check_config(case: Case, tree: SliceTree) -> list[Finding]:
    findings = [
        attrs.evolve(each, severity="error") if each.code in _FATAL_TO_THE_KUBELET else each
        for each in (*find_faults(tree), *find_daemon_cgroup_faults(tree.settings))
    ]
    if not case.configured:
        findings.append(info("no-input", "there is no config, so no limit was compared", "give --config"))
    settings = tree.settings
    if tree.version == 1 and settings.fail_cgroup_v1 is not False:
        fix = "boot with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false"
        if settings.fail_cgroup_v1:
            cause = f"{settings.provenance.place('failCgroupV1')} is true, and this machine has cgroup v1"
            findings.append(error("cgroup-v1", cause, fix))
        else:
            cause = "this machine has cgroup v1, on which a kubelet from 1.35 on refuses to start by default"
            findings.append(warning("cgroup-v1", cause, fix))
    return findings


async def _check_node(case: Case, host: Host) -> list[Finding]:
    tree = lay_out(case.settings, case.machine, case.capacity, host.cgroups.version)
    findings = _check_config(case, tree)
    is_sound = not errors_in(find_faults(tree))
    context = await CheckContext.survey(case, host, tree, compares_limits=case.configured and is_sound)
    findings += [*await check_slices(context), *await check_daemons(context), *check_limits(context)]

    left_out = [] if is_sound else ["drift, until the config's errors are corrected"]
    if context.is_node:
        findings += [*await check_runtimes(context), *await check_next_boot(context)]
    else:
        left_out.append("the runtime's driver and the next boot, as this is not the machine's own systemd")
    if absent := sorted({"cpu", "memory", "pids"} - host.cgroups.controllers):
        left_out.append(f"the kernel's limits and use for {', '.join(absent)}, as it has no such controller")
    return [*findings, *(info("checks-left-out", f"not checked: {what}") for what in left_out)]
