"""Facts about the machine, from /proc and /sys."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping

import attrs

from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.formats.text import refuse_special_file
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
            raise bad_argument(f"root is {quoted(root)}", "give the path of a folder")
        machine = cls(os.path.abspath(root).rstrip("/") if root else "")
        if machine.root:
            _check_copies_of_kernel_files(machine.root)
        return machine

    def locate(self, path: str) -> str:
        """Where to open one of the machine's files from here. Symbolic links resolve below `root`."""
        if not self.root:
            return path
        *_, end = self.way_to(path)
        return self.root + end

    def follow(self, place: str) -> str:
        """Like `locate`, for a path that already starts with `root`. Any other path stays as it is."""
        is_below = self.root and (whole := os.path.abspath(place)).startswith(f"{self.root}/")
        return self.locate(whole.removeprefix(self.root)) if is_below else place

    def glob(self, pattern: str) -> list[str]:
        """The machine's paths that match an absolute pattern, in order."""
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if glob.has_magic(part):
                folders = ((path, self.locate(path or "/")) for path in paths)
                globbed = (
                    (path, glob.glob(os.path.join(glob.escape(place), part))) for path, place in folders
                )
                paths = [
                    f"{path}/{os.path.basename(match)}" for path, matches in globbed for match in matches
                ]
            else:
                paths = [f"{path}/{part}" for path in paths if os.path.lexists(f"{self.locate(path)}/{part}")]
        return sorted(paths)

    def way_to(self, path: str) -> Iterator[str]:
        """Each folder and link that the machine would pass to open `path`, and last the file itself."""
        reached, parts, links = "/", path.split("/"), 0
        while parts:
            step = os.path.normpath(os.path.join(reached, parts.pop(0)))
            yield step
            if not os.path.islink(self.root + step):
                reached = step
            elif (links := links + 1) > _MOST_LINKS:
                # This must not end at a link, which this machine's kernel would follow out of the root.
                cause = f"{self.root}{path}: cannot be read: {os.strerror(errno.ELOOP)}"
                raise InputError(error("unreadable", cause, "make the link lead to a file"))
            else:
                target = os.readlink(self.root + step)
                reached, parts = "/" if target.startswith("/") else reached, target.split("/") + parts

    @property
    def cgroupfs(self) -> str:
        return f"{self.root}/sys/fs/cgroup"

    @property
    def cgroup_version(self) -> CgroupVersion:
        """A hybrid machine counts as version 1, because that is where its controllers are."""
        is_v1 = any(os.path.isdir(f"{self.cgroupfs}/{hierarchy}/") for hierarchy in ("systemd", "memory"))
        return 1 if is_v1 and not os.path.exists(f"{self.cgroupfs}/cgroup.controllers") else 2

    @property
    def page_size(self) -> int:
        return os.sysconf("SC_PAGE_SIZE")

    @property
    def memory_nodes(self) -> str:
        """The possible NUMA nodes, and not the present ones, so that memory added later can be used."""
        return read(f"{self.root}/sys/devices/system/node/possible") or "0"

    @property
    def is_image(self) -> bool:
        """Whether this is only a file system, with no running kernel behind it."""
        return bool(self.root) and not os.path.exists(f"{self.root}/proc/meminfo")

    @property
    def cgroup_options(self) -> tuple[str, ...] | None:
        """The options with which cgroup2 is mounted, or None if it is not."""
        mount = re.findall(r"(?m)^\S+ /sys/fs/cgroup cgroup2 (\S+)", read(self._mounts) or "")
        return tuple(mount[-1].split(",")) if mount else None

    @property
    def keeps_etc_in_memory(self) -> bool:
        """Whether what is written to /etc is lost at a reboot, as on GKE's COS."""
        mounts = re.findall(r"(?m)^\S+ (\S+) (\S+) (\S+)", read(self._mounts) or "")

        def holding(path: str) -> tuple[str, str, str]:
            above = (mount for mount in reversed(mounts) if f"{path}/".startswith(f"{mount[0].rstrip('/')}/"))
            return max(above, key=lambda mount: len(mount[0]), default=("/", "", ""))

        point, kind, options = holding("/etc/systemd/system")
        if kind == "overlay" and (upper := re.search(r"upperdir=([^,]+)", options)):
            kind = holding(upper[1])[1]
        # A machine that runs wholly from memory is provisioned anew at each boot.
        return point != "/" and kind == "tmpfs"

    @property
    def _mounts(self) -> str:
        # Below a root folder, /proc/mounts would list this process's mounts and not the machine's.
        of_systemd = f"{self.root}/proc/1/mounts"
        return of_systemd if self.root and os.path.exists(of_systemd) else f"{self.root}/proc/mounts"

    def nearest_existing(self, folder: str) -> str:
        """The folder, or else the ancestor on whose disk it will be made."""
        place = self.locate(folder)
        while not os.path.exists(place) and place not in ("/", ""):
            place = os.path.dirname(place)
        return place

    def disk_size(self, folder: str) -> int | None:
        try:
            disk = os.statvfs(self.nearest_existing(folder))
        except (OSError, ValueError):
            return None
        return disk.f_blocks * disk.f_frsize or None

    def capacity(self, overrides: Mapping[str, object] | None = None, *, kubelet_dir: str = "") -> Capacity:
        """What the kubelet would count, with `overrides` such as `{"memory": "8Gi"}` in its place."""
        # Overrides may describe some other machine, so then the disk counts only if a kubelet uses it.
        knows_disk = (
            kubelet_dir and not self.is_image and (not overrides or os.path.isdir(self.locate(kubelet_dir)))
        )
        cpus = parse_cpu_list(read(f"{self.root}/sys/devices/system/cpu/online") or "")
        capacity = Capacity(
            cpu_millis=len(cpus) * 1000,
            memory_bytes=self.meminfo("MemTotal") or 0,
            pids=self.most_tasks() or 0,
            hugepages=dict(self._hugepages()),
            online_cpus=cpus,
            ephemeral_storage_bytes=self.disk_size(kubelet_dir) if knows_disk else None,
        ).overridden(overrides or {})
        if unknown := [resource for resource in ("cpu", "memory", "pid") if not capacity.amount(resource)]:
            cause = f"/proc and /sys do not show this machine's {', '.join(unknown)}"
            raise InputError(error("capacity-unknown", cause, "pass --capacity cpu=4,memory=16Gi,pid=63000"))
        return capacity

    def meminfo(self, key: str) -> int | None:
        """A figure from /proc/meminfo, in bytes."""
        amount = re.search(rf"{key}:\s*(\d+) kB", read(f"{self.root}/proc/meminfo") or "")
        return int(amount[1]) * 1024 if amount else None

    def most_tasks(self) -> int | None:
        limits = (read_number(f"{self.root}/proc/sys/kernel/{name}") for name in ("pid_max", "threads-max"))
        return min(filter(None, limits), default=None)

    def _hugepages(self) -> Iterator[tuple[int, int]]:
        for folder in glob.glob(f"{glob.escape(self.root)}/sys/kernel/mm/hugepages/hugepages-*kB"):
            size = int(folder.rpartition("-")[2].removesuffix("kB")) * 1024
            yield size, size * (read_number(f"{folder}/nr_hugepages") or 0)


def _check_copies_of_kernel_files(root: str) -> None:
    """/proc and /sys are read by plain paths, for speed. A copy of them may hold links and FIFOs."""
    real_root = os.path.realpath(root)
    pending = [f"{root}/proc", f"{root}/sys"]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                if not f"{os.path.realpath(path)}/".startswith(f"{real_root}/"):
                    cause = f"{path}: cannot be read: it is a link that leads out of {root}"
                    raise InputError(
                        error("unreadable", cause, "remove the link, or mount the real /proc or /sys")
                    )
            elif not stat.S_ISDIR(status.st_mode):
                refuse_special_file(path, status)
            elif not os.path.ismount(path):
                with os.scandir(path) as entries:
                    pending += (entry.path for entry in entries if not entry.is_file(follow_symlinks=False))
