"""Loads in which nobody misbehaves. The one that is named runs, and its losses are printed as JSON."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .pod_api import (
    DATA,
    KUBEPODS,
    LOAD,
    PODS,
    SIGNALS,
    SLEEP,
    api,
    clock,
    counter,
    create_pod,
    phase,
    prepare_node,
    wait,
)

VMSTAT = Path("/proc/vmstat")
HOLD_SECONDS = 15
SMALL_PODS, SMALL_POD_MIB = 30, 8
# The large pod requests this much less than what is left, and stays this far below its request.
UNREQUESTED_MIB, UNUSED_MIB = 64, 32


def sh(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def fate(pod: str) -> str:
    status = api("GET", f"{PODS}/{pod}")["status"]
    ended = status.get("containerStatuses", [{}])[0].get("state", {}).get("terminated", {})
    return status.get("reason") or ended.get("reason") or status["phase"]


class Run(ExitStack):
    """What one load has started. Leaving ends all of it."""

    def __init__(self) -> None:
        super().__init__()
        self.pods: list[str] = []
        self.services: list[str] = []
        self.requested_mib = 0
        self.callback(self._end_pods)

    def sparse_file(self, name: str, mebibytes: int) -> Path:
        """Reading it fills the page cache, and takes no time on the disk."""
        sh(f"truncate --size {mebibytes}M {DATA / name}")
        self.callback((DATA / name).unlink)
        return DATA / name

    def cold_cache(self, service: str, mebibytes: int) -> None:
        """Pages that the service has read once, like those of images and logs."""
        cgroup = sh(f"systemctl show --value --property ControlGroup {service}")
        file = self.sparse_file(f"cache-of-{service}", mebibytes)
        sh(f"echo $$ > /sys/fs/cgroup{cgroup}/cgroup.procs; exec dd if={file} of=/dev/null bs=1M status=none")

    def service(self, name: str, mebibytes: int, slice_name: str = "system") -> None:
        (SIGNALS / "loaded").unlink(missing_ok=True)
        sh(f"systemd-run --quiet --collect --unit={name} --slice={slice_name} {LOAD} use {mebibytes}")
        self.callback(subprocess.run, ["systemctl", "stop", name], capture_output=True)
        self.services.append(name)
        assert wait((SIGNALS / "loaded").exists, clock() + 100), f"{name} did not start"

    def pod(self, name: str, command: list[str], request_mib: int) -> None:
        create_pod(name, command, resources={"requests": {"memory": f"{request_mib}Mi"}})
        self.pods.append(name)
        self.requested_mib += request_mib

    def loaded_pod(self, name: str, arguments: list[str], request_mib: int) -> None:
        """Returns once the pod has all that it wants, or has failed."""
        (SIGNALS / "loaded").unlink(missing_ok=True)
        self.pod(name, [LOAD, *arguments], request_mib)
        wait(lambda: (SIGNALS / "loaded").exists() or phase(name) == "Failed", clock() + 300)

    def fill_node(self, file_mib: int = 0) -> None:
        """One pod requests nearly all that is left, and uses nearly all of that."""
        allocatable = api("GET", "/api/v1/nodes/guest")["status"]["allocatable"]["memory"]
        request = (int(allocatable.removesuffix("Ki")) >> 10) - self.requested_mib - UNREQUESTED_MIB
        file = [str(self.sparse_file("table", file_mib))] if file_mib else []
        self.loaded_pod("large", ["use", str(request - UNUSED_MIB - file_mib), *file], request)

    def lost(self) -> list[str]:
        """The pods and services that no longer run."""
        active = sh("systemctl list-units --state=active --plain --no-legend '*.service'").split()
        return [
            *(f"{name} ({fate(name)})" for name in self.pods if phase(name) != "Running"),
            *(name for name in self.services if f"{name}.service" not in active),
        ]

    def _end_pods(self) -> None:
        for name in self.pods:
            api("DELETE", f"{PODS}/{name}")
        assert wait(lambda: not any(map(phase, self.pods)), clock() + 400), "the pods did not end"


def full(run: Run, agents_mib: int = 128, file_mib: int = 0) -> None:
    run.service("agents", agents_mib)
    run.cold_cache("agents", 300)
    run.cold_cache("containerd", 900)
    # These two fill the floors that logins have.
    run.service("session", 1, "user")
    run.cold_cache("session", 50)
    run.cold_cache("systemd-journald", 50)
    run.fill_node(file_mib)


def many_pods(run: Run) -> None:
    for number in range(SMALL_PODS):
        run.pod(f"small-{number}", SLEEP, SMALL_POD_MIB)
        # An emulated CPU cannot start many pods at once within the runtime's deadline.
        assert wait(lambda: all(phase(name) != "Pending" for name in run.pods[-3:-2]), clock() + 200)
    full(run)


def image_import(run: Run) -> None:
    folder = run.enter_context(tempfile.TemporaryDirectory(dir=DATA))
    sh(f"tar -cf {folder}/layer.tar -C {DATA} {run.sparse_file('contents', 400).name}")
    with open(f"{folder}/layer.tar", "rb") as layer:
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
    layers = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
    Path(folder, "config.json").write_text(
        json.dumps({"architecture": "amd64", "os": "linux", "rootfs": layers})
    )
    manifest = {"Config": "config.json", "RepoTags": ["localhost/large:1"], "Layers": ["layer.tar"]}
    Path(folder, "manifest.json").write_text(json.dumps([manifest]))
    run.service("agents", 128)
    run.fill_node()
    run.callback(sh, "ctr --namespace k8s.io images remove --sync localhost/large:1")
    sh(f"tar -cC {folder} layer.tar config.json manifest.json | ctr --namespace k8s.io images import -")


def threads(run: Run) -> None:
    """systemd's DefaultTasksMax holds a container to about 3,500 here, with or without kubeslice."""
    run.loaded_pod("threads", ["threads", "3200"], 128)
    full(run)


def swap(run: Run) -> None:
    """The services hold far more than is reserved, and count on swap for it."""
    sh("fallocate --length 1G /swap && chmod 600 /swap && mkswap --quiet /swap && swapon /swap")
    run.callback(sh, "swapoff /swap && rm /swap")
    full(run, agents_mib=900)


LOADS: dict[str, Callable[[Run], None]] = {
    "full": full,
    "agents": lambda run: full(run, agents_mib=400),
    "mapped file": lambda run: full(run, file_mib=400),
    "many pods": many_pods,
    "image": image_import,
    "threads": threads,
    "swap": swap,
}


def measure(load: str) -> dict[str, object]:
    kills = counter(VMSTAT, "oom_kill")
    with Run() as run:
        LOADS[load](run)
        refaults = counter(KUBEPODS / "memory.stat", "workingset_refault_file")
        time.sleep(HOLD_SECONDS)
        wait(lambda: all(phase(name) != "Pending" for name in run.pods), clock() + 60)
        return {
            "lost": run.lost(),
            "oom_kills": counter(VMSTAT, "oom_kill") - kills,
            "is_loaded": (SIGNALS / "loaded").exists(),
            "requested_mib": run.requested_mib,
            "reread_mib": counter(KUBEPODS / "memory.stat", "workingset_refault_file") - refaults >> 8,
        }


if __name__ == "__main__":
    prepare_node()
    print(json.dumps(measure(sys.argv[1])))
