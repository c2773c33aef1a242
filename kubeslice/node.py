"""`Node`: the library's way in to a live systemd."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kubeslice.config.settings import Settings
from kubeslice.errors import InputError
from kubeslice.findings import error, errors_in, warning
from kubeslice.host.host import DEFAULT_TIMEOUT_SECONDS, Host
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.lists import PodList, parse_pod, parse_pods
from kubeslice.model.fit import find_faults, raise_if_invalid
from kubeslice.model.names import parse_pod_uid
from kubeslice.model.pods import PodSlice
from kubeslice.model.report import Report
from kubeslice.model.tree import PodRequestTotals, SliceTree
from kubeslice.pods.manager import DEFAULT_GRACE_SECONDS, PodManager, check_prune_arguments
from kubeslice.pods.ordering import LaterCalls
from kubeslice.slices.apply import apply_slices, apply_without_limits
from kubeslice.slices.remove import remove
from kubeslice.slices.writer import Writer
from kubeslice.systemd.address import default_address
from kubeslice.tasks import cancel_and_wait

if TYPE_CHECKING:
    from kubeslice.model.eviction import PressureEvent
    from kubeslice.model.usage import Summary
    from kubeslice.usage.meter import Meter

log = logging.getLogger(__name__)

Manifests = Iterable[object]


class Node:
    """Made by `connect`. Every method is safe to call twice, from many tasks at once, and to cancel."""

    def __init__(self, host: Host, tree: SliceTree, *, configured: bool) -> None:
        self._host = host
        self._tree = tree
        self._configured = configured
        self._pod_tree: PodManager | None = None
        self._reconcilers: list[asyncio.Future[None]] = []

    async def apply(
        self,
        *,
        pods: Manifests | None = None,
        dry_run: bool = False,
        force: bool = False,
        keep_going: bool = False,
        prune: bool = False,
        allow_empty: bool = False,
    ) -> Report:
        """Bring the node to the plan, reading every value back. Without `pods`, their slices are left alone.

        A limit below present use, and the pod tree of a running kubelet, are touched only with `force`. If a
        step fails, the node's own slices are put back and the error is raised, unless `keep_going`.
        """
        faults = errors_in(find_faults(self._tree)) if keep_going else ()
        if faults and "cgroupfs-driver" not in (fault.code for fault in faults):
            async with self._writing(dry_run=dry_run) as writer:
                findings = await apply_without_limits(writer, self._tree)
            return Report(writer.changes, (*faults, *findings))
        given = None if pods is None else parse_pods(pods)
        check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
        how = {"prune": prune, "dry_run": dry_run, "force": force, "keep_going": keep_going}
        if given is None:
            return await self._apply(None, **how)
        async with self._pods.order.for_list(given, dry_run=dry_run) as later_calls:
            return await self._apply((given, later_calls), **how)

    async def remove(self, *, dry_run: bool = False) -> Report:
        """Restore adopted slices and stop kubeslice's empty ones. What is left is in `failures`."""
        async with self._writing(dry_run=dry_run) as writer:
            self._host.write_lock.invalidate_caches()
            findings = await remove(writer, self._tree.settings)
        return Report(writer.changes, tuple(findings))

    async def ensure_pod(self, manifest: object, *, raise_only: bool = False) -> PodSlice:
        """Make or resize a pod's slice, after making room in its tier.

        To resize, call it with `raise_only` before changing the containers, and without it afterwards.
        """
        return await self._pods.ensure(parse_pod(manifest), raise_only=raise_only)

    async def remove_pod(
        self, uid: str, *, stop: bool = False, grace_seconds: float = DEFAULT_GRACE_SECONDS
    ) -> None:
        """Remove a pod's slice, if it has one. An occupied one is refused, unless `stop` empties it."""
        await self._pods.remove(parse_pod_uid(str(uid)), stop=stop, grace_seconds=grace_seconds)

    async def sync_pods(
        self,
        manifests: Manifests,
        *,
        prune: bool = False,
        stop: bool = False,
        allow_empty: bool = False,
        grace_seconds: float = DEFAULT_GRACE_SECONDS,
    ) -> Report:
        """Ensure all of these pods. One that fails is in `failures`, and does not hold up the others.

        Other pods' slices are `orphans`: `prune` removes the empty ones, and with `stop` all of them.
        """
        given, pod_tree = parse_pods(manifests), self._pods
        check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
        async with pod_tree.order.for_list(given) as later_calls:
            evacuated = (
                await pod_tree.stop_orphan_processes(given, grace_seconds, later_calls)
                if prune and stop
                else ()
            )
            async with self._writing() as writer:
                report = await pod_tree.sync(writer, given, later_calls, prune=prune, evacuated=evacuated)
        return Report(writer.changes) + report

    async def list_pods(self) -> list[PodSlice]:
        """The pods that have a slice, as systemd knows them."""
        return await self._pods.list_pods()

    async def summary(self) -> Summary:
        """What the node, its daemons and its pods use now. CPU rates are since the previous call."""
        return await self._meter.summary()

    def watch_pressure(self) -> AsyncGenerator[PressureEvent, None]:
        """Eviction thresholds as they are crossed and cleared, and OOM kills, until closed or cancelled.

        It looks only while it is awaited, so an `evict` event never predates the handling of the last one.
        """
        from kubeslice.usage.watcher import watch

        return watch(self._meter)

    def start_reconciling(
        self,
        active_pods: Callable[[], Manifests | Awaitable[Manifests]],
        *,
        interval: float = 60,
        prune: bool = False,
    ) -> asyncio.Future[None]:
        """Run `apply(pods=active_pods(), keep_going=True)` now and every `interval` seconds, until cancelled.

        Failures are logged. The task ends with the `async with` block at the latest.
        """
        pod_tree = self._pods

        async def reconcile() -> None:
            with pod_tree.order.for_fetched_list() as later_calls:
                listed = active_pods()
                pods = parse_pods(await listed if inspect.isawaitable(listed) else listed)
                if not pods.given:  # which is also what a source gives that has lost its data
                    later_calls.uids.update(pod.uid for pod in await pod_tree.list_pods())
                report = await self._apply(
                    (pods, later_calls), prune=prune and pods.given > 0, keep_going=True
                )
            for failure in report.failures:
                log.warning("%s", failure)

        async def keep_reconciling() -> None:
            while True:
                try:
                    await reconcile()
                except Exception:
                    log.exception("reconciling failed; trying again in %g s", interval)
                await asyncio.sleep(interval)

        self._reconcilers = [task for task in self._reconcilers if not task.done()]
        self._reconcilers.append(asyncio.ensure_future(keep_reconciling()))
        return self._reconcilers[-1]

    @cached_property
    def _meter(self) -> Meter:
        from kubeslice.usage.meter import Meter

        return Meter(self._tree, self._host.machine, self._host.cgroups, self._host.manager)

    @property
    def _pods(self) -> PodManager:
        # Made on first use, since it refuses a config that has no pod tree.
        self._pod_tree = self._pod_tree or PodManager(self._host, self._tree, configured=self._configured)
        return self._pod_tree

    async def _apply(
        self,
        listing: tuple[PodList, LaterCalls] | None,
        *,
        prune: bool,
        dry_run: bool = False,
        force: bool = False,
        keep_going: bool = False,
    ) -> Report:
        report = Report(findings=raise_if_invalid(self._tree))
        async with self._writing(dry_run=dry_run, force=force) as writer:
            self._host.write_lock.invalidate_caches()  # so that the pods are read back too
            kubelet_pid = None if force else await self._host.kubelet_pid()
            findings = await apply_slices(
                writer,
                self._tree.node_slices(PodRequestTotals.of(listing[0] if listing else ())),
                configured=self._configured,
                kubelet_pid=kubelet_pid,
                keep_going=keep_going,
            )
            if listing and kubelet_pid:
                cause = f"the pods' slices are left to the running kubelet (pid {kubelet_pid})"
                findings.append(warning("kubelet-owns", cause, "stop the kubelet, or pass --force"))
            report += Report(findings=tuple(findings))
            if listing and not kubelet_pid:
                report += await self._pods.sync(writer, *listing, prune=prune)
        return Report(writer.changes) + report

    @contextlib.asynccontextmanager
    async def _writing(self, *, dry_run: bool = False, force: bool = False) -> AsyncIterator[Writer]:
        async with self._host.write_lock.hold(dry_run=dry_run):
            with Writer(self._host, self._tree.capacity.hugepages, force=force, dry_run=dry_run) as writer:
                yield writer

    async def _close(self) -> None:
        await cancel_and_wait(*self._reconcilers)
        if self._pod_tree:
            await self._pod_tree.close()


@contextlib.asynccontextmanager
async def connect(
    config: Settings | None = None,
    *,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str = "",
) -> AsyncIterator[Node]:
    """A `Node` on the system bus, on the caller's own systemd (`user`), or on the one at `bus_address`.

    With no `config`, missing slices are made with the kubelet's defaults and no existing limit is changed.
    `timeout` bounds each call to systemd. `root` is where the host's /proc, /sys and /run are, if not at /.
    """
    machine = Machine(str(root).rstrip("/"))
    host = await Host.open(bus_address or default_address(user=user), machine, timeout)
    try:
        node = Node(
            host, lay_out(config, machine, capacity, host.cgroups.version), configured=config is not None
        )
        try:
            yield node
        finally:
            await node._close()
    finally:
        host.bus.close()


def apply_sync(
    config: Settings | None = None,
    *,
    pods: Manifests | None = None,
    dry_run: bool = False,
    force: bool = False,
    keep_going: bool = False,
    prune: bool = False,
    allow_empty: bool = False,
    **target: Any,
) -> Report:
    """`Node.apply` for scripts with no event loop. `target` is any of `connect`'s keyword arguments."""

    async def apply() -> Report:
        async with connect(config, **target) as node:
            return await node.apply(
                pods=pods,
                dry_run=dry_run,
                force=force,
                keep_going=keep_going,
                prune=prune,
                allow_empty=allow_empty,
            )

    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        cause = "apply_sync was called inside a running event loop"
        raise InputError(
            error("bad-value", cause, "use `async with connect(config) as node: await node.apply()`")
        )
    return asyncio.run(apply())
