"""Whether `--disk-limits` is in force, and whether its figures hold a faster disk back."""

from __future__ import annotations

import asyncio
import time

from kubeslice.checks.context import BusContext
from kubeslice.findings import Finding, error, warning
from kubeslice.kernel.disks import read_times
from kubeslice.kernel.machine import Machine
from kubeslice.slices.disk_cost import DiskCost

_SAMPLES, _SECONDS_PER_SAMPLE = 3, 1
# These are fractions of a sample's time. With the right limits, the busy time is near the charged time.
_LEAST_CHARGED, _MOST_BUSY = 0.7, 0.25


async def check_disks(context: BusContext) -> list[Finding]:
    desired = context.desired
    if not (context.host.is_system and context.compares_limits and desired.options.disk_limits):
        return []
    cost = DiskCost(context.host)
    changes, findings = cost.pending(desired)
    for number, file, old, new in changes:
        cause = f"disk {number}: {file} should have {new}, and has {old or 'nothing'}"
        findings.append(error("kernel-drift", cause, f"run `{context.apply_command}`"))
    for number in cost.disks:
        if await _is_held_back(desired.machine, number):
            cause = f"disk {number} is mostly idle though its load reaches --disk-limits, so it may be faster"
            fix = "if the volume's provider states higher figures, install again with those"
            findings.append(warning("disk-limits-too-low", cause, fix))
    return findings


async def _is_held_back(machine: Machine, number: str) -> bool:
    """Whether the load reaches the limits while the disk is mostly idle. Without a load, the answer is no."""
    for _ in range(_SAMPLES):
        began, before = time.monotonic(), read_times(machine, number)
        await asyncio.sleep(_SECONDS_PER_SAMPLE)
        seconds, after = time.monotonic() - began, read_times(machine, number)
        if not (before and after):
            return False
        charged, busy = after.charged - before.charged, after.busy - before.busy
        if charged < _LEAST_CHARGED * seconds or busy > _MOST_BUSY * seconds:
            return False
    return True
