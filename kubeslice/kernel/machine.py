"""Facts about the machine, from /proc and /sys."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping

import attrs

from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.kernel.files import read, read_number
from kubeslice.model.capacity import Capacity
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.syntax import parse_cpu_list

_MOST_LINKS = 40  # The kernel follows no more than this either.


@attrs.frozen
class Machine:
    root: str = ""
    """The folder that holds the machine's file system. It is empty for the machine that this runs on."""

    @classmethod
    def at(cls, root: str | os.PathLike[str]) -> Machine:
        if not isinstance(root, (str, os.PathLike)):
            raise InputError(error("bad-value", f"root is {quoted(root)}", "give the path of a folder"))
        return cls(os.path.abspath(root).rstrip("/") if root else "")

    def locate(self, path: str) -> str:
        """Where to open one of the machine's files from here. Its symbolic links lead from its own root."""
        if not self.root:
            return path
        reached, parts, links = "/", path.split("/"), 0
        while parts:
            step = os.path.normpath(os.path.join(reached, parts.pop(0)))
            if os.path.islink(self.root + step) and (links := links + 1) <= _MOST_LINKS:
                target = os.readlink(self.root + step)
                reached, parts = "/" if target.startswith("/") else reached, target.split("/") + parts
            else:
                reached = step
        return self.root + reached

    @property
    def cgroupfs(self) -> str:
        return f"{self.root}/sys/fs/cgroup"

    @property
    def cgroup_version(self) -> CgroupVersion:
        """Hybrid counts as 1: its controllers are there."""
        is_v1 = any(os.path.isdir(f"{self.cgroupfs}/{hierarchy}/") for hierarchy in ("systemd", "memory"))
        return 1 if is_v1 and not os.path.exists(f"{self.cgroupfs}/cgroup.controllers") else 2

    @property
    def page_size(self) -> int:
        return os.sysconf("SC_PAGE_SIZE")

    @property
    def memory_nodes(self) -> str:
        """Possible nodes rather than present ones, so that memory added later is not shut out."""
        return read(f"{self.root}/sys/devices/system/node/possible") or "0"

    def capacity(self, overrides: Mapping[str, object] | None = None) -> Capacity:
        """What the kubelet would count, with `overrides` such as `{"memory": "8Gi"}` in its place."""
        cpus = parse_cpu_list(read(f"{self.root}/sys/devices/system/cpu/online") or "")
        capacity = Capacity(
            cpu_millis=len(cpus) * 1000,
            memory_bytes=self.meminfo("MemTotal") or 0,
            pids=self.most_tasks() or 0,
            hugepages=dict(self._hugepages()),
            online_cpus=cpus,
        ).overridden(overrides or {})
        if unknown := [resource for resource in ("cpu", "memory", "pid") if not capacity.amount(resource)]:
            cause = f"/proc and /sys do not tell this machine's {', '.join(unknown)}"
            raise InputError(error("capacity-unknown", cause, "pass --capacity cpu=4,memory=16Gi,pid=63000"))
        return capacity

    def meminfo(self, key: str) -> int | None:
        """In bytes."""
        amount = re.search(rf"{key}:\s*(\d+) kB", read(f"{self.root}/proc/meminfo") or "")
        return int(amount[1]) * 1024 if amount else None

    def most_tasks(self) -> int | None:
        limits = (read_number(f"{self.root}/proc/sys/kernel/{name}") for name in ("pid_max", "threads-max"))
        return min(filter(None, limits), default=None)

    def _hugepages(self) -> Iterator[tuple[int, int]]:
        for folder in glob.glob(f"{glob.escape(self.root)}/sys/kernel/mm/hugepages/hugepages-*kB"):
            size = int(folder.rpartition("-")[2].removesuffix("kB")) * 1024
            yield size, size * (read_number(f"{folder}/nr_hugepages") or 0)
