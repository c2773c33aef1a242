"""The only module that writes to cgroupfs or /proc. It covers what systemd has no property for.

That is hugetlb, v1 cpuset, io.cost, a process's OOM score, and a scope's OOM group before systemd 253.
Every cgroup's path comes from `Cgroups.directory`, so nothing above systemd's root cgroup is written.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from kubeslice.kernel.cgroups import V1_UNLIMITED, Cgroups
from kubeslice.kernel.files import read, read_number, write
from kubeslice.model.names import SliceName, hugetlb_size_name
from kubeslice.model.report import Change
from kubeslice.model.tree import Slice

HUGETLB_CONTROLLER = "hugetlb controller"
V1_DIRECTORIES = {"cpuset directory": "cpuset", "hugetlb directory": "hugetlb"}


def pending(cgroups: Cgroups, wanted: Slice, page_sizes: Iterable[int]) -> list[Change]:
    """The writes that `wanted` still needs, in the order in which `perform` must make them."""
    changes = []
    if cgroups.version == 1:
        changes += [
            Change(wanted.unit, name, False, True)
            for name, controller in V1_DIRECTORIES.items()
            if controller in cgroups.controllers and not _is_ready(cgroups, controller, wanted.path)
        ]
    if "hugetlb" in cgroups.controllers:
        if cgroups.version == 2 and "hugetlb" not in (read(_subtree_control(cgroups, wanted.name)) or ""):
            changes.append(Change(wanted.unit, HUGETLB_CONTROLLER, False, True))
        changes += _hugepage_limits(cgroups, wanted, page_sizes)
    return changes


def perform(cgroups: Cgroups, change: Change) -> None:
    name = SliceName.of_unit(change.unit)
    if change.property == HUGETLB_CONTROLLER:
        write(_subtree_control(cgroups, name), "+hugetlb")
    elif change.property not in V1_DIRECTORIES:
        unlimited = "max" if cgroups.version == 2 else "-1"
        file = f"{cgroups.directory('hugetlb', name.path)}/{change.property}"
        write(file, unlimited if change.new is None else str(change.new))
    elif change.new:
        _make_directory(cgroups, V1_DIRECTORIES[change.property], name)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(cgroups.directory(V1_DIRECTORIES[change.property], name.path))


def remove_leftovers(cgroups: Cgroups, name: SliceName) -> None:
    """Delete what a stopped slice leaves in v1 hierarchies. The kernel refuses if a process is inside."""
    if cgroups.version == 1 and cgroups.controllers and name.stem:
        for hierarchy in set(os.listdir(cgroups.mount)) - {"systemd", "unified"}:
            for directory, _, _ in os.walk(cgroups.directory(hierarchy, name.path), topdown=False):
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(directory)


def set_disk_cost(cgroups: Cgroups, file: str, line: str) -> None:
    """Only the root cgroup has these files, so a user's or a sandbox's systemd lacks them."""
    write(f"{cgroups.directory('io', '/')}/{file}", line)


def exchange_oom_score(pid: int, score: int) -> int | None:
    """Set the process's score, and return the one that it had."""
    file = f"/proc/{pid}/oom_score_adj"
    earlier = read(file)
    write(file, str(score))
    return int(earlier) if earlier else None


def set_oom_group(cgroups: Cgroups, path: str) -> None:
    """Make an OOM kill take the whole cgroup. Before Linux 4.19 the file is missing, and nothing is done."""
    file = f"{cgroups.directory('memory', path)}/memory.oom.group"
    if read(file) == "0":
        write(file, "1")


def join_v1_hugetlb(cgroups: Cgroups, path: str, pid: int) -> None:
    """On cgroup v1, systemd moves a process only in the hierarchies that it manages."""
    if cgroups.version == 1 and "hugetlb" in cgroups.controllers:
        write(f"{cgroups.directory('hugetlb', path)}/cgroup.procs", str(pid))


def _subtree_control(cgroups: Cgroups, name: SliceName) -> str:
    return f"{cgroups.directory('hugetlb', name.parent.path)}/cgroup.subtree_control"


def _is_ready(cgroups: Cgroups, controller: str, path: str) -> bool:
    directory = cgroups.directory(controller, path)
    if controller == "cpuset":
        return bool(read(f"{directory}/cpuset.cpus") and read(f"{directory}/cpuset.mems"))
    return os.path.isdir(directory)


def _make_directory(cgroups: Cgroups, controller: str, name: SliceName) -> None:
    directory = cgroups.directory(controller, name.path)
    with contextlib.suppress(FileExistsError):
        os.mkdir(directory)
    # A new v1 cpuset is empty, and nothing can run in it or below it until it is filled.
    for file in ("cpuset.cpus", "cpuset.mems") if controller == "cpuset" else ():
        if not read(f"{directory}/{file}"):
            write(f"{directory}/{file}", read(f"{os.path.dirname(directory)}/{file}") or "")


def _hugepage_limits(cgroups: Cgroups, wanted: Slice, page_sizes: Iterable[int]) -> Iterator[Change]:
    """A pod may use what it requests, and no page of any other size."""
    if not wanted.pod:
        return
    directory, parent = (
        cgroups.directory("hugetlb", name.path) for name in (wanted.name, wanted.name.parent)
    )
    suffix = "max" if cgroups.version == 2 else "limit_in_bytes"
    for size in page_sizes:
        amount = wanted.pod.hugepages.get(size, 0) // size * size
        plain, reserved = (f"hugetlb.{hugetlb_size_name(size)}{kind}.{suffix}" for kind in ("", ".rsvd"))
        # The second file, which limits reservations, came with Linux 5.7.
        for file in (plain, reserved) if os.path.exists(f"{parent}/{reserved}") else (plain,):
            present = read_number(f"{directory}/{file}")
            if present != amount:
                yield Change(
                    wanted.unit,
                    file,
                    present if present is not None and present < V1_UNLIMITED else None,
                    amount,
                )
