"""`apply` and `remove` for a command or a script: connect, make the change, and disconnect."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from kubeslice.boot.record import has_boot_unit
from kubeslice.errors import KubesliceError, bad_argument
from kubeslice.findings import Finding
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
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
    """`Node.apply` for a script with no event loop. It takes the arguments of that and of `connect`."""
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
        report = Report(findings=tuple(await _refresh_kubelet(host, desired, dry_run=options["dry_run"])))
        if pods is None and not prune:
            report += await apply_without_pods(host, desired, **options)
        else:
            from kubeslice.node import Node  # The code for pods takes time to load, and a boot needs none.

            node = Node(host, desired, cleanup)
            report += await node.apply(pods=pods, prune=prune, allow_empty=allow_empty, **options)
        weights: dict[str, int | None] = {}
        with contextlib.suppress(KubesliceError):  # The report must not be lost for the sake of these.
            weights = await host.cpu_shares_after(report.changes)
        return Applied(report, desired.tree(host.cgroups.version), weights)


async def _refresh_kubelet(host: Host, desired: Desired, *, dry_run: bool) -> list[Finding]:
    """Input that was typed for this one run is not meant to last, so the kubelet does not get it."""
    provenance = desired.settings.provenance
    # What cannot be read may be the record, and the kubelet has to keep its settings then too.
    is_configured = provenance.kubelet_drop_in or (provenance.unreadable and has_boot_unit(host.machine))
    if not (is_configured and host.is_system) or desired.arguments:
        return []
    from kubeslice.installer.refresh import refresh_kubelet  # Only a configured kubelet needs this code.

    return await refresh_kubelet(host, dry_run=dry_run)


async def remove_once(desired: Desired, target: Target, *, dry_run: bool) -> Report:
    # A faulty config blocks the clean-up only if the caller named it explicitly.
    if desired.arguments:
        desired.raise_if_unreadable()
    host = await Host.open(target, desired.machine)
    with contextlib.closing(host.bus):
        return await remove_slices(host, desired, dry_run=dry_run)
