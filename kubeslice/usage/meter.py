"""A node's use and eviction signals, from cgroupfs. Only the pods' names come over the bus."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Optional

from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import (
    NodeGauges,
    children,
    read_memory_limit,
    read_processes,
    read_usage,
    read_working_set,
)
from kubeslice.manifests.lists import parse_pods, require_manifests
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.daemons import KUBELET, RUNTIMES, literal_path
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.eviction import Pressure, rank
from kubeslice.model.names import QOS_CLASSES, SliceName, pod_slice_name, tier_name
from kubeslice.model.parsed_settings import ALLOCATABLE_MEMORY, MEMORY, PIDS
from kubeslice.model.pods import PodSlice
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import ContainerUsage, PodUsage, Reading, Summary, Usage
from kubeslice.usage.names import ContainerNames, PodNames

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

_PODS_BETWEEN_PAUSES = 8
_MOST_SAMPLES = 30_000
_CAPACITIES_SECONDS = 5.0  # Capacities change only by hotplug or sysctl, so they are cached.

Gauge = tuple[Optional[int], Optional[int]]
"""A limit, and the use that counts against it."""
_UNREAD: Gauge = (None, None)
Samples = dict[str, tuple[int, int]]
"""By cgroup: when it was read, and its CPU time then, both in nanoseconds."""


def eviction_order(manifests: Iterable[object], summary: Summary, signal: str | None = MEMORY) -> list[str]:
    """The UIDs of these pods in the order in which the kubelet would evict them for `signal`.

    Critical pods, finished ones and manifests that cannot be read are left out.
    """
    if not isinstance(summary, Summary):
        raise wrong_argument("summary", summary, "give the result of `await node.summary()`")
    return [pod.uid for pod in rank(parse_pods(require_manifests(manifests)).pods, summary.pods, signal)]


class Meter:
    def __init__(self, tree: SliceTree, machine: Machine, cgroups: Cgroups, manager: Manager | None) -> None:
        settings = tree.settings
        self.tree = tree
        self.machine = machine
        self.cgroups = cgroups
        self.node = NodeGauges(machine)
        self.names = PodNames(machine, manager)
        self.container_names = ContainerNames(machine)
        self.pressure = Pressure(settings.thresholds, settings.transition_seconds)
        """The node's conditions, from every reading that admission or a watcher has taken."""
        has_tree = settings.cgroups_per_qos
        self.pods_path = settings.kubepods.path if has_tree else "/"
        self.pod_parents = [tier_name(settings.kubepods, qos) for qos in QOS_CLASSES if has_tree]
        counts_hugepages = settings.feature_gates.get("HugepageAwareEviction", True)
        self._hugepage_bytes = sum(tree.capacity.hugepages.values()) if counts_hugepages else 0
        self._samples: Samples = {}
        self._capacities: tuple[int | None, int | None] = (None, None)
        self._capacities_expire = 0.0

    async def summary(self, *, containers: bool = True) -> Summary:
        paths = self.pod_paths()
        pod_slices = await self.names.look_up(list(paths))
        samples: Samples = {}
        node = self._with_rate(self.node.usage(), samples)
        read: dict[str, Usage] = {"/": node}

        def existing(named: Iterable[tuple[str, str]]) -> Iterator[tuple[str, Usage]]:
            for name, path in named:
                if path not in read and self._exists(path):
                    read[path] = self._with_rate(read_usage(self.cgroups, path), samples)
                if path in read:
                    yield name, read[path]

        system_containers = dict(existing(self._system_containers()))
        reserved = (reservation.slice for reservation in self.tree.settings.reservations)
        slices = dict(existing((name.unit, name.path) for name in (*reserved, *self.pod_parents[1:])))
        pods = {}
        for count, pod in enumerate(pod_slices, 1):
            if usage := self._pod_usage(pod, samples, containers=containers):
                pods[pod.uid] = usage
            if count % _PODS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        self._samples = samples
        if containers:
            self.container_names.keep_only(
                {entry.unit for pod in pods.values() for entry in pod.containers.values()}
            )
        kubepods = system_containers.get("pods")
        return Summary(
            node_name=os.uname().nodename.lower(),
            time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            node=node,
            system_containers=system_containers,
            slices=slices,
            pods=pods,
            signals=self._signals(
                (node.memory_limit_bytes, node.working_set_bytes),
                (kubepods.memory_limit_bytes, kubepods.working_set_bytes) if kubepods else _UNREAD,
                (node.tasks_limit, node.tasks),
            ),
        )

    async def pod_usage(self, uid: str) -> PodUsage | None:
        if not (pod := self._pod_slice(uid)):
            return None
        # Samples of removed pods would pile up in an agent that never asks for a summary.
        if len(self._samples) > _MOST_SAMPLES:
            self._samples = {path: sample for path, sample in self._samples.items() if self._exists(path)}
            self.container_names.keep_only({os.path.basename(path) for path in self._samples})
        samples: Samples = {}
        usage = self._pod_usage(self.names.known.get(pod.unit) or await self.names.describe(pod), samples)
        self._samples.update(samples)
        return usage

    def processes(self, uid: str, container: str | None) -> list[int]:
        if not (pod := self._pod_slice(uid)):
            return []
        paths = [pod.cgroup_parent]
        if container is not None:
            units = children(self.cgroups.directory("systemd", pod.cgroup_parent))
            paths = [f"{paths[0]}/{unit}" for unit in units if self.container_names.of(unit) == container]
        return sorted(pid for path in paths for pid in read_processes(self.cgroups, path) or ())

    def pod_containing(self, cgroup: str) -> PodSlice | None:
        """The pod of this node whose slice is on the path. The slice need not exist."""
        for pod in filter(None, map(read_pod_slice, cgroup.split("/"))):
            if SliceName.of_unit(pod.unit).parent in self.pod_parents:
                return pod
        return None

    def conditions(self) -> frozenset[str]:
        self.pressure.observe(self.signals(self.pressure.signals), time.monotonic())
        return self.pressure.conditions

    def signals(self, wanted: Collection[str]) -> dict[str, Reading]:
        """Read the `wanted` signals. The watcher calls this often, so it opens as few files as possible."""
        if time.monotonic() >= self._capacities_expire:
            self._capacities = self.node.capacities()
            self._capacities_expire = time.monotonic() + _CAPACITIES_SECONDS
        memory_total, most_tasks = self._capacities
        node = pods = _UNREAD
        if MEMORY in wanted or not self.pod_parents:
            node = pods = memory_total, self.node.working_set()
        if ALLOCATABLE_MEMORY in wanted and self.pod_parents:
            pods = (
                read_memory_limit(self.cgroups, self.pods_path),
                read_working_set(self.cgroups, self.pods_path),
            )
        signals = self._signals(node, pods, (most_tasks, self.node.tasks()) if PIDS in wanted else _UNREAD)
        return {name: reading for name, reading in signals.items() if name in wanted}

    def pod_paths(self) -> dict[str, str]:
        """The cgroup of each pod's slice, by unit."""
        paths = {}
        for parent in self.pod_parents:
            path, prefix = parent.path, f"{parent.stem}-pod"
            for unit in sorted(children(self.cgroups.directory("systemd", path))):
                if unit in self.names.known or (unit.startswith(prefix) and read_pod_slice(unit)):
                    paths[unit] = f"{path}/{unit}"
        return paths

    def services(self, path: str = "/") -> Iterator[tuple[str, str]]:
        """Each running service and its cgroup, in whichever slice it has been put."""
        skipped = (self.tree.settings.kubepods, SliceName("user"), SliceName("machine"))
        for name in children(self.cgroups.directory("systemd", path)):
            child = f"{path.rstrip('/')}/{name}"
            if name.endswith(".service"):
                yield name, child
            elif name.endswith(".slice") and SliceName.of_unit(name) not in skipped:
                yield from self.services(child)

    def _pod_slice(self, uid: str) -> PodSlice | None:
        names = (pod_slice_name(self.tree.settings.kubepods, qos_class, uid) for qos_class in QOS_CLASSES)
        return next((read_pod_slice(name.unit) for name in names if self._exists(name.path)), None)

    def _pod_usage(self, pod: PodSlice, samples: Samples, *, containers: bool = True) -> PodUsage | None:
        path, by_name = pod.cgroup_parent, {}
        for unit in sorted(children(self.cgroups.directory("systemd", path))) if containers else ():
            if figures := self._figures(f"{path}/{unit}", samples):
                name = self.container_names.of(unit)
                # A runtime can hold two runs of one container for a moment.
                by_name[unit if name in by_name else name] = ContainerUsage(name, unit, *figures)
        figures = self._figures(path, samples)
        return (
            PodUsage(pod.uid, pod.namespace, pod.name, pod.qos_class, *figures, by_name) if figures else None
        )

    def _figures(self, path: str, samples: Samples) -> tuple[int, Usage] | None:
        """The number of processes, and the usage."""
        usage = self._with_rate(read_usage(self.cgroups, path), samples)
        # This is read last, so that a cgroup that is removed during the read is left out altogether.
        processes = read_processes(self.cgroups, path)
        return None if processes is None else (len(processes), usage)

    def _signals(self, node: Gauge, pods: Gauge, tasks: Gauge) -> dict[str, Reading]:
        gauges = ((MEMORY, node, self._hugepage_bytes), (ALLOCATABLE_MEMORY, pods, 0), (PIDS, tasks, 0))
        return {
            signal: Reading(max(0, limit - set_aside - used), max(limit - set_aside, used))
            for signal, (limit, used), set_aside in gauges
            if limit is not None and used is not None
        }

    def _with_rate(self, usage: Usage, samples: Samples) -> Usage:
        if usage.cpu_nanoseconds is None:
            return usage
        now, used = samples[usage.path] = time.monotonic_ns(), usage.cpu_nanoseconds
        then, used_then = self._samples.get(usage.path, (now, used))
        if now <= then or used < used_then:  # The counter restarts when a slice is recreated.
            return usage
        return usage._replace(cpu_nanocores=(used - used_then) * 10**9 // (now - then))

    def _exists(self, path: str) -> bool:
        return any(
            os.path.isdir(self.cgroups.directory(hierarchy, path)) for hierarchy in ("systemd", "memory")
        )

    def _system_containers(self) -> Iterator[tuple[str, str]]:
        settings = self.tree.settings
        services = {} if settings.kubelet_cgroups and settings.runtime_cgroups else dict(self.services())
        yield "pods", self.pods_path
        for name, written, units in (
            ("kubelet", settings.kubelet_cgroups, (KUBELET,)),
            ("runtime", settings.runtime_cgroups, RUNTIMES),
            ("misc", settings.system_cgroups, ()),
        ):
            if path := written or next((services[unit] for unit in units if unit in services), ""):
                yield name, literal_path(path)
