"""The figures of a cgroup and of the machine, by the kubelet's formulas. A missing file gives None."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kubeslice.kernel.cgroups import V1_UNLIMITED, Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.observed import CurrentUse
from kubeslice.model.usage import Psi, Usage

_LONGEST_PATH = 4000  # This leaves room for a file name within PATH_MAX.


def read_usage(cgroups: Cgroups, path: str) -> Usage:
    return _read_v2(cgroups, path) if cgroups.version == 2 else _read_v1(cgroups, path)


def read_working_set(cgroups: Cgroups, path: str) -> int | None:
    directory = cgroups.directory("memory", path)
    stat = _read_table(f"{directory}/memory.stat")
    if cgroups.version == 2:
        return _working_set(_v2_memory_bytes(directory, stat), stat, "inactive_file")
    return _working_set(_read_figure(f"{directory}/memory.usage_in_bytes"), stat, "total_inactive_file")


def read_current_use(cgroups: Cgroups, path: str) -> CurrentUse:
    """What a limit is compared with before it is lowered."""
    file = "memory.current" if cgroups.version == 2 else "memory.usage_in_bytes"
    used = _read_figure(f"{cgroups.directory('memory', path)}/{file}")
    working_set = read_working_set(cgroups, path)
    tasks = _read_figure(f"{cgroups.directory('pids', path)}/pids.current")
    # If the reclaimable part is unknown, it is safest to count all of the memory as needed.
    return CurrentUse(used, used if working_set is None else working_set, tasks)


def read_memory_limit(cgroups: Cgroups, path: str) -> int | None:
    file = "memory.max" if cgroups.version == 2 else "memory.limit_in_bytes"
    limit = _read_figure(f"{cgroups.directory('memory', path)}/{file}")
    return None if limit is None or limit > V1_UNLIMITED else limit


def read_oom_kills(cgroups: Cgroups, path: str) -> dict[str, int]:
    """The counters that add up to this cgroup's OOM kills, by directory. On v1 a parent counts none."""
    top = cgroups.directory("memory", path)
    directories, file = (
        ([top], "memory.events") if cgroups.version == 2 else (_walk(top), "memory.oom_control")
    )
    counts = ((folder, number(_read_table(f"{folder}/{file}"), "oom_kill")) for folder in directories)
    return {directory: count for directory, count in counts if count is not None}


def read_limit_hits(cgroups: Cgroups, path: str) -> tuple[int, int]:
    """How often this cgroup, and how often those below it, ran out of memory at a limit of their own.

    cgroup v1 has only the first count, and includes the hits after which enough memory was reclaimed.
    """
    directory = cgroups.directory("memory", path)
    if cgroups.version == 1:
        return _read_figure(f"{directory}/memory.failcnt") or 0, 0
    # The total is read first, so that a hit between the two reads is not taken for a child's.
    total = number(_read_table(f"{directory}/memory.events"), "oom") or 0
    local = (number(_read_table(f"{directory}/memory.events.local"), "oom") or 0) if total else 0
    return local, max(0, total - local)


def read_processes(cgroups: Cgroups, path: str, *, below: bool = True) -> list[int] | None:
    """The processes in the cgroup and `below` it, or None if the cgroup does not exist."""
    top = cgroups.directory("systemd", path)
    lists = [read(f"{folder}/cgroup.procs") for folder in (_walk(top) if below else [top])]
    if not lists or lists[0] is None:
        return None
    return [int(pid) for pids in lists if pids for pid in pids.split()]


def is_frozen(cgroups: Cgroups, path: str) -> bool:
    return bool(number(_read_table(f"{cgroups.directory('systemd', path)}/cgroup.events"), "frozen"))


def children(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def number(table: str, key: str, scale: int = 1) -> int | None:
    """The number after `key`. `table` must start and end with a newline. This avoids parsing every line."""
    _, has_key, rest = table.partition(f"\n{key} ")
    return int(rest[: rest.index("\n")]) * scale if has_key else None


def read_psi(file: str) -> Psi | None:
    lines = _read_whole(file).replace("=", " ").splitlines()
    psi = {
        kind: {"total": int(total), "avg10": float(avg10), "avg60": float(avg60), "avg300": float(avg300)}
        for kind, avg10, avg60, avg300, total in (line.split()[:9:2] for line in lines)
    }
    return psi or None


def _read_whole(file: str) -> str:
    """Read a small file with one read(). Skipping the read that finds its end saves a tenth of a summary."""
    try:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            return os.read(descriptor, 16384).decode()
        finally:
            os.close(descriptor)
    except OSError:
        return read(file) or ""  # `read` ignores an absent file, and raises any other error.


def _read_figure(file: str) -> int | None:
    text = _read_whole(file)
    return int(text) if text[:1].isdigit() else None


def _read_table(file: str) -> str:
    return f"\n{_read_whole(file)}\n"


def _read_v2(cgroups: Cgroups, path: str) -> Usage:
    directory = cgroups.directory("", path)
    cpu, memory = _read_table(f"{directory}/cpu.stat"), _read_table(f"{directory}/memory.stat")
    used = _v2_memory_bytes(directory, memory)
    quota, _, period = _read_whole(f"{directory}/cpu.max").partition(" ")
    return Usage(
        path,
        cpu_nanoseconds=number(cpu, "usage_usec", 1000),
        cpu_limit_millis=int(quota) * 1000 // int(period) if quota.isdigit() else None,
        cpu_periods=number(cpu, "nr_periods"),
        cpu_throttled_periods=number(cpu, "nr_throttled"),
        cpu_throttled_nanoseconds=number(cpu, "throttled_usec", 1000),
        memory_bytes=used,
        working_set_bytes=_working_set(used, memory, "inactive_file"),
        rss_bytes=number(memory, "anon"),
        memory_limit_bytes=_read_figure(f"{directory}/memory.max"),
        peak_bytes=_read_figure(f"{directory}/memory.peak"),
        page_faults=number(memory, "pgfault"),
        major_page_faults=number(memory, "pgmajfault"),
        oom_kills=number(_read_table(f"{directory}/memory.events"), "oom_kill"),
        swap_bytes=_read_figure(f"{directory}/memory.swap.current"),
        swap_limit_bytes=_read_figure(f"{directory}/memory.swap.max"),
        tasks=_read_figure(f"{directory}/pids.current"),
        tasks_limit=_read_figure(f"{directory}/pids.max"),
        cpu_psi=read_psi(f"{directory}/cpu.pressure"),
        memory_psi=read_psi(f"{directory}/memory.pressure"),
        io_psi=read_psi(f"{directory}/io.pressure"),
    )


def _read_v1(cgroups: Cgroups, path: str) -> Usage:
    cpu, cpuacct, memory, pids, unified = (
        cgroups.directory(hierarchy, path) for hierarchy in ("cpu", "cpuacct", "memory", "pids", "unified")
    )
    throttling, stat = _read_table(f"{cpu}/cpu.stat"), _read_table(f"{memory}/memory.stat")
    used = _read_figure(f"{memory}/memory.usage_in_bytes")
    quota = _read_figure(f"{cpu}/cpu.cfs_quota_us")
    period = quota and _read_figure(f"{cpu}/cpu.cfs_period_us")
    # The root's kills are read from /proc/vmstat, which avoids walking every cgroup.
    oom_kills = read_oom_kills(cgroups, path) if path != "/" else {}
    return Usage(
        path,
        cpu_nanoseconds=_read_figure(f"{cpuacct}/cpuacct.usage"),
        cpu_limit_millis=quota * 1000 // period if quota and period else None,
        cpu_periods=number(throttling, "nr_periods"),
        cpu_throttled_periods=number(throttling, "nr_throttled"),
        cpu_throttled_nanoseconds=number(throttling, "throttled_time"),
        memory_bytes=used,
        working_set_bytes=_working_set(used, stat, "total_inactive_file"),
        rss_bytes=number(stat, "total_rss"),
        memory_limit_bytes=read_memory_limit(cgroups, path),
        peak_bytes=_read_figure(f"{memory}/memory.max_usage_in_bytes"),
        # As in the kubelet, these two leave out the cgroups below.
        page_faults=number(stat, "pgfault"),
        major_page_faults=number(stat, "pgmajfault"),
        oom_kills=sum(oom_kills.values()) if oom_kills else None,
        swap_bytes=number(stat, "total_swap"),
        tasks=_read_figure(f"{pids}/pids.current"),
        tasks_limit=_read_figure(f"{pids}/pids.max"),
        cpu_psi=read_psi(f"{unified}/cpu.pressure"),
        memory_psi=read_psi(f"{unified}/memory.pressure"),
        io_psi=read_psi(f"{unified}/io.pressure"),
    )


def _v2_memory_bytes(directory: str, stat: str) -> int | None:
    used = _read_figure(f"{directory}/memory.current")
    if used is None and (anon := number(stat, "anon")) is not None:  # The root has no memory.current.
        return anon + (number(stat, "file") or 0)
    return used


def _working_set(used: int | None, stat: str, inactive_key: str) -> int | None:
    inactive = number(stat, inactive_key)
    return None if used is None or inactive is None else max(0, used - inactive)


def _walk(directory: str) -> Iterator[str]:
    # This avoids recursion, because a container with a delegated cgroup can nest them arbitrarily deep.
    pending = [directory]
    while pending:
        directory = pending.pop()
        try:
            is_leaf = os.stat(directory).st_nlink == 2  # This is far cheaper than listing its 80 files.
        except OSError:
            continue
        if len(directory) < _LONGEST_PATH:
            yield directory
            pending += [] if is_leaf else [f"{directory}/{name}" for name in children(directory)]


class NodeGauges:
    """The machine as a whole: the root cgroup, and /proc for what that lacks."""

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
        _, has_slash, rest = (read(f"{self._proc}/loadavg") or "").partition("/")
        return int(rest.split()[0]) if has_slash else None

    def oom_kills(self) -> int | None:
        """The number of OOM kills since boot, including those caused by a cgroup's limit."""
        return number(f"\n{read(f'{self._proc}/vmstat')}\n", "oom_kill")
