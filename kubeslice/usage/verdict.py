"""What the daemons are protected from, judged by the kernel's own files and not by the config."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kubeslice.findings import BOOT_WITH_V2
from kubeslice.inputs.advice import protect_command, reserve_command
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.disks import Disk, disks_under
from kubeslice.kernel.processes import find_daemons, memory_cgroup_of
from kubeslice.kernel.usage import NodeGauges, read_current_use
from kubeslice.model.daemons import RUNTIMES, WHY_NOT_MOVED
from kubeslice.model.distributions import may_be_moved
from kubeslice.model.limits import CPU_SHARE, LIMITS, show_value
from kubeslice.model.names import SYSTEM_SLICE
from kubeslice.model.plan import allocatable
from kubeslice.model.protection import IO_WEIGHT, daemons_cpu_share, floors_are_inherited, pods_that_fit
from kubeslice.model.quantity import ceil_div, show_bytes

Resource = Literal["memory", "PIDs", "CPU", "disk", "swap"]

# The kubelet's program alone is about this large.
_LEAST_FLOOR_BYTES = 64 * 2**20
# Each thread takes a PID, and a pod's shim, which runs outside the pod, has ten or more.
_TASKS_PER_POD = 15


class Verdict(NamedTuple):
    """Whether pods can take one resource away from the kubelet or the runtime."""

    resource: Resource
    is_protected: bool
    reason: str
    fix: str = ""
    """What would close the gap. It is empty if there is none."""


class _Answer(NamedTuple):
    reason: str
    fix: str = ""


def judge_protection(desired: Desired, cgroups: Cgroups) -> tuple[Verdict, ...]:
    """It goes by the cgroups that the daemons really run in. The daemons' slice stands in for the kubelet."""
    if desired.machine.is_image:
        return ()
    judge = _Judge(desired, cgroups)
    return (
        _verdict("memory", [judge.memory(cgroup) for cgroup in judge.daemons]),
        _verdict("PIDs", [judge.pids()]),
        _verdict("CPU", [judge.cpu(cgroup) for cgroup in judge.daemons]),
        _verdict("disk", [answer for cgroup in judge.daemons for answer in judge.disk(cgroup)]),
        _verdict("swap", [judge.swap(cgroup) for cgroup in judge.daemons]),
    )


def _verdict(resource: Resource, answers: list[_Answer]) -> Verdict:
    gaps = [answer for answer in answers if answer.fix]
    reasons = dict.fromkeys(answer.reason for answer in gaps or answers)
    return Verdict(resource, not gaps, "; ".join(reasons), "; ".join(dict.fromkeys(gap.fix for gap in gaps)))


def _lineage(cgroup: str) -> list[str]:
    parts = cgroup.rstrip("/").split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts) + 1)] or ["/"]


def _slice_of(cgroup: str) -> str:
    return cgroup if cgroup.endswith(".slice") else _lineage(cgroup)[-2:][0]


class _Judge:
    def __init__(self, desired: Desired, cgroups: Cgroups) -> None:
        self._desired, self._cgroups, self._tree = desired, cgroups, desired.tree(cgroups.version)
        self._settings, self._pods = desired.settings, desired.settings.kubepods.path
        machine, self._home = desired.machine, desired.settings.daemons.slice.path
        kubelet, runtimes = (None, []) if cgroups.own else find_daemons(machine)
        if runtimes and (found := desired.find_kubelet()):
            runtimes = [process for process in runtimes if found.uses_runtime(process.unit)]
        places = [(kubelet and memory_cgroup_of(machine, kubelet.pid, cgroups.version)) or self._home]
        places += filter(None, (memory_cgroup_of(machine, found.pid, cgroups.version) for found in runtimes))
        self.daemons = list(dict.fromkeys(places))
        """The kubelet's cgroup, and then the runtime's."""

    def memory(self, cgroup: str) -> _Answer:
        if self._cgroups.version == 1:
            return _Answer("cgroup v1 has no memory floors", BOOT_WITH_V2)
        home = _slice_of(cgroup)
        floor = min(self._limit(path, "MemoryMin") or 0 for path in _lineage(home))
        if not floor:
            return _Answer(f"{home} has no floor, so its programs can be paged out", self._fix(cgroup))
        reason = f"{home} has a floor of {show_value('MemoryMin', floor)}"
        if floor < _LEAST_FLOOR_BYTES:
            return _Answer(f"{reason}, less than its programs take", self._fix(cgroup))
        if not floors_are_inherited(self._tree.mount_options):
            bare = self._cgroups.services_without_floor(home)
            if cgroup != home:
                has_own = (self._limit(cgroup, "MemoryMin") or 0) >= _LEAST_FLOOR_BYTES
                bare = [] if has_own else [posixpath.basename(cgroup)]
            if bare:
                return _Answer(f"the floor of {home} does not reach {', '.join(bare)}", self._fix(cgroup))
        return _Answer(reason)

    def pids(self) -> _Answer:
        desired, machine = self._desired, self._desired.machine
        pods, pod_limit = self._cgroups.pod_slices(self._settings.kubepods), allocatable(self._tree).pods
        caps = [self._limit(self._pods, "TasksMax")]
        if pods and all(each := [self._limit(path, "TasksMax") or 0 for path in pods]):
            caps.append(max(each) * max(pod_limit, len(pods)))
        most = machine.most_tasks() or 0
        left = most - min(filter(None, caps), default=most)
        outside = (NodeGauges(machine).tasks() or 0) - (
            read_current_use(self._cgroups, self._pods).tasks or 0
        )
        to_come = max(0, pods_that_fit(desired.capacity, pod_limit) - len(pods))
        needed = max(outside, 0) + _TASKS_PER_POD * to_come
        if left > needed:
            return _Answer(f"pods cannot take the last {left}")
        fix = f"run `{protect_command(desired)}`"
        if 0 < self._settings.reserved("pid").value <= needed:
            fix = f"run `{reserve_command(desired, 'pid', ceil_div(needed * 5 // 4, 500) * 500)}`"
        if left <= 0:
            return _Answer("a fork bomb in a pod can take them all", fix)
        return _Answer(f"pods leave {left}, and the rest of a full node needs {needed}", fix)

    def cpu(self, cgroup: str) -> _Answer:
        version = self._cgroups.version
        name, (own, rival) = CPU_SHARE[version], self._rivals(cgroup)
        share, of_pods = self._limit(own, name), self._limit(rival, name)
        if share is None:
            return _Answer(f"the kernel shows no {name} for {own}", self._fix(cgroup))
        # Until the kubelet has made the pods' slice, the weight that it will give to that counts.
        needed = daemons_cpu_share(of_pods, 0, version) if of_pods else self._tree.daemons_cpu_share
        reason = f"{own} has a {name} of {share}" + (f", and the pods {of_pods}" if of_pods else "")
        return _Answer(reason, "" if share >= needed else self._fix(cgroup))

    def disk(self, cgroup: str) -> Iterator[_Answer]:
        if self._cgroups.version == 1:
            yield _Answer("I/O weights need cgroup v2", BOOT_WITH_V2)
            return
        own, rival = self._rivals(cgroup)
        folder = self._settings.root_dir
        if not any(self._outweighs(own, rival, file) for file in ("io.weight", "io.bfq.weight")):
            yield _Answer(f"{own} has no I/O weight above the pods'", self._fix(cgroup))
        elif disks := disks_under(self._desired.machine, folder):
            yield from (self._weight_on(disk, own, rival) for disk in disks)
        else:
            yield _Answer(f"the disk under {folder} is not known", "see that it uses BFQ or io.cost")

    def _weight_on(self, disk: Disk, own: str, rival: str) -> _Answer:
        # systemd writes BFQ's file only while it applies a setting, so a module loaded later has no weight.
        send = f"systemctl set-property --runtime {posixpath.basename(own)} IOWeight={IO_WEIGHT}"
        if disk.has_bfq and disk.has_cost:
            cost = f"echo {disk.number} enable=0 > /sys/fs/cgroup/io.cost.qos"
            return _Answer(f"BFQ and io.cost work against each other on {disk.name}", f"run `{cost}`")
        if not (disk.has_bfq or disk.has_cost):
            bfq = f"modprobe bfq && echo bfq > /sys/block/{disk.name}/queue/scheduler && {send}"
            return _Answer(
                f"{disk.name} ignores I/O weights", f"{self._advise_limits()}at each boot run `{bfq}`"
            )
        file = "io.bfq.weight" if disk.has_bfq else "io.weight"
        reason = f"{own} has an {file} of {self._cgroups.read_weight(own, file)}, which {disk.name} obeys"
        return _Answer(reason, "" if self._outweighs(own, rival, file) else f"run `{send}`")

    def _advise_limits(self) -> str:
        has_cost = os.path.exists(f"{self._cgroups.mount}/io.cost.qos")
        return (
            "install with its limits, as in --disk-limits=bandwidth=125M,iops=3000; or " if has_cost else ""
        )

    def _outweighs(self, own: str, rival: str, file: str) -> bool:
        weight, of_pods = (self._cgroups.read_weight(path, file) for path in (own, rival))
        return (weight or 0) > (of_pods or LIMITS["IOWeight"].default or 0)

    def swap(self, cgroup: str) -> _Answer:
        size, home = self._desired.machine.meminfo("SwapTotal"), _slice_of(cgroup)
        if any(self._limit(path, "MemorySwapMax") == 0 for path in _lineage(cgroup)):
            return _Answer(f"{home} may not swap")
        if not size:
            return _Answer("the node has none")
        fix = self._fix(cgroup) if self._cgroups.version == 2 else "run `swapoff -a`"
        return _Answer(f"{home} can be pushed into the node's {show_bytes(size)} of swap", fix)

    def _rivals(self, cgroup: str) -> tuple[str, str]:
        """The daemon's ancestor and the pods' that are siblings, since a weight counts only among those."""
        pairs = zip(_lineage(cgroup), _lineage(self._pods))
        return next(((own, rival) for own, rival in pairs if own != rival), (cgroup, self._pods))

    def _fix(self, cgroup: str) -> str:
        """The next step for a daemon that lacks protection in this cgroup."""
        settings, unit, home = self._settings, posixpath.basename(cgroup), _slice_of(cgroup)
        protect = f"run `{protect_command(self._desired)}`"
        if home == self._home:
            return protect
        if not may_be_moved(unit) and (settings.protect or settings.kube.amount("memory")):
            return WHY_NOT_MOVED
        if not settings.protect:
            return protect
        if home != SYSTEM_SLICE.path:
            return f"remove the Slice= or kubeletCgroups that puts {unit} in {home}, then {protect}"
        if unit in RUNTIMES and _slice_of(self.daemons[0]) == self._home:
            return f"reboot when it suits, since its containers hold {unit} in {home} until then"
        return protect

    def _limit(self, path: str, name: str) -> int | None:
        return self._cgroups.read_limits(path, [name]).get(name)
