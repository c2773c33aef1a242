"""`Node`, the API to a live systemd. Each method checks its arguments and calls one package."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import cached_property

from kubeslice.errors import InputError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired, Scope
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.manifests.lists import parse_pod, parse_pods
from kubeslice.model.eviction import PressureEvent
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.names import parse_pod_uid
from kubeslice.model.pods import PodSlice
from kubeslice.model.report import Report
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import Summary
from kubeslice.pods.manager import DEFAULT_GRACE_SECONDS, PodManager, check_prune_arguments
from kubeslice.pods.reconciler import keep_reconciling
from kubeslice.slices.apply import apply_node
from kubeslice.slices.remove import remove_slices
from kubeslice.slices.writer import writing
from kubeslice.usage.meter import Meter
from kubeslice.usage.watcher import watch


class Node:
    """`connect` returns it. Every method is safe to call twice, from many tasks at once, and to cancel."""

    def __init__(self, host: Host, desired: Desired, cleanup: contextlib.AsyncExitStack) -> None:
        self._host = host
        self._desired = desired
        self._cleanup = cleanup

    async def apply(
        self,
        *,
        pods: Iterable[object] | None = None,
        dry_run: bool = False,
        force: bool = False,
        keep_going: bool = False,
        prune: bool = False,
        allow_empty: bool = False,
    ) -> Report:
        """Bring the node to the plan, reading every value back. Without `pods`, their slices are left alone.

        Without `force`, it lowers no limit below present use and leaves a running kubelet's pod tree alone.
        If a step fails, it rolls the node's own slices back and raises the error, unless `keep_going`.
        """
        self._desired.raise_if_invalid(keep_going=keep_going)
        if self._desired.scope is not Scope.NAMES_ONLY:
            given = None if pods is None else parse_pods(pods)
            check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
            if given is not None:
                async with self._pods.order.for_list(given, dry_run=dry_run) as later_calls:
                    return await self._pods.apply(
                        given, later_calls, prune=prune, dry_run=dry_run, force=force, keep_going=keep_going
                    )
        async with writing(self._host, self._desired.capacity, dry_run=dry_run, force=force) as writer:
            findings = await apply_node(writer, self._desired, keep_going=keep_going)
        return Report(writer.changes, tuple(dict.fromkeys(findings)))

    async def remove(self, *, dry_run: bool = False) -> Report:
        """Restore adopted slices and stop kubeslice's empty ones. `failures` lists the slices that remain."""
        async with writing(self._host, self._desired.capacity, dry_run=dry_run) as writer:
            findings = await remove_slices(writer, self._desired.settings)
        return Report(writer.changes, tuple(findings))

    async def ensure_pod(self, manifest: object, *, raise_only: bool = False) -> PodSlice:
        """Make or resize a pod's slice, after making room in its tier.

        To resize, call it with `raise_only` before changing the containers, and without it afterwards.
        """
        return await self._pods.ensure(parse_pod(manifest), raise_only=raise_only)

    async def remove_pod(
        self, uid: str, *, stop: bool = False, grace_seconds: float = DEFAULT_GRACE_SECONDS
    ) -> None:
        """Remove a pod's slice, if it has one. A slice with processes is refused, unless `stop` ends them."""
        await self._pods.remove(parse_pod_uid(str(uid)), stop=stop, grace_seconds=grace_seconds)

    async def sync_pods(
        self,
        manifests: Iterable[object],
        *,
        prune: bool = False,
        stop: bool = False,
        allow_empty: bool = False,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
    ) -> Report:
        """Ensure all of these pods. One that fails is in `failures`, and does not hold up the others.

        Other pods' slices are `orphans`: `prune` removes the empty ones, and with `stop` all of them.
        """
        given = parse_pods(manifests)
        check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
        return await self._pods.sync(given, prune=prune, stop=stop, grace_seconds=grace_seconds)

    async def list_pods(self) -> list[PodSlice]:
        """The pods that have a slice, as systemd knows them."""
        return await self._pods.list_pods()

    async def summary(self) -> Summary:
        """What the node, its daemons and its pods use now. CPU rates are since the previous call."""
        return await self._meter.summary()

    def watch_pressure(self) -> AsyncGenerator[PressureEvent, None]:
        """Eviction thresholds as they are crossed and cleared, and OOM kills, until closed or cancelled.

        It measures only while it is awaited, so each `evict` event reflects what was done about the last.
        """
        return watch(self._meter)

    def start_reconciling(
        self,
        active_pods: Callable[[], Iterable[object] | Awaitable[Iterable[object]]],
        *,
        interval: float = 60,
        prune: bool = False,
    ) -> asyncio.Future[None]:
        """Run `apply(pods=active_pods(), keep_going=True)` now and every `interval` seconds, until cancelled.

        Failures are logged. The task ends with the `async with` block at the latest.
        """
        task = asyncio.ensure_future(keep_reconciling(self._pods, active_pods, interval, prune=prune))
        self._pods.own(task)
        return task

    @cached_property
    def _meter(self) -> Meter:
        host = self._host
        return Meter(self._desired.tree(host.cgroups.version), host.machine, host.cgroups, host.manager)

    @cached_property
    def _pods(self) -> PodManager:
        """The manager is created on first use, because it raises an error if the config has no pod tree."""
        manager = PodManager(self._host, self._desired)
        self._cleanup.push_async_callback(manager.close)
        return manager


@contextlib.asynccontextmanager
async def connect(
    config: NodeConfig | None = None,
    *,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str | os.PathLike[str] = "",
) -> AsyncIterator[Node]:
    """A `Node` on the system bus, on the caller's own systemd (`user`), or on the one at `bus_address`.

    With no `config`, missing slices are made with the kubelet's defaults and no existing limit is changed.
    `timeout` bounds each call to systemd. `root` is where the host's /proc, /sys and /run are, if not at /.
    """
    desired = resolve(config, root=root, capacity=capacity)
    async with _open(desired, Target(user, bus_address, timeout)) as (node, _):
        yield node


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
        raise InputError(error("bad-value", cause, fix))
    desired, target = resolve(config, root=root, capacity=capacity), Target(user, bus_address, timeout)
    options = {"dry_run": dry_run, "force": force, "prune": prune, "allow_empty": allow_empty}
    report, _ = asyncio.run(apply_once(desired, target, pods, keep_going=keep_going, **options))
    return report


async def apply_once(
    desired: Desired, target: Target, pods: Iterable[object] | None, *, keep_going: bool, **options: bool
) -> tuple[Report, SliceTree]:
    """Connect, apply and disconnect. The tree is the one for that systemd's cgroup version."""
    desired.raise_if_invalid(keep_going=keep_going)  # Bad input is reported even where there is no bus.
    async with _open(desired, target) as (node, version):
        return await node.apply(pods=pods, keep_going=keep_going, **options), desired.tree(version)


async def remove_once(desired: Desired, target: Target, *, dry_run: bool) -> Report:
    # A faulty config blocks the clean-up only if the caller named it explicitly.
    if desired.arguments:
        desired.raise_if_unreadable()
    async with _open(desired, target) as (node, _):
        return await node.remove(dry_run=dry_run)


@contextlib.asynccontextmanager
async def _open(desired: Desired, target: Target) -> AsyncIterator[tuple[Node, CgroupVersion]]:
    async with contextlib.AsyncExitStack() as cleanup:
        host = await Host.open(target, desired.machine)
        cleanup.callback(host.bus.close)
        yield Node(host, desired, cleanup), host.cgroups.version
