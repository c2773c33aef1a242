"""Running processes, from /proc."""

from __future__ import annotations

import os
import re

from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.limits import CgroupVersion

# k3s and MicroK8s run the kubelet inside a process of their own.
_KUBELET_PROCESSES = ("kubelet", "k3s-server", "k3s-agent", "kubelite")


def find_kubelet(machine: Machine) -> int | None:
    """The PID of a running kubelet. This process does not count, nor do nested nodes such as kind's."""
    proc = f"{machine.root}/proc"
    for pid in filter(str.isdigit, os.listdir(proc)):
        if read(f"{proc}/{pid}/comm") in _KUBELET_PROCESSES and int(pid) != os.getpid():
            status = read(f"{proc}/{pid}/status") or ""
            if not re.search(r"^(NSpid:\s+\d+\s+\d|State:\s+Z)", status, re.MULTILINE):
                return int(pid)
    return None


def memory_cgroup_of(machine: Machine, pid: int, version: CgroupVersion) -> str | None:
    """The cgroup to which the kernel charges this process's memory."""
    hierarchy = "0:" if version == 2 else r"\d+:memory"
    found = re.search(rf"^{hierarchy}:(/.*)", read(f"{machine.root}/proc/{pid}/cgroup") or "", re.MULTILINE)
    return found[1] if found else None
