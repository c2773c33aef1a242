"""Compute the step from an observed slice to a wanted one. A dry run and a real run share this."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import attrs

from kubeslice.findings import Finding, error, info
from kubeslice.model.descriptions import describe, describe_role
from kubeslice.model.limits import (
    ACCOUNTING,
    LIMITS,
    MEMORY_CAP,
    MEMORY_NODES,
    PERIOD,
    Value,
    show_value,
)
from kubeslice.model.names import SYSTEM_SLICE
from kubeslice.model.observed import Abilities, Observed
from kubeslice.model.report import ACTIVE_STATE, Change
from kubeslice.model.tree import Slice


class Step(NamedTuple):
    observed: Observed
    target: Mapping[str, Value]
    """The value that each property must have afterwards."""
    changes: list[Change]
    """The properties that have to be sent, and a change of ActiveState if the slice is not active."""
    findings: list[Finding]
    """Each error here is about a refused limit, which is left out of `target`."""

    @property
    def send(self) -> dict[str, Value]:
        return {change.property: change.new for change in self.changes if change.property != ACTIVE_STATE}


def diff_slice(
    wanted: Slice,
    observed: Observed,
    abilities: Abilities,
    *,
    earlier: Mapping[str, Value],
    keep: Collection[str] = (),
    force: bool = False,
    resize_started: int | None = None,
) -> Step:
    """`earlier` is what was overwritten on an adopted slice. Limits in `keep` are set only at creation."""
    adopted, claimed = is_adopted(wanted, observed), observed.unit.limits_claimed
    kept = keep if observed.exists else ()
    target: dict[str, Value] = dict.fromkeys(ACCOUNTING, True)
    for name, value in wanted.limits.items():
        if name in kept:
            continue
        if value is not None or (not adopted and (wanted.in_pod_tree or name in claimed)):
            target[name] = value
        elif adopted and name in earlier:
            target[name] = earlier[name]
    if adopted and (wanted.role == "parent" or wanted.name == SYSTEM_SLICE):
        # Other units share this slice and may rely on an administrator's higher floor, so that one stays.
        for name in ("MemoryMin", "MemoryLow"):
            if isinstance(floor := target.get(name), int):
                original = earlier.get(name, observed.properties.get(name))
                target[name] = max(floor, int(original or 0))
    if wanted.pod:
        target["Description"] = describe(wanted.pod, resize_started)
    elif not adopted:
        still_claimed = [name for name in claimed if name not in target]
        claims = [name for name in LIMITS if target.get(name) is not None or name in still_claimed]
        target["Description"] = describe_role(wanted.role, () if wanted.in_pod_tree else claims)
    if wanted.role not in ("tier", "pod") and wanted.name != SYSTEM_SLICE:
        target.update(_cpuset_request(observed, abilities))
    findings = list(_hold_at_use(wanted, target, observed))
    step = step_to(target, observed, abilities, force=force)
    if not observed.unit.active:
        step.changes.insert(0, Change(wanted.unit, ACTIVE_STATE, observed.unit.active_state, "active"))
    step.findings.extend(findings)
    return step


def is_adopted(wanted: Slice, observed: Observed) -> bool:
    # A pod's slice is never adopted: once the caller names the pod, kubeslice owns the slice.
    return observed.exists and not observed.unit.ours and wanted.role != "pod"


def step_to(target: Mapping[str, Value], observed: Observed, abilities: Abilities, *, force: bool) -> Step:
    """The step to exactly these values, without those that this systemd lacks or that would do harm."""
    unit = observed.unit
    refusals = {} if force else limits_below_use(target, observed)
    target = {
        name: value for name, value in target.items() if name in abilities.properties and name not in refusals
    }
    drifted = abilities.not_in_force(target, observed.kernel) if unit.active else []
    changes = []
    for name, value in target.items():
        old = observed.properties.get(name)
        if old != value:
            changes.append(Change(unit.name, name, old, value))
        elif name in drifted:
            # Sending the same value again makes systemd write the file again.
            changes.append(Change(unit.name, name, observed.kernel.get(name), value))
    return Step(observed, target, changes, list(refusals.values()))


def without_lowering(wanted: Slice, present: Mapping[str, Value]) -> Slice:
    """`wanted`, with no limit lower than it is now: the first half of a resize."""
    limits = dict(wanted.limits)
    for name, value in wanted.limits.items():
        now = present.get(name)
        if not isinstance(now, str) and is_lowering(Change(wanted.unit, name, now, value)):
            limits[name] = now
    return attrs.evolve(wanted, limits=limits)


def is_lowering(change: Change) -> bool:
    """Whether this change lowers a limit. An unset cap counts as infinite, and an unset weight as zero."""
    limit = LIMITS[change.property]
    unset = limit.unset if limit.default is None else 0
    old, new = (unset if value is None else int(value) for value in (change.old, change.new))
    return change.property != PERIOD and new < old


def limits_below_use(target: Mapping[str, Value], observed: Observed) -> dict[str, Finding]:
    """A refusal for each limit that would be lowered below what the slice uses."""
    refusals = {}
    uses = dict.fromkeys(MEMORY_CAP.values(), observed.use.working_set_bytes)
    for name, use in {**uses, "TasksMax": observed.use.tasks}.items():
        value, now = target.get(name), observed.kernel.get(name)
        if isinstance(value, int) and use is not None and value < use and (now is None or value < now):
            harm = "no process there could fork" if name == "TasksMax" else "processes there would be killed"
            used, limit = show_value(name, use), show_value(name, value)
            cause = f"{observed.unit.name} uses {used}: with {name} at {limit}, {harm}"
            fix = "raise the limit, or lower the use first (`apply --force` sets it regardless)"
            refusals[name] = error("limit-below-use", cause, fix, observed.unit.name)
    return refusals


def _hold_at_use(wanted: Slice, target: dict[str, Value], observed: Observed) -> Iterable[Finding]:
    """Keep a qosReserved cap in `target` at present use while it cannot go lower, as the kubelet does."""
    use = observed.use.memory_bytes
    for name in wanted.derived_from_pods.intersection(MEMORY_CAP.values()):
        value = target.get(name)
        if isinstance(value, int) and use is not None and value < use:
            target[name] = use
            cause = f"{wanted.unit}: {name} is held at its use of {show_value(name, use)}"
            yield info(
                "limit-held",
                f"{cause}, and tightens to {show_value(name, value)} as the use falls",
                "",
                wanted.unit,
            )


def _cpuset_request(observed: Observed, abilities: Abilities) -> dict[str, Value]:
    """The kubelet demands cpuset, and systemd keeps that controller only where some property asks for it."""
    already_asks = observed.properties.get(MEMORY_NODES) or observed.properties.get("AllowedCPUs")
    return {} if already_asks or not abilities.memory_nodes else {MEMORY_NODES: abilities.memory_nodes}
