"""The figures of the machine as a whole: the root cgroup, and /proc for what that lacks."""

from __future__ import annotations

from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import number, read_psi, read_usage, read_working_set
from kubeslice.model.usage import Usage


class NodeGauges:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._proc = f"{machine.root}/proc"
        self._cgroups = Cgroups.of(machine)

    def usage(self) -> Usage:
        root = read_usage(self._cgroups, "/")
        swap_total, swap_free = self._machine.meminfo("SwapTotal"), self._machine.meminfo("SwapFree")
        memory_total, most_tasks = self.capacities()
        return root._replace(
            memory_limit_bytes=memory_total,
            oom_kills=self.oom_kills(),
            swap_bytes=None if swap_total is None or swap_free is None else swap_total - swap_free,
            swap_limit_bytes=swap_total,
            tasks=self.tasks(),
            tasks_limit=most_tasks,
            cpu_psi=root.cpu_psi or read_psi(f"{self._proc}/pressure/cpu"),
            memory_psi=root.memory_psi or read_psi(f"{self._proc}/pressure/memory"),
            io_psi=root.io_psi or read_psi(f"{self._proc}/pressure/io"),
        )

    def capacities(self) -> tuple[int | None, int | None]:
        """The machine's total memory, and its limit on tasks."""
        return self._machine.meminfo("MemTotal"), self._machine.most_tasks()

    def working_set(self) -> int | None:
        return read_working_set(self._cgroups, "/")

    def tasks(self) -> int | None:
        _, found, rest = (read(f"{self._proc}/loadavg") or "").partition("/")
        return int(rest.split()[0]) if found else None

    def oom_kills(self) -> int | None:
        """The number of OOM kills since boot, including those caused by a cgroup's limit."""
        return number(f"\n{read(f'{self._proc}/vmstat')}\n", "oom_kill")
