"""Keeps any other input from loosening the installed input's limits, unless the caller uses --force."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from kubeslice.errors import InputError
from kubeslice.findings import Finding, warning
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.resolve import discovered_input
from kubeslice.model.limits import FLOORS_OF_MEMBERS, LIMITS, show_value
from kubeslice.model.tree import PodRequestTotals, Slice

_FLOORS = ("MemoryMin", "MemoryLow", *FLOORS_OF_MEMBERS)


def with_installed_limits(
    slices: Sequence[Slice], installed: Sequence[Slice]
) -> tuple[list[Slice], list[Finding]]:
    """`slices`, with each installed limit that they would lift or loosen, and a warning that names those."""
    planned = {wanted.name: wanted for wanted in slices}
    kept: list[str] = []
    for theirs in installed:
        # A slice that only the installed input names would otherwise be released, and lose its limits.
        wanted = planned.setdefault(theirs.name, theirs)
        stricter = {
            name: value
            for name, value in theirs.limits.items()
            if value is not None
            and name not in theirs.derived_from_pods
            and _loosens(name, value, wanted.limits.get(name), in_pod_tree=theirs.in_pod_tree)
        }
        limits, optional = {**wanted.limits, **stricter}, wanted.optional | theirs.optional
        planned[theirs.name] = attrs.evolve(wanted, limits=limits, optional=optional) if stricter else wanted
        kept += (f"{name} {show_value(name, value)} of {theirs.unit}" for name, value in stricter.items())
    cause = f"this input would lift limits that `install` recorded, so these stay: {', '.join(kept)}"
    fix = (
        "to follow the installed input, name none (in Python, load_node_config()); to lift them, use --force"
    )
    return list(planned.values()), [warning("installed-lifted", cause, fix)] if kept else []


def installed_slices(host: Host, desired: Desired) -> list[Slice]:
    """What the installed input asks for, if `desired` is another input and could loosen that."""
    if not host.is_node or desired.is_discovered or desired.mode is not ApplyMode.ALL_LIMITS:
        return []
    if not desired.node.stored.record:
        return []
    try:
        installed = discovered_input(attrs.evolve(desired.node, capacity_overrides={}))
    except InputError:
        return []  # `check` reports an installed input that cannot be used.
    is_usable = installed.mode is ApplyMode.ALL_LIMITS
    return installed.tree_for(host.cgroups.version).node_slices(PodRequestTotals()) if is_usable else []


def _loosens(name: str, installed: int, wanted: int | None, *, in_pod_tree: bool) -> bool:
    """Whether `wanted` protects the daemons less. A higher weight helps them, unless it is the pods'."""
    if wanted is None:
        return True
    is_higher_safer = name in _FLOORS or (LIMITS[name].is_weight and not in_pod_tree)
    return wanted < installed if is_higher_safer else wanted > installed
