"""`Node`, the API to a live systemd. Each method checks its arguments and calls one package."""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property

from kubeslice.containers.command import Text, make_command
from kubeslice.containers.limits import resources_of
from kubeslice.containers.spawning import Output, Streams
from kubeslice.findings import Finding
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.manifests.lists import parse_pod, parse_pods, read_pod
from kubeslice.model.arguments import PodOrUid, check_flags, check_seconds, uid_argument, wrong_argument
from kubeslice.model.containers import (
    ContainerExit,
    ContainerResources,
    ContainerScope,
    WeightFormula,
    find_container,
)
from kubeslice.model.eviction import PressureEvent
from kubeslice.model.oom import PlacedProcesses
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.pods import PodSlice
from kubeslice.model.report import Report
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import PodUsage, Summary
from kubeslice.pods.container_calls import ContainerManager
from kubeslice.pods.lists import ListOptions, check_prune_arguments, keep_reconciling, run_list
from kubeslice.pods.manager import DEFAULT_GRACE_SECONDS, PodManager
from kubeslice.slices.apply import apply_without_pods
from kubeslice.slices.remove import remove_slices
from kubeslice.tasks import running_loop
from kubeslice.usage.meter import Meter
from kubeslice.usage.oom_kills import OomKills
from kubeslice.usage.watcher import watch


class Node:
    """The result of `connect`. Its methods are safe to call from many tasks at once, and to cancel."""

    def __init__(self, host: Host, desired: Desired, cleanup: contextlib.AsyncExitStack) -> None:
        self._host = host
        self._desired = desired
        self._cleanup = cleanup
        self._loop = running_loop()
        self._placed = PlacedProcesses()
        self._watchers: weakref.WeakSet[OomKills] = weakref.WeakSet()

    @property
    def allocatable(self) -> Allocatable:
        """What the pods' requests may add up to."""
        return allocatable(self._tree)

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
        """Bring the node to the plan, reading every value back. Without `pods`, pod slices are left alone.

        Without `force`, it lowers no limit below present use and leaves a running kubelet's pod tree alone.
        If a step fails, it rolls back the slices other than pods' and raises the error, unless `keep_going`.
        """
        running_loop(self._loop)
        check_flags(dry_run=dry_run, force=force, keep_going=keep_going, prune=prune, allow_empty=allow_empty)
        self._desired.raise_if_invalid(keep_going=keep_going)
        self._desired.node.forget()  # An agent runs for months, and the node's files may change meanwhile.
        if self._desired.mode is not ApplyMode.NAMES_ONLY:
            given = None if pods is None else parse_pods(pods)
            check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
            if given is not None:
                options = ListOptions(
                    prune, with_node=True, dry_run=dry_run, force=force, keep_going=keep_going
                )
                return await run_list(self._pods, given, options)
        return await apply_without_pods(
            self._host, self._desired, dry_run=dry_run, force=force, keep_going=keep_going
        )

    async def remove(self, *, dry_run: bool = False) -> Report:
        """Restore adopted slices and stop kubeslice's empty ones. `failures` lists the slices that remain."""
        running_loop(self._loop)
        check_flags(dry_run=dry_run)
        self._desired.node.forget()
        return await remove_slices(self._host, self._desired, dry_run=dry_run)

    async def admit(self, manifest: object) -> list[Finding]:
        """Why the kubelet would not admit this pod, or its resize, now. The list is empty if it fits."""
        return await self._pods.admit(parse_pod(manifest), self._meter.conditions())

    async def ensure_pod(
        self, manifest: object, *, raise_only: bool = False, admit: bool = False
    ) -> PodSlice:
        """Make or resize a pod's slice and resize its containers' scopes, after making room in its tier.

        With `admit`, a pod that does not fit raises `RefusedError`. To resize a runtime's containers, call
        it with `raise_only` before changing them, and without it afterwards.
        """
        check_flags(raise_only=raise_only, admit=admit)
        pod, conditions = parse_pod(manifest), self._meter.conditions() if admit else None
        return await self._pods.ensure(pod, raise_only=bool(raise_only), admit_under=conditions)

    async def remove_pod(
        self, uid: PodOrUid, *, stop: bool = False, grace_seconds: float = DEFAULT_GRACE_SECONDS
    ) -> None:
        """Remove a pod's slice, if it has one. A slice with processes is refused, unless `stop` ends them."""
        check_flags(stop=stop)
        check_seconds("grace_seconds", grace_seconds)
        await self._pods.remove(uid_argument(uid), grace_seconds=grace_seconds if stop else None)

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
        check_flags(prune=prune, stop=stop, allow_empty=allow_empty)
        check_seconds("grace_seconds", grace_seconds)
        given = parse_pods(manifests)
        check_prune_arguments(given, prune=prune, allow_empty=allow_empty)
        return await run_list(self._pods, given, ListOptions(prune, grace_seconds if stop else None))

    async def list_pods(self) -> list[PodSlice]:
        """The pods that have a slice, as systemd knows them."""
        return await self._pods.list_pods()

    def container_resources(
        self, manifest: object, name: str, *, weight_formula: WeightFormula = "quadratic", pinned: bool = True
    ) -> ContainerResources:
        """The values that the kubelet and a runtime would give this container. It changes nothing.

        `weight_formula="linear"` gives the CPU weight of runc before 1.3.2, and of crun before 1.23.
        `pinned=False` keeps the quota of a container to which the static CPU policy would give CPUs.
        """
        check_flags(pinned=pinned)
        if weight_formula not in ("quadratic", "linear"):
            raise wrong_argument("weight_formula", weight_formula, 'give "quadratic" or "linear"')
        pod = read_pod(manifest)
        return resources_of(
            self._host, self._tree, pod, find_container(pod, name), weight_formula, pinned=pinned
        )

    async def start_container(
        self,
        manifest: object,
        name: str,
        argv: Sequence[Text],
        env: Mapping[str, str] | None = None,
        cwd: Text | None = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> ContainerScope:
        """Ensure the pod, and have systemd run a program as this container, unless it is running already.

        The result's `run_id` is that of the run's `ContainerExit`, and its invocation ID in the journal.
        """
        pod, manager_uid = parse_pod(manifest), 0 if self._host.is_system else os.geteuid()
        command = make_command(pod, name, argv, env, cwd, user, group, parent_uid=manager_uid)
        return await self._containers.start(pod, name, command)

    async def wait_container(self, uid: PodOrUid, name: str) -> ContainerExit:
        """Wait for the end of a container that `start_container` started, in this agent or an earlier one.

        The exit can be read again until the container's next start, or its pod's removal.
        """
        return await self._containers.wait(uid_argument(uid), name)

    async def attach_process(self, manifest: object, name: str, pid: int) -> ContainerScope:
        """Ensure the pod, and move a process into this container. Its user and privileges stay as they are.

        The process's existing children, and the memory that it has already touched, stay where they are.
        """
        return await self._containers.attach(parse_pod(manifest), name, pid)

    async def spawn(
        self,
        manifest: object,
        name: str,
        argv: Sequence[Text],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Text | None = None,
        stdin: int = DEVNULL,
        stdout: Output = None,
        stderr: Output = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> Process:
        """Ensure the pod, and start a program that is in this container from its first instruction.

        Each call starts one more process, which keeps running if the agent exits. If `start_container` runs
        the container, the process joins it, as a probe or a hook does, and ends with its main process.
        """
        pod = parse_pod(manifest)
        command = make_command(pod, name, argv, env, cwd, user, group, parent_uid=os.geteuid())
        return await self._containers.spawn(pod, name, command, Streams.checked(stdin, stdout, stderr))

    async def list_containers(self, uid: PodOrUid | None = None) -> list[ContainerScope]:
        """The containers that kubeslice started and that still hold a process, of one pod or of all."""
        return await self._pods.runs.running(None if uid is None else uid_argument(uid))

    async def freeze_container(self, uid: PodOrUid, name: str) -> None:
        """Pause every process of the container."""
        await self._containers.freeze(uid_argument(uid), name, frozen=True)

    async def thaw_container(self, uid: PodOrUid, name: str) -> None:
        """Let a frozen container run again."""
        await self._containers.freeze(uid_argument(uid), name, frozen=False)

    async def kill_container(self, uid: PodOrUid, name: str, *, grace_seconds: float = 0) -> None:
        """Kill the container's processes. A grace period begins with SIGTERM to the main process alone."""
        check_seconds("grace_seconds", grace_seconds)
        await self._containers.kill(uid_argument(uid), name, grace_seconds)

    async def summary(self, *, containers: bool = True) -> Summary:
        """What the node, its daemons, pods and `containers` use now. CPU rates are since the last call."""
        check_flags(containers=containers)
        return await self._meter.summary(containers=containers)

    async def pod_usage(self, uid: PodOrUid) -> PodUsage | None:
        """What one pod and its containers use, or None if it has no slice."""
        return await self._meter.pod_usage(uid_argument(uid))

    async def pod_processes(self, uid: PodOrUid, container: str | None = None) -> list[int]:
        """The IDs of the processes in a pod, or in one of its containers."""
        if not isinstance(container, (str, type(None))):
            raise wrong_argument("container", container, "give the container's name")
        return self._meter.processes(uid_argument(uid), container)

    async def pod_for_cgroup(self, path: str | os.PathLike[str]) -> PodSlice | None:
        """The pod that a cgroup belongs to. The path may be from /proc/PID/cgroup, cgroupfs or a log."""
        if not isinstance(path, (str, os.PathLike)):
            raise wrong_argument("path", path, "give a cgroup's path, as in /proc/PID/cgroup")
        pod = self._meter.pod_containing("/".join(os.fsdecode(path).splitlines()))
        return pod and await self._meter.names.describe(pod)

    def watch_pressure(self) -> AsyncGenerator[PressureEvent, None]:
        """Eviction thresholds as they are crossed and cleared, and OOM kills, until closed or cancelled.

        It measures only while it is awaited, so each `evict` event reflects the previous eviction.
        OOM kills count from this call on.
        """
        kills = OomKills(self._meter, self._placed)
        self._watchers.add(kills)
        return watch(self._meter, kills)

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
        if not callable(active_pods):
            raise wrong_argument("active_pods", active_pods, "give a function that returns the manifests")
        check_seconds("interval", interval)
        check_flags(prune=prune)
        return self._pods.tasks.start(keep_reconciling(self._pods, active_pods, interval, prune=prune))

    @property
    def _meter(self) -> Meter:
        running_loop(self._loop)
        return self._cached_meter

    @property
    def _pods(self) -> PodManager:
        running_loop(self._loop)
        return self._pod_manager

    @property
    def _containers(self) -> ContainerManager:
        running_loop(self._loop)
        return self._container_manager

    @cached_property
    def _container_manager(self) -> ContainerManager:
        return ContainerManager(self._pods)

    @cached_property
    def _tree(self) -> SliceTree:
        return self._desired.tree_for(self._host.cgroups.version)

    @cached_property
    def _cached_meter(self) -> Meter:
        return Meter(self._tree, self._host.machine, self._host.cgroups, self._host.manager)

    @cached_property
    def _pod_manager(self) -> PodManager:
        """The manager is created on first use, because it raises an error if the config has no pod tree."""
        manager = PodManager(self._host, self._desired, self._placed, self._collect_oom_kills)
        self._cleanup.push_async_callback(manager.close)
        return manager

    def _collect_oom_kills(self) -> None:
        """A pod's OOM counters disappear with its slice, so the watchers read them before its removal."""
        for kills in self._watchers:
            kills.collect()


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
    """A `Node` on the system bus, on the caller's user systemd (`user`), or on the one at `bus_address`.

    With no `config`, missing slices are made with the kubelet's defaults and no existing limit is changed.
    `timeout` bounds each call to systemd. `root` is where the host's /proc, /sys and /run are, if not at /.
    """
    desired = resolve(config, root=root, capacity=capacity)
    async with contextlib.AsyncExitStack() as cleanup:
        host = await Host.open(Target(user, bus_address, timeout), desired.machine)
        cleanup.callback(host.bus.close)
        yield Node(host, desired, cleanup)
