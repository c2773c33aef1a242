"""What the daemons are protected from, judged by the kernel's own files and not by the config."""

from __future__ import annotations

import posixpath
from typing import Literal, NamedTuple

from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.disks import disks_under
from kubeslice.kernel.processes import find_kubelet, memory_cgroup_of
from kubeslice.model.limits import CPU_SHARE, LIMITS, show_value
from kubeslice.model.quantity import show_bytes
from kubeslice.model.target import Target

_NEEDS_V2 = "boot with systemd.unified_cgroup_hierarchy=1"


class Verdict(NamedTuple):
    """Whether pods can take one resource away from the kubelet."""

    resource: Literal["memory", "PIDs", "CPU", "disk", "swap"]
    is_protected: bool
    reason: str
    fix: str = ""
    """What would close the gap. It is empty if there is none."""


def judge_protection(desired: Desired, cgroups: Cgroups) -> tuple[Verdict, ...]:
    """It goes by the cgroup that the kubelet really runs in, or by the kube-reserved slice if none runs."""
    if desired.machine.is_image:
        return ()
    judge = _Judge(desired, cgroups)
    return judge.memory(), judge.pids(), judge.cpu(), judge.disk(), judge.swap()


class _Judge:
    def __init__(self, desired: Desired, cgroups: Cgroups) -> None:
        self._desired, self._cgroups, self._tree = desired, cgroups, desired.tree(cgroups.version)
        self._settings = settings = desired.settings
        kubelet = None if cgroups.own else find_kubelet(desired.machine)
        cgroup = kubelet and memory_cgroup_of(desired.machine, kubelet.pid, cgroups.version)
        self._home = posixpath.dirname(cgroup) if cgroup else settings.daemons.slice.path
        parts = self._home.split("/")
        self._lineage = ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]

        command = desired.install_command("--protection=full", "--configure-kubelet", "--restart")
        self._protect_fully = f"run `{command}`"

    def memory(self) -> Verdict:
        if self._cgroups.version == 1:
            return Verdict("memory", False, "cgroup v1 has no memory floors", _NEEDS_V2)
        floor = min(self._limit(path, "MemoryMin") or 0 for path in self._lineage)
        fix = self._protect_fully
        if not self._settings.daemons.amount("memory"):
            fix = f"set kubeReserved.memory, as `kubeslice recommend --measured` suggests, then {fix}"
        if not floor:
            return Verdict(
                "memory", False, f"{self._home} has no floor, so its programs can be paged out", fix
            )
        if not self._tree.floors_are_inherited and (bare := self._cgroups.services_without_floor(self._home)):
            return Verdict(
                "memory", False, f"the floor of {self._home} does not reach {', '.join(bare)}", fix
            )
        return Verdict("memory", True, f"{self._home} has a floor of {show_value('MemoryMin', floor)}")

    def pids(self) -> Verdict:
        settings, most = self._settings, self._desired.capacity.pids
        caps = [self._limit(settings.kubepods.path, "TasksMax"), settings.pod_pids_limit * settings.max_pods]
        left = most - min((cap for cap in caps if cap and cap > 0), default=most)
        if left > 0:
            return Verdict("PIDs", True, f"pods cannot take the last {left}")
        fix = 'set kubeReserved.pid: "1000" for the kubelet, and restart it'
        if settings.reserved("pid"):
            fix = f"run `{Target().kubeslice('apply', *self._desired.arguments)}`, or restart the kubelet"
        return Verdict("PIDs", False, "a fork bomb in a pod can take them all", fix)

    def cpu(self) -> Verdict:
        name = CPU_SHARE[self._cgroups.version]
        tops = self._lineage[0], self._settings.kubepods.lineage[0].path
        own, of_pods = (self._limit(path, name) or LIMITS[name].default or 0 for path in tops)
        reason = f"{tops[0]} has a {name} of {own}, and the pods {of_pods}"
        is_enough = own >= self._tree.daemons_cpu_share
        return Verdict("CPU", is_enough, reason, "" if is_enough else self._protect_fully)

    def disk(self) -> Verdict:
        if self._cgroups.version == 1:
            return Verdict("disk", False, "I/O weights need cgroup v2", _NEEDS_V2)
        weight, default = self._limit(self._lineage[0], "IOWeight") or 0, LIMITS["IOWeight"].default or 0
        disks = disks_under(self._desired.machine, self._settings.root_dir)
        gaps = [] if weight > default else [(f"{self._lineage[0]} has no I/O weight", self._protect_fully)]
        if not disks:
            unknown = f"the disk under {self._settings.root_dir} is not known"
            gaps.append((unknown, "see that it uses the BFQ scheduler or io.cost"))
        for disk in (disk for disk in disks if not disk.honours_weights):
            bfq = f"modprobe bfq && echo bfq > /sys/block/{disk.name}/queue/scheduler"
            cost = f"echo {disk.number} enable=1 > /sys/fs/cgroup/io.cost.qos"
            gaps.append((f"{disk.name} ignores I/O weights", f"at each boot run `{bfq}` or `{cost}`"))
        if gaps:
            return Verdict(
                "disk", False, ", and ".join(gap for gap, _ in gaps), "; ".join(fix for _, fix in gaps)
            )
        return Verdict(
            "disk", True, f"{self._lineage[0]} has an IOWeight of {weight}, which the disk honours"
        )

    def swap(self) -> Verdict:
        size = self._desired.machine.meminfo("SwapTotal")
        if any(self._limit(path, "MemorySwapMax") == 0 for path in self._lineage):
            return Verdict("swap", True, f"{self._home} may not swap")
        if not size:
            return Verdict("swap", True, "the node has none")
        fix = self._protect_fully if self._cgroups.version == 2 else "run `swapoff -a`"
        return Verdict(
            "swap", False, f"{self._home} can be pushed into the node's {show_bytes(size)} of swap", fix
        )

    def _limit(self, path: str, name: str) -> int | None:
        return self._cgroups.read_limits(path, [name]).get(name)
