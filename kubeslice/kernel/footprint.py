"""Memory that cannot be reclaimed at no cost. A working set is larger, since it counts active page cache."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read, read_number
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import number

_CACHE_OF_CGROUP = ("active_file", "inactive_file", "slab_reclaimable", "hugetlb")
_CACHE_OF_MACHINE = ("Active(file)", "Inactive(file)", "SReclaimable", "Hugetlb")


class Footprint(NamedTuple):
    held: int
    """Anonymous, shared, swapped and kernel memory. The kubelet counts huge pages separately."""
    mapped: int
    """Pages of files that programs have mapped. They can be dropped, but the programs then stall."""


def footprint_of_cgroups(cgroups: Cgroups, paths: Iterable[str]) -> Footprint:
    held = mapped = 0
    for directory in (cgroups.directory("memory", path) for path in paths):
        stat = f"\n{read(f'{directory}/memory.stat')}\n"
        if cgroups.version == 1:
            # cgroup v1 does not say which kernel memory can be reclaimed, so it all counts as the system's.
            held += _total(stat, "total_rss", "total_shmem", "total_swap")
        else:
            charged = (read_number(f"{directory}/memory{kind}.current") or 0 for kind in ("", ".swap"))
            held += max(0, sum(charged) - _total(stat, *_CACHE_OF_CGROUP))
        mapped += _total(stat, "file_mapped", "total_mapped_file")
    return Footprint(held, mapped)


def footprint_of_machine(machine: Machine) -> Footprint:
    """Unlike a sum of cgroups, this includes the kernel's own memory."""
    lines = re.findall(r"(?m)^(\S+):\s+(\d+) kB", read(f"{machine.root}/proc/meminfo") or "")
    sizes = {key: int(kibibytes) * 1024 for key, kibibytes in lines}
    # Each CPU keeps a stock of free pages, which MemFree leaves out.
    in_stock = sum(map(int, re.findall(r" count: +(\d+)", read(f"{machine.root}/proc/zoneinfo") or "")))
    total = sizes.get("MemTotal", 0) + sizes.get("SwapTotal", 0)
    spare = sum(sizes.get(key, 0) for key in ("MemFree", "SwapFree", *_CACHE_OF_MACHINE))
    return Footprint(max(0, total - spare - in_stock * machine.page_size), sizes.get("Mapped", 0))


def swapped_outside(machine: Machine, cgroups: Cgroups, path: str) -> int:
    """The swap that is in use, less that of this cgroup."""
    used = (machine.meminfo("SwapTotal") or 0) - (machine.meminfo("SwapFree") or 0)
    return max(0, used - (read_number(f"{cgroups.directory('memory', path)}/memory.swap.current") or 0))


def mapped_by_processes(machine: Machine, pids: Iterable[int]) -> int:
    """The bytes of files that these processes map, wherever those are charged. Each program counts once."""
    by_program: dict[str, int] = {}
    for pid in pids:
        status = read(f"{machine.root}/proc/{pid}/status") or ""
        if match := re.search(r"(?s)Name:\s*([^\n]*).*\nRssFile:\s+(\d+) kB", status):
            by_program[match[1]] = max(by_program.get(match[1], 0), int(match[2]) * 1024)
    return sum(by_program.values())


def _total(stat: str, *keys: str) -> int:
    return sum(number(stat, key) or 0 for key in keys)
