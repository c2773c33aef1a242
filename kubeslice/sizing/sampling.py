"""Splits a node's use into three parts: the pods, the kubelet with the runtime, and all the rest."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterator

from kubeslice.errors import UnavailableError
from kubeslice.findings import error
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.footprint import footprint_of_cgroups, footprint_of_machine, mapped_by_processes
from kubeslice.kernel.processes import find_kubelet, memory_cgroup_of
from kubeslice.kernel.usage import (
    NodeGauges,
    children,
    read_memory_limit,
    read_oom_kills,
    read_processes,
    read_usage,
)
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.plan import allocatable
from kubeslice.model.samples import Sample, Use
from kubeslice.usage.meter import Meter

_MOST_SAMPLES = 600


class Sampler:
    def __init__(self, desired: Desired) -> None:
        self._desired, self._machine, self._settings = desired, desired.machine, desired.settings
        self._cgroups = Cgroups.of(self._machine)
        if self._machine.is_image or "memory" not in self._cgroups.controllers:
            cause = f"{self._machine.cgroupfs} has no memory controller, so there is nothing to measure"
            raise UnavailableError(error("no-cgroupfs", cause, "run it on the node, or give its history"))
        self._meter = Meter(desired.tree, self._machine, self._cgroups, None)
        self._kubelet = find_kubelet(self._machine)

    @property
    def sees_kubelet(self) -> bool:
        return bool(self._kubelet)

    def take(self) -> Sample:
        machine, cgroups, settings = self._machine, self._cgroups, self._settings
        daemons, pods = self._daemons_cgroups(), settings.kubepods.path
        charged, of_pods = footprint_of_cgroups(cgroups, daemons), footprint_of_cgroups(cgroups, [pods])
        # The runtime is charged for the images that it unpacked, so only what its processes map counts.
        pids = (pid for path in daemons for pid in read_processes(cgroups, path) or ())
        mapped, whole = mapped_by_processes(machine, pids), footprint_of_machine(machine)
        kube = self._use(daemons, charged.held + mapped, settings.kube.slice.path)

        rest = max(0, whole.held - of_pods.held - charged.held)
        rest += max(0, whole.mapped - of_pods.mapped - max(mapped, charged.mapped))
        others = list(self._cgroups_beside("/", pods))
        outside_pods = self._use(others, rest, settings.system.slice.path)
        tasks = (NodeGauges(machine).tasks() or 0) - (read_usage(cgroups, pods).tasks or 0)
        in_system_slice = [path for path in daemons if path.startswith(f"{settings.system.slice.path}/")]
        system = outside_pods._replace(
            cpu_usec=max(0, outside_pods.cpu_usec - kube.cpu_usec),
            tasks=max(0, tasks - kube.tasks),
            oom_kills=max(0, self._kills([settings.system.slice.path]) - self._kills(in_system_slice)),
        )
        return Sample(
            node=read(f"{machine.root}/proc/sys/kernel/hostname") or os.uname().nodename,
            boot=(read(f"{machine.root}/proc/sys/kernel/random/boot_id") or "")[:8],
            uptime=round(time.clock_gettime(time.CLOCK_BOOTTIME), 3),
            cpu_millis=self._desired.capacity.cpu_millis,
            memory_bytes=self._desired.capacity.memory_bytes,
            max_pods=allocatable(self._meter.tree).pods,
            pods=len(self._meter.pod_paths()),
            kube=kube._replace(oom_kills=self._kills(daemons)),
            system=system,
        )

    async def take_for(self, seconds: float, progress: Callable[[float], None] | None) -> list[Sample]:
        """About one sample a second. `progress` is told the share of the time that has passed."""
        steps = min(math.ceil(seconds), _MOST_SAMPLES)
        samples, began = [self.take()], time.monotonic()
        for step in range(1, steps + 1):
            await asyncio.sleep(began + seconds * step / steps - time.monotonic())
            samples.append(self.take())
            if progress:
                progress(step / steps)
        return samples

    def _daemons_cgroups(self) -> list[str]:
        """The kube-reserved slice, and each daemon that runs outside it. None lies within another."""
        settings, version = self._settings, self._cgroups.version
        paths = {path for unit, path in self._meter.services() if unit in DAEMONS}
        # k3s and RKE2 run the kubelet and the runtime together in one unit, which has another name.
        of_kubelet = self._kubelet and memory_cgroup_of(self._machine, self._kubelet.pid, version)
        paths.update([of_kubelet] if of_kubelet and of_kubelet != "/" else ())
        reserved = settings.kube.slice
        if not (reserved.contains(settings.system.slice) or reserved.contains(settings.kubepods)):
            paths.add(reserved.path)
        return sorted(path for path in paths if not any(path.startswith(f"{other}/") for other in paths))

    def _cgroups_beside(self, parent: str, pods: str) -> Iterator[str]:
        """The largest cgroups that hold no pods."""
        for name in children(self._cgroups.directory("systemd", parent)):
            path = f"{parent.rstrip('/')}/{name}"
            if pods.startswith(f"{path}/"):
                yield from self._cgroups_beside(path, pods)
            elif path != pods:
                yield path

    def _use(self, paths: list[str], memory: int, reserved_slice: str) -> Use:
        usages = [read_usage(self._cgroups, path) for path in paths]
        return Use(
            memory=memory,
            cpu_usec=sum(usage.cpu_nanoseconds or 0 for usage in usages) // 1000,
            tasks=sum(usage.tasks or 0 for usage in usages),
            memory_cap=read_memory_limit(self._cgroups, reserved_slice) or 0,
        )

    def _kills(self, paths: list[str]) -> int:
        return sum(count for path in paths for count in read_oom_kills(self._cgroups, path).values())
