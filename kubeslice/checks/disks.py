"""Whether `--disk-limits` is in force."""

from __future__ import annotations

from kubeslice.checks.context import BusContext
from kubeslice.findings import Finding, error
from kubeslice.slices.disk_cost import DiskCost


def check_disks(context: BusContext) -> list[Finding]:
    desired = context.desired
    if not (context.host.is_system and context.compares_limits and desired.options.disk_limits):
        return []
    changes, findings = DiskCost(context.host).pending(desired)
    for number, file, old, new in changes:
        cause = f"disk {number}: {file} should have {new}, and has {old or 'nothing'}"
        findings.append(error("kernel-drift", cause, f"run `{context.apply_command}`"))
    return findings
