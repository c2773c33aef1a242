"""Warnings for an explicit input that takes away what the installed input has set."""

from __future__ import annotations

from collections.abc import Sequence

from kubeslice.errors import InputError
from kubeslice.findings import Finding, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.record import RECORDED_INPUT
from kubeslice.inputs.resolve import resolve
from kubeslice.model.limits import LIMITS, CgroupVersion
from kubeslice.model.report import Change
from kubeslice.model.tree import PodRequestTotals


def find_lifted_limits(desired: Desired, version: CgroupVersion, changes: Sequence[Change]) -> list[Finding]:
    """A warning if these changes lift or loosen a limit of the installed input."""
    loosened = [change for change in changes if _loosens(change, desired.settings.kubepods.unit)]
    if not loosened or is_absent(desired.machine.locate(RECORDED_INPUT)):
        return []
    try:
        installed = resolve(Inputs(), root=desired.machine.root)
    except InputError:
        return []  # `check` reports an installed input that cannot be used.
    limits = {
        wanted.unit: wanted.limits for wanted in installed.tree(version).node_slices(PodRequestTotals())
    }
    lifted = [change for change in loosened if limits.get(change.unit, {}).get(change.property) == change.old]
    if not lifted:
        return []
    cause = f"this input lifts what the input in {RECORDED_INPUT} sets: {'; '.join(map(str, lifted))}"
    fix = "to keep it, name no input (in Python, use load_node_config()); to make this last, install it"
    return [warning("installed-lifted", cause, fix)]


def _loosens(change: Change, kubepods: str) -> bool:
    old, new = change.old, change.new
    if change.property not in LIMITS or not isinstance(old, int):
        return False
    if not isinstance(new, int):
        return True
    return new < old if change.property == "MemoryMin" else new > old and change.unit == kubepods
