"""What the daemons are protected from, judged by the kernel's own files and not by the config."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kubeslice.findings import BOOT_WITH_V2
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.disks import COST_FILES, Disk, disks_under, read_cost
from kubeslice.kernel.processes import find_daemons, memory_cgroup_of
from kubeslice.kernel.usage import NodeGauges, children, read_current_use
from kubeslice.model.daemons import RUNTIMES
from kubeslice.model.limits import CPU_SHARE, LIMITS, show_value
from kubeslice.model.names import SYSTEM_SLICE
from kubeslice.model.plan import allocatable
from kubeslice.model.protection import daemons_cpu_share, floors_are_inherited, pods_that_fit
from kubeslice.model.quantity import ceil_div, show_bytes
from kubeslice.protection.advice import protect_command, reserve_command
from kubeslice.protection.outside_pods import find_shortage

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
    """What would close the gap. It is empty if there is no gap."""


class _Answer(NamedTuple):
    reason: str
    fix: str = ""


def judge_protection(desired: Desired, cgroups: Cgroups) -> tuple[Verdict, ...]:
    """Judges the cgroups in which the daemons really run. If no kubelet runs, it judges their slice."""
    if desired.machine.is_image:
        return ()
    judge = _Judge(desired, cgroups)
    return (
        _verdict("memory", judge.memory()),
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
        self._desired, self._cgroups, self._tree = desired, cgroups, desired.tree_for(cgroups.version)
        self._settings, self._pods = desired.settings, desired.settings.kubepods.path
        machine, self._home = desired.machine, desired.settings.daemons.slice.path
        kubelet, runtimes = (None, []) if cgroups.root_cgroup else find_daemons(machine)
        if runtimes and (node_kubelet := desired.node.kubelet):
            runtimes = [process for process in runtimes if node_kubelet.uses_runtime(process.unit)]
        places = [(kubelet and memory_cgroup_of(machine, kubelet.pid, cgroups.version)) or self._home]
        places += filter(
            None, (memory_cgroup_of(machine, process.pid, cgroups.version) for process in runtimes)
        )
        self.daemons = list(dict.fromkeys(places))
        """The kubelet's cgroup, and then the runtime's."""

    def memory(self) -> list[_Answer]:
        if self._cgroups.version == 1:
            return [_Answer("cgroup v1 has no memory floors", BOOT_WITH_V2)]
        answers = [self._floor(cgroup) for cgroup in self.daemons]
        if any(answer.fix for answer in answers) or self._cgroups.root_cgroup:
            return answers
        # The cap in force counts, since the kubelet may not have been given the reservation yet.
        cap = self._limit(self._pods, "MemoryMax") if self._settings.pods_enforced else None
        reserved = (
            self._desired.capacity.memory_bytes - cap if cap else self._settings.reserved("memory").value
        )
        shortage = find_shortage(self._desired, reserved)
        return [_Answer(*shortage)] if shortage else answers

    def _floor(self, cgroup: str) -> _Answer:
        home = _slice_of(cgroup)
        floor = min(self._limit(path, "MemoryMin") or 0 for path in _lineage(home))
        if not floor:
            return _Answer(f"{home} has no floor, so its programs can be paged out", self._fix(cgroup))
        reason = f"{home} has a floor of {show_value('MemoryMin', floor)}"
        if floor < _LEAST_FLOOR_BYTES:
            return _Answer(f"{reason}, less than its programs take", self._fix(cgroup))
        # An inherited floor is shared by use, so in system.slice a leaking service would take most of it.
        if home == SYSTEM_SLICE.path or not floors_are_inherited(self._tree.mount_options):
            without_floor = self._cgroups.services_without_floor(home)
            if cgroup != home:
                has_floor = (self._limit(cgroup, "MemoryMin") or 0) >= _LEAST_FLOOR_BYTES
                without_floor = [] if has_floor else [posixpath.basename(cgroup)]
            if without_floor:
                return _Answer(
                    f"the floor of {home} does not reach {', '.join(without_floor)}", self._fix(cgroup)
                )
        return _Answer(reason)

    def pids(self) -> _Answer:
        desired, machine = self._desired, self._desired.machine
        pods, pod_limit = self._cgroups.pod_slices(self._settings.kubepods), allocatable(self._tree).pods
        caps = [self._limit(self._pods, "TasksMax")]
        if pods and all(pod_caps := [self._limit(path, "TasksMax") or 0 for path in pods]):
            caps.append(max(pod_caps) * max(pod_limit, len(pods)))
        most = machine.most_tasks() or 0
        left = most - min(filter(None, caps), default=most)
        outside = (NodeGauges(machine).tasks() or 0) - (
            read_current_use(self._cgroups, self._pods).tasks or 0
        )
        to_come = max(0, pods_that_fit(desired.capacity, pod_limit) - len(pods))
        needed = max(outside, 0) + _TASKS_PER_POD * to_come
        if left > needed:
            return _Answer(f"pods cannot take the last {left}{self._limit_of_containers(pods, most - left)}")
        fix = f"run `{protect_command(desired)}`"
        if 0 < self._settings.reserved("pid").value <= needed:
            fix = f"run `{reserve_command(desired, 'pid', ceil_div(needed * 5 // 4, 500) * 500)}`"
        if left <= 0:
            return _Answer("a fork bomb in a pod can take them all", fix)
        return _Answer(f"pods leave {left}, and the rest of a full node needs {needed}", fix)

    def _limit_of_containers(self, pods: list[str], of_all_pods: int) -> str:
        """systemd's DefaultTasksMax can stop a container long before any limit of the kubelet's does."""
        for pod in pods:
            of_pod = min(self._limit(pod, "TasksMax") or of_all_pods, of_all_pods)
            scopes = (f"{pod}/{name}" for name in children(self._cgroups.directory("pids", pod)))
            limit = min(filter(None, (self._limit(scope, "TasksMax") for scope in scopes)), default=of_pod)
            if limit < of_pod:
                return f", and a container stops at {limit}"
        return ""

    def cpu(self, cgroup: str) -> _Answer:
        version = self._cgroups.version
        name, (ancestor, rival) = CPU_SHARE[version], self._rivals(cgroup)
        share, of_pods = self._limit(ancestor, name), self._limit(rival, name)
        if share is None:
            return _Answer(f"the kernel shows no {name} for {ancestor}", self._fix(cgroup))
        # Until the kubelet has made the pods' slice, the weight that it will give to that counts.
        needed = daemons_cpu_share(of_pods, 0, version) if of_pods else self._tree.daemons_cpu_share
        reason = f"{ancestor} has a {name} of {share}" + (f", and the pods {of_pods}" if of_pods else "")
        return _Answer(reason, "" if share >= needed else self._fix(cgroup))

    def disk(self, cgroup: str) -> Iterator[_Answer]:
        if self._cgroups.version == 1:
            yield _Answer("I/O weights need cgroup v2", BOOT_WITH_V2)
            return
        ancestor, rival = self._rivals(cgroup)
        folder = self._settings.root_dir
        weight, of_pods = (self._limit(path, "IOWeight") for path in (ancestor, rival))
        if not os.path.exists(f"{self._cgroups.mount}/io.cost.qos") and self._settings.protect:
            yield _Answer("this kernel has no io.cost", "boot a kernel with CONFIG_BLK_CGROUP_IOCOST")
        elif (weight or 0) <= (of_pods or LIMITS["IOWeight"].default or 0):
            yield _Answer(f"{ancestor} has no I/O weight above the pods'", self._fix(cgroup))
        elif disks := disks_under(self._desired.machine, folder):
            obeyed = f"{ancestor} has an io.weight of {weight}"
            yield from (self._gap_on(disk) or _Answer(f"{obeyed}, which {disk.name} obeys") for disk in disks)
        else:
            yield _Answer(f"the disk under {folder} is not known", "turn io.cost on for that disk yourself")

    def _gap_on(self, disk: Disk) -> _Answer | None:
        """Only the io.cost settings of --disk-limits count as protection.

        In the benchmark, nothing else lets a pod start soon while other pods write heavily.
        """
        machine = self._desired.machine
        command = self._desired.install_command("--restart", "--disk-limits=auto")
        limits = f"run `{command}`, or give the volume's figures instead of auto to slow pods less"
        if disk.has_bfq:
            fix = f"give {disk.name} the scheduler mq-deadline or none" + (
                "" if disk.has_cost else f", then {limits}"
            )
            return _Answer(f"{disk.name} has BFQ, under which writers hold up a pod's start", fix)
        if not disk.has_cost:
            return _Answer(f"{disk.name} ignores I/O weights", limits)
        if any(read_cost(machine, file, disk.number).get("ctrl") != "user" for file in COST_FILES):
            turn_off = f"echo {disk.number} enable=0 > /sys/fs/cgroup/io.cost.qos"
            return _Answer(
                f"io.cost only guesses what {disk.name} can do", f"run `{turn_off}`, then {limits}"
            )
        return None

    def swap(self, cgroup: str) -> _Answer:
        size, home = self._desired.machine.meminfo("SwapTotal"), _slice_of(cgroup)
        if any(self._limit(path, "MemorySwapMax") == 0 for path in _lineage(cgroup)):
            return _Answer(f"{home if self._limit(home, 'MemorySwapMax') == 0 else cgroup} may not swap")
        if not size:
            return _Answer("the node has no swap")
        fix = self._fix(cgroup) if self._cgroups.version == 2 else "run `swapoff -a`"
        return _Answer(f"{home} can be pushed into the node's {show_bytes(size)} of swap", fix)

    def _rivals(self, cgroup: str) -> tuple[str, str]:
        """The daemon's and the pods' ancestors that are siblings. A weight counts only among siblings."""
        pairs = zip(_lineage(cgroup), _lineage(self._pods))
        differing = ((ancestor, rival) for ancestor, rival in pairs if ancestor != rival)
        return next(differing, (cgroup, self._pods))

    def _fix(self, cgroup: str) -> str:
        """The next step for a daemon that lacks protection in this cgroup."""
        settings, unit, home = self._settings, posixpath.basename(cgroup), _slice_of(cgroup)
        protect = f"run `{protect_command(self._desired)}`"
        if home == self._home or not settings.protect:
            return protect
        if home != SYSTEM_SLICE.path:
            return f"remove the Slice= or kubeletCgroups that puts {unit} in {home}, then {protect}"
        if unit in RUNTIMES and _slice_of(self.daemons[0]) == self._home:
            return f"reboot when it suits, since its containers hold {unit} in {home} until then"
        return protect

    def _limit(self, path: str, name: str) -> int | None:
        return self._cgroups.read_limits(path, [name]).get(name)
