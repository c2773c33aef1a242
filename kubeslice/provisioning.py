"""`apply` and `remove` for a command or a script: connect, make the change, and disconnect."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from kubeslice.errors import KubesliceError, bad_argument
from kubeslice.findings import Finding
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.evaluate import kubelets_input
from kubeslice.inputs.resolve import resolve
from kubeslice.model.arguments import check_flags
from kubeslice.model.report import Report
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree
from kubeslice.slices.apply import apply_without_pods
from kubeslice.slices.remove import remove_slices

if TYPE_CHECKING:
    from kubeslice.inputs.node_config import NodeConfig


class Applied(NamedTuple):
    report: Report
    tree: SliceTree
    """The wanted slices, for that systemd's cgroup version."""
    weights: dict[str, int | None]
    """The CPU weights that are in force on the slices at the top of the tree."""


def apply_sync(
    config: NodeConfig | None = None,
    *,
    pods: Iterable[object] | None = None,
    dry_run: bool = False,
    force: bool = False,
    keep_going: bool = False,
    prune: bool = False,
    allow_empty: bool = False,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str | os.PathLike[str] = "",
) -> Report:
    """`Node.apply` for a script with no event loop. It also takes the arguments of `connect`."""
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        cause = "apply_sync was called inside a running event loop"
        fix = "use `async with connect(config) as node: await node.apply()`"
        raise bad_argument(cause, fix)
    options = {"dry_run": dry_run, "force": force, "keep_going": keep_going}
    check_flags(prune=prune, allow_empty=allow_empty, **options)
    desired, target = resolve(config, root=root, capacity=capacity), Target(user, bus_address, timeout)
    return asyncio.run(
        apply_once(desired, target, pods, prune=prune, allow_empty=allow_empty, **options)
    ).report


async def apply_once(
    desired: Desired,
    target: Target,
    pods: Iterable[object] | None,
    *,
    prune: bool,
    allow_empty: bool,
    **options: bool,
) -> Applied:
    # Bad input is reported even where there is no bus.
    desired.raise_if_invalid(keep_going=options["keep_going"])
    async with contextlib.AsyncExitStack() as cleanup:
        host = await Host.open(target, desired.machine)
        cleanup.callback(host.bus.close)
        report = Report(findings=tuple(await _renew_unit_drop_in(host, desired, dry_run=options["dry_run"])))
        if pods is None and not prune:
            desired, misfits, spares_pods = _within_pods(host, desired, force=options["force"])
            report += Report(findings=misfits)
            report += await apply_without_pods(host, desired, spares_pods=spares_pods, **options)
        else:
            from kubeslice.node import Node  # The code for pods takes time to load, and a boot needs none.

            node = Node(host, desired, cleanup)
            report += await node.apply(pods=pods, prune=prune, allow_empty=allow_empty, **options)
        weights: dict[str, int | None] = {}
        with contextlib.suppress(KubesliceError):  # A failure to read the weights must not lose the report.
            weights = await host.cpu_shares_after(report.changes)
        return Applied(report, desired.tree_for(host.cgroups.version), weights)


async def apply_before_kubelet(command: Sequence[str]) -> Report:
    """What systemd runs just before it starts a configured kubelet with `command`."""
    from kubeslice.installer.kubelet_start import before_kubelet

    desired, findings = await before_kubelet(command)
    host = await Host.open(Target(), desired.machine)
    with contextlib.closing(host.bus):
        desired, misfits, spares_pods = _within_pods(host, desired, force=False)
        options = {"dry_run": False, "force": False, "keep_going": True, "spares_pods": spares_pods}
        return Report(findings=(*findings, *misfits)) + await apply_without_pods(host, desired, **options)


async def _renew_unit_drop_in(host: Host, desired: Desired, *, dry_run: bool) -> list[Finding]:
    # The kubelet has to keep its settings even while the record is damaged.
    is_configured = desired.is_discovered and (desired.options.kubelet_drop_in or desired.node.stored.faults)
    if not (is_configured and host.is_system):
        return []
    from kubeslice.installer.kubelet_start import renew_unit_drop_in  # Only a configured kubelet needs this.

    return await renew_unit_drop_in(host, desired.node, dry_run=dry_run)


def _within_pods(host: Host, desired: Desired, *, force: bool) -> tuple[Desired, tuple[Finding, ...], bool]:
    """The input to apply, the errors to report, and whether the limits of a kubelet's pods have to stay."""
    is_gated = host.is_node and desired.mode is ApplyMode.ALL_LIMITS and not force
    if not (is_gated and kubelets_input(desired)):
        return desired, (), False
    from kubeslice.gate.next_start import foresee  # Only a node with a kubelet needs this.

    held_back, misfits, in_force = foresee(desired)
    errors = (
        attrs.evolve(
            finding, message=f"the pods' slice keeps its limits, since with this input {finding.message}"
        )
        for finding, is_certain, _ in misfits
        if is_certain
    )
    return in_force, tuple(errors), bool(held_back or misfits)


async def remove_once(desired: Desired, target: Target, *, dry_run: bool) -> Report:
    # A faulty config blocks the clean-up only if the caller named it explicitly.
    if desired.arguments:
        desired.raise_if_unreadable()
    host = await Host.open(target, desired.machine)
    with contextlib.closing(host.bus):
        return await remove_slices(host, desired, dry_run=dry_run)
