"""A node's /proc and /sys as plain files, for `connect(root=...)`: a private systemd has no controllers.

The files recordings/cgroups-*.json hold what a real kernel gave for its root cgroup and for one slice.
"""

import json
import re
from pathlib import Path

KUBEPODS = "/kubepods.slice"
BURSTABLE = f"{KUBEPODS}/kubepods-burstable.slice"
BESTEFFORT = f"{KUBEPODS}/kubepods-besteffort.slice"


class RecordedNode:
    def __init__(self, root, version=2, systemd_pid=1):
        self.root = Path(root)
        self.version = version
        self._recording = json.loads(
            (Path(__file__).parent / f"recordings/cgroups-v{version}.json").read_text()
        )
        for name, text in self._recording["machine"].items():
            _write(self.root / name, text)
        self.add("/")
        self.write("/init.scope", self._procs, f"{systemd_pid}\n")
        for path in ("/system.slice", "/podruntime.slice", KUBEPODS, BURSTABLE, BESTEFFORT):
            self.add(path)
        self.use_memory(KUBEPODS, 2**28, limit=2**31)

    def add(self, path, processes=0):
        for name, text in self._recording["root" if path == "/" else "slice"].items():
            self.write(path, name, text)
        self.write(path, self._procs, "".join(f"{100 + number}\n" for number in range(processes)))

    def add_pod(self, uid):
        """A Burstable pod with a pause container and one of two processes. Returns its cgroup."""
        path = f"{BURSTABLE}/kubepods-burstable-pod{uid.replace('-', '_')}.slice"
        self.add(path)
        self.write(f"{path}/pause.scope", self._procs, "100\n")
        self.write(f"{path}/main.scope", self._procs, "101\n102\n")
        return path

    def use_memory(self, path, working_set, limit=None):
        """The cgroup is also charged for 1Mi of inactive file pages."""
        used, cap, stat, inactive = {
            2: ("memory.current", "memory.max", "memory.stat", "inactive_file"),
            1: (
                "memory/memory.usage_in_bytes",
                "memory/memory.limit_in_bytes",
                "memory/memory.stat",
                "total_inactive_file",
            ),
        }[self.version]
        self.write(path, used, f"{working_set + 2**20}\n")
        set_figures(self.file(path, stat), **{inactive: 2**20})
        if limit:
            self.write(path, cap, f"{limit}\n")

    def file(self, path, name):
        """On v1, `name` starts with the hierarchy, as in `memory/memory.stat`."""
        hierarchy, _, name = name.rpartition("/")
        return Path(f"{self.root}/sys/fs/cgroup/{hierarchy}/{path}/{name}")

    def write(self, path, name, text):
        _write(self.file(path, name), text)

    @property
    def _procs(self):
        return "cgroup.procs" if self.version == 2 else "systemd/cgroup.procs"


def set_figures(file, /, **figures):
    text = file.read_text()
    for key, value in figures.items():
        text, found = re.subn(rf"(?m)^({key}:? +)\d+", rf"\g<1>{value}", text)
        assert found, f"{file} has no {key}"
    file.write_text(text)


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
