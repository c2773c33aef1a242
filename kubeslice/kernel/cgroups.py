"""One systemd's part of cgroupfs, read-only."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable

import attrs

from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.limits import FLOOR_OF_MEMBERS, LIMITS, PERIOD, QUOTA, CgroupVersion
from kubeslice.model.names import SYSTEM_SLICE, SliceName

KUBELET_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "pids", "hugetlb")
V1_UNLIMITED = 2**62  # cgroup v1 shows "no limit" as a number just under 2^63.


@attrs.frozen
class Cgroups:
    """Paths such as `/kubepods.slice` are relative to that systemd's root cgroup."""

    version: CgroupVersion
    mount: str
    root_cgroup: str = ""
    """The root cgroup of this systemd. It is empty for PID 1."""
    controllers: frozenset[str] = frozenset()

    @classmethod
    def of(cls, machine: Machine, root_cgroup: str = "") -> Cgroups:
        mount, version = machine.cgroupfs, machine.cgroup_version
        if version == 2:
            controllers = (read(f"{mount}{root_cgroup}/cgroup.controllers") or "").split()
        else:
            # v1 controllers cannot be delegated, so only PID 1 has any.
            controllers = [
                name for name in KUBELET_CONTROLLERS if not root_cgroup and os.path.isdir(f"{mount}/{name}/")
            ]
        return cls(version, mount, root_cgroup, frozenset(controllers))

    def directory(self, controller: str, path: str) -> str:
        """`controller` picks the hierarchy on v1, where `systemd` is the one that holds every unit."""
        hierarchy = self.mount if self.version == 2 else f"{self.mount}/{controller}"
        return f"{hierarchy}{self.root_cgroup}{path.rstrip('/')}"

    def inode(self, path: str) -> int | None:
        """The inode tells a cgroup from an earlier one of the same name. None if there is no such cgroup."""
        try:
            return os.stat(self.directory("systemd", path)).st_ino
        except OSError:
            return None

    def controllers_of(self, path: str) -> frozenset[str]:
        if self.version == 2:
            return frozenset((read(f"{self.directory('', path)}/cgroup.controllers") or "").split())
        return frozenset(name for name in self.controllers if os.path.isdir(self.directory(name, path)))

    def read_limits(self, path: str, names: Iterable[str]) -> dict[str, int | None]:
        """The values of these limits, in systemd's units. A limit whose file is absent is left out."""
        values: dict[str, int | None] = {}
        for name in names:
            limit = LIMITS.get(name)
            file = limit and (limit.v2_file if self.version == 2 else limit.v1_file)
            if name == FLOOR_OF_MEMBERS:
                # system.slice is not checked, since any service in it may have chosen to have no floor.
                if "kubepods" not in path and path != SYSTEM_SLICE.path and self.services_without_floor(path):
                    values[name] = 0
            elif limit and file and limit.controller in self.controllers:
                text = read(f"{self.directory(limit.controller, path)}/{file}")
                if text:
                    values[name] = self._parse_limit(path, name, text.removeprefix("default ").split())
        return values

    def pod_slices(self, kubepods: SliceName) -> list[str]:
        top = self.directory("pids", kubepods.path)
        names = (f"{glob.escape(top)}/{tier}{kubepods.stem}-*pod*.slice" for tier in ("", "*.slice/"))
        return [kubepods.path + path.removeprefix(top) for pattern in names for path in glob.glob(pattern)]

    def services_without_floor(self, path: str) -> list[str]:
        files = sorted(glob.glob(f"{glob.escape(self.directory('memory', path))}/*.service/memory.min"))
        return [os.path.basename(os.path.dirname(file)) for file in files if read(file) == "0"]

    def _parse_limit(self, path: str, name: str, words: list[str]) -> int | None:
        if name == PERIOD:
            return int(words[-1])
        if not words[0].isdigit() or (self.version == 1 and int(words[0]) > V1_UNLIMITED):
            return LIMITS[name].infinite
        if name == QUOTA:
            period = int(words[1]) if self.version == 2 else self.read_limits(path, [PERIOD]).get(PERIOD)
            return int(words[0]) * 10**6 // period if period else None
        return int(words[0])
