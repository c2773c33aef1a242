"""The figures of the machine as a whole: the root cgroup, and /proc for what that lacks."""

from __future__ import annotations

import re

from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read, read_number
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import number, read_memory, read_psi, read_table, read_usage
from kubeslice.model.usage import Usage


class NodeGauges:
    def __init__(self, machine: Machine) -> None:
        self._proc = f"{machine.root}/proc"
        self._cgroups = Cgroups.of(machine)

    def usage(self) -> Usage:
        root, meminfo = read_usage(self._cgroups, "/"), self._read("meminfo")
        swap_total, swap_free = _kibibytes(meminfo, "SwapTotal"), _kibibytes(meminfo, "SwapFree")
        tasks, tasks_limit = self.tasks()
        return root._replace(
            memory_limit_bytes=_kibibytes(meminfo, "MemTotal"),
            oom_kills=self.oom_kills(),
            swap_bytes=None if swap_total is None or swap_free is None else swap_total - swap_free,
            swap_limit_bytes=swap_total,
            tasks=tasks,
            tasks_limit=tasks_limit,
            cpu_psi=root.cpu_psi or read_psi(f"{self._proc}/pressure/cpu"),
            memory_psi=root.memory_psi or read_psi(f"{self._proc}/pressure/memory"),
            io_psi=root.io_psi or read_psi(f"{self._proc}/pressure/io"),
        )

    def memory(self) -> Usage:
        """Only the working set and the limit."""
        return Usage(
            "/",
            working_set_bytes=read_memory(self._cgroups, "/").working_set_bytes,
            memory_limit_bytes=_kibibytes(self._read("meminfo"), "MemTotal"),
        )

    def tasks(self) -> tuple[int | None, int | None]:
        """How many there are, and how many there can be."""
        count = re.search(r"/(\d+)", self._read("loadavg"))
        limits = (read_number(f"{self._proc}/sys/kernel/{name}") for name in ("pid_max", "threads-max"))
        return int(count[1]) if count else None, min(filter(None, limits), default=None)

    def oom_kills(self) -> int | None:
        """Since boot, those for a cgroup's limit among them."""
        return number(read_table(f"{self._proc}/vmstat"), "oom_kill")

    def _read(self, name: str) -> str:
        return read(f"{self._proc}/{name}") or ""


def _kibibytes(meminfo: str, key: str) -> int | None:
    amount = re.search(rf"{key}: *(\d+) kB", meminfo)
    return int(amount[1]) * 1024 if amount else None
