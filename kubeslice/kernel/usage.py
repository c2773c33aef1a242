"""The figures of one cgroup, by the kubelet's formulas. A file that is not there gives None."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read, read_number
from kubeslice.model.usage import Psi, Usage

_UNLIMITED = 2**62
_LONGEST_PATH = 4000  # with a file's name, just within PATH_MAX


def read_usage(cgroups: Cgroups, path: str) -> Usage:
    return _read_v2(cgroups, path) if cgroups.version == 2 else _read_v1(cgroups, path)


def read_memory(cgroups: Cgroups, path: str) -> Usage:
    """Only the working set and the limit, for a caller that reads them many times a second."""
    directory = cgroups.directory("memory", path)
    stat = read_table(f"{directory}/memory.stat")
    if cgroups.version == 2:
        working_set = _working_set(_v2_memory_bytes(directory, stat), stat, "inactive_file")
        limit = read_number(f"{directory}/memory.max")
    else:
        used = read_number(f"{directory}/memory.usage_in_bytes")
        working_set, limit = _working_set(used, stat, "total_inactive_file"), _v1_memory_limit(directory)
    return Usage(path, working_set_bytes=working_set, memory_limit_bytes=limit)


def read_oom_kills(cgroups: Cgroups, path: str) -> dict[str, int]:
    """The counters that add up to this cgroup's OOM kills, by directory. On v1 a parent counts none."""
    top = cgroups.directory("memory", path)
    directories, file = (
        ([top], "memory.events") if cgroups.version == 2 else (_walk(top), "memory.oom_control")
    )
    counts = ((each, number(read_table(f"{each}/{file}"), "oom_kill")) for each in directories)
    return {directory: count for directory, count in counts if count is not None}


def count_processes(cgroups: Cgroups, path: str) -> int | None:
    """In the cgroup and below it. None if it is gone."""
    lists = [read(f"{each}/cgroup.procs") for each in _walk(cgroups.directory("systemd", path))]
    return sum(len(pids.split()) for pids in lists if pids) if lists and lists[0] is not None else None


def children(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def read_table(file: str) -> str:
    """Lines of a key and a number, for `number` to search: of the 60 in memory.stat, few are wanted."""
    return f"\n{read(file) or ''}\n"


def number(table: str, key: str, scale: int = 1) -> int | None:
    _, found, rest = table.partition(f"\n{key} ")
    return int(rest[: rest.index("\n")]) * scale if found else None


def read_psi(file: str) -> Psi | None:
    lines = ((read(file) or "").replace("=", " ")).splitlines()
    psi = {
        kind: {"total": int(total), "avg10": float(avg10), "avg60": float(avg60), "avg300": float(avg300)}
        for kind, avg10, avg60, avg300, total in (line.split()[:9:2] for line in lines)
    }
    return psi or None


def _read_v2(cgroups: Cgroups, path: str) -> Usage:
    directory = cgroups.directory("", path)
    cpu, memory = read_table(f"{directory}/cpu.stat"), read_table(f"{directory}/memory.stat")
    used = _v2_memory_bytes(directory, memory)
    quota, _, period = (read(f"{directory}/cpu.max") or "").partition(" ")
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
        memory_limit_bytes=read_number(f"{directory}/memory.max"),
        peak_bytes=read_number(f"{directory}/memory.peak"),
        page_faults=number(memory, "pgfault"),
        major_page_faults=number(memory, "pgmajfault"),
        oom_kills=number(read_table(f"{directory}/memory.events"), "oom_kill"),
        swap_bytes=read_number(f"{directory}/memory.swap.current"),
        swap_limit_bytes=read_number(f"{directory}/memory.swap.max"),
        tasks=read_number(f"{directory}/pids.current"),
        tasks_limit=read_number(f"{directory}/pids.max"),
        cpu_psi=read_psi(f"{directory}/cpu.pressure"),
        memory_psi=read_psi(f"{directory}/memory.pressure"),
        io_psi=read_psi(f"{directory}/io.pressure"),
    )


def _read_v1(cgroups: Cgroups, path: str) -> Usage:
    cpu, cpuacct, memory, pids, unified = (
        cgroups.directory(hierarchy, path) for hierarchy in ("cpu", "cpuacct", "memory", "pids", "unified")
    )
    throttling, stat = read_table(f"{cpu}/cpu.stat"), read_table(f"{memory}/memory.stat")
    used = read_number(f"{memory}/memory.usage_in_bytes")
    quota = read_number(f"{cpu}/cpu.cfs_quota_us")
    period = quota and read_number(f"{cpu}/cpu.cfs_period_us")
    # The root's kills are in /proc/vmstat, which spares a walk of the whole machine.
    oom_kills = read_oom_kills(cgroups, path) if path != "/" else {}
    return Usage(
        path,
        cpu_nanoseconds=read_number(f"{cpuacct}/cpuacct.usage"),
        cpu_limit_millis=quota * 1000 // period if quota and period else None,
        cpu_periods=number(throttling, "nr_periods"),
        cpu_throttled_periods=number(throttling, "nr_throttled"),
        cpu_throttled_nanoseconds=number(throttling, "throttled_time"),
        memory_bytes=used,
        working_set_bytes=_working_set(used, stat, "total_inactive_file"),
        rss_bytes=number(stat, "total_rss"),
        memory_limit_bytes=_v1_memory_limit(memory),
        peak_bytes=read_number(f"{memory}/memory.max_usage_in_bytes"),
        # As in the kubelet, these two leave out the cgroups below.
        page_faults=number(stat, "pgfault"),
        major_page_faults=number(stat, "pgmajfault"),
        oom_kills=sum(oom_kills.values()) if oom_kills else None,
        swap_bytes=number(stat, "total_swap"),
        tasks=read_number(f"{pids}/pids.current"),
        tasks_limit=read_number(f"{pids}/pids.max"),
        cpu_psi=read_psi(f"{unified}/cpu.pressure"),
        memory_psi=read_psi(f"{unified}/memory.pressure"),
        io_psi=read_psi(f"{unified}/io.pressure"),
    )


def _v2_memory_bytes(directory: str, stat: str) -> int | None:
    used = read_number(f"{directory}/memory.current")
    if used is None and (anon := number(stat, "anon")) is not None:  # the root has no memory.current
        return anon + (number(stat, "file") or 0)
    return used


def _v1_memory_limit(directory: str) -> int | None:
    limit = read_number(f"{directory}/memory.limit_in_bytes")
    return None if limit is None or limit > _UNLIMITED else limit


def _working_set(used: int | None, stat: str, inactive_key: str) -> int | None:
    inactive = number(stat, inactive_key)
    return None if used is None or inactive is None else max(0, used - inactive)


def _walk(directory: str) -> Iterator[str]:
    # With a list, not recursion: a container that is delegated its cgroup can nest them without end.
    pending = [directory]
    while pending:
        directory = pending.pop()
        try:
            is_leaf = os.stat(directory).st_nlink == 2  # far cheaper than listing its 80 files
        except OSError:
            continue
        if len(directory) < _LONGEST_PATH:
            yield directory
            pending += [] if is_leaf else [f"{directory}/{name}" for name in children(directory)]
