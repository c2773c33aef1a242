"""What would have to change on one slice. `apply`, the pods and `check` share this, and it writes nothing."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from kubeslice.host.host import Host
from kubeslice.host.observe import observe
from kubeslice.inputs.desired import ApplyMode
from kubeslice.kernel import direct_writes
from kubeslice.model.diff import Step, diff_slice, without_lowering
from kubeslice.model.limits import LIMITS
from kubeslice.model.names import SliceName
from kubeslice.model.observed import Unit
from kubeslice.model.tree import Slice
from kubeslice.slices.state_file import StateFile


class Goal(NamedTuple):
    wanted: Slice
    keep: Collection[str] = ()
    """Limits to leave as they are if the slice exists."""
    raise_only: bool = False
    resize_started: int | None = None
    """When a pod's resize began, if the caller is to finish it. The Description keeps this."""


def goal_for(wanted: Slice, unit: Unit, mode: ApplyMode) -> Goal:
    """Without a whole config, keep all existing limits. With one, keep those that are derived from pods."""
    if mode is not ApplyMode.ALL_LIMITS:
        return Goal(wanted, keep=LIMITS)
    return Goal(wanted, keep=wanted.derived_from_pods if unit.active else ())


async def compare(
    host: Host, state: StateFile, goal: Goal, unit: Unit, *, exists: bool = False, force: bool = False
) -> Step:
    wanted = goal.wanted
    observed = await observe(host, unit, exists=exists, probably_new=wanted.role == "pod")
    if goal.raise_only and observed.exists:
        wanted = without_lowering(wanted, observed.properties)
    earlier = state.original_values.get(unit.name, {})
    return diff_slice(
        wanted,
        observed,
        host.abilities,
        earlier=earlier,
        keep=goal.keep,
        force=force,
        resize_started=goal.resize_started,
    )


def lacks_cpuset(host: Host, name: SliceName) -> bool:
    """Whether the slice's cpuset directory is missing or empty, which matters only on cgroup v1."""
    changes = direct_writes.pending(host.cgroups, Slice(name, "parent", {}), ())
    return any("cpuset" in change.property for change in changes)
