"""Running processes, from /proc."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.limits import CgroupVersion

_KUBELET_PROCESSES = {name for known in DISTRIBUTIONS for name in known.processes}
_RUNTIME_PROCESSES = {"containerd", "crio", "dockerd"}
_CLOCK_SLACK_SECONDS = 2  # The kernel gives the time of the boot in whole seconds.
INVALID_FLAGS = ("--event-burst=-7777", "--event-qps=-7778")
"""A kubelet with either of these validates the rest of its input, and exits before it does anything."""


class Process(NamedTuple):
    pid: int
    arguments: list[str]
    """The program comes first."""
    unit: str | None
    """The service or scope that it runs in. None if it is in neither, as with `kubeletCgroups`."""
    started: float | None
    """In seconds since the epoch."""

    def is_older_than(self, file: str) -> bool:
        """Whether the file has changed since the process started. False if that is not known."""
        try:
            return bool(self.started and os.path.getmtime(file) > self.started + _CLOCK_SLACK_SECONDS)
        except OSError:
            return False


def find_kubelet(machine: Machine) -> Process | None:
    """The node's running kubelet."""
    return next((process for _, process in _processes(machine, _KUBELET_PROCESSES)), None)


def find_daemons(machine: Machine) -> tuple[Process | None, list[Process]]:
    """The running kubelet, and every container runtime that runs."""
    processes = list(_processes(machine, _KUBELET_PROCESSES | _RUNTIME_PROCESSES))
    kubelet = next((process for name, process in processes if name in _KUBELET_PROCESSES), None)
    return kubelet, [process for name, process in processes if name in _RUNTIME_PROCESSES]


def has_shims(machine: Machine) -> bool:
    """Whether containerd runs any container. Its shims need not be in containerd's cgroup."""
    return any(_processes(machine, ["containerd-shim"]))  # The kernel keeps 15 letters of a name.


def _processes(machine: Machine, names: Collection[str]) -> Iterator[tuple[str, Process]]:
    """This process does not count, nor do those of nested nodes such as kind's."""
    proc = f"{machine.root}/proc"
    for pid in sorted(map(int, filter(str.isdigit, os.listdir(proc) if os.path.isdir(proc) else ()))):
        if (name := read(f"{proc}/{pid}/comm") or "") not in names or pid == os.getpid():
            continue
        status, cgroups = read(f"{proc}/{pid}/status") or "", read(f"{proc}/{pid}/cgroup") or ""
        arguments = (read(f"{proc}/{pid}/cmdline") or "").rstrip("\0").split("\0")
        is_nested = re.search(r"(?m)^NSpid:\s+\d+\s+\d", status) or "kubepods" in cgroups
        # Any user can give a process this name, and its arguments decide which files root reads.
        is_foreign = re.search(rf"(?m)^Uid:\s+(?!(0|{os.getuid()})\s)\d", status)
        is_ending = re.search(r"(?m)^State:\s+Z", status) or {"--version", *INVALID_FLAGS} & {*arguments}
        if not (is_nested or is_foreign or is_ending):
            units = re.findall(r"(?m)^\d+:(?:name=systemd)?:.*/([^/\n]+\.(?:service|scope))", cgroups)
            yield name, Process(pid, arguments, next(iter(units), None), _start_time(machine, pid))


def memory_cgroup_of(machine: Machine, pid: int, version: CgroupVersion) -> str | None:
    """The cgroup to which the kernel charges this process's memory. None from another cgroup namespace."""
    hierarchy = "0:" if version == 2 else r"\d+:memory"
    match = re.search(rf"(?m)^{hierarchy}:(/(?!\.\.).*)", read(f"{machine.root}/proc/{pid}/cgroup") or "")
    return match[1] if match else None


def boot_time(machine: Machine) -> int | None:
    """In seconds since the epoch."""
    booted = re.search(r"(?m)^btime (\d+)", read(f"{machine.root}/proc/stat") or "")
    return int(booted[1]) if booted else None


def _start_time(machine: Machine, pid: int) -> float | None:
    # The start is field 22, in clock ticks since the boot. Field 2 is the name, which may hold blanks.
    booted, fields = (
        boot_time(machine),
        (read(f"{machine.root}/proc/{pid}/stat") or "").rpartition(")")[2].split(),
    )
    return booted + int(fields[19]) / os.sysconf("SC_CLK_TCK") if booted and fields[19:] else None
