"""Runs a load inside the guest several times, and prints a line of JSON for each run."""

from __future__ import annotations

import ctypes
import json
import math
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.vm.inside.pod_api import (
    KUBEPODS,
    LOAD,
    PODS,
    SIGNALS,
    api,
    clock,
    counter,
    create_pod,
    phase,
    prepare_node,
    wait,
)

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/guest"
NEW_POD = "new"
LOGGED_IN = SIGNALS / "logged-in"
"""The host logs in whenever it sees a new pod of that name, and its shell then creates this file."""
# Once this slice is gone, the next login has to start root's own systemd again, as a first login does.
ROOTS_SLICE = KUBEPODS.with_name("user.slice") / "user-0.slice"
# A leak starts with this much left, so that memory runs out after about 10 s.
SPARE_MIB = 80
LEAST_SECONDS, MOST_SECONDS = 20, 60


class Load(NamedTuple):
    arguments: str = ""
    """For the program of `loads.c`. {} stands for the memory to take at once."""
    lead_seconds: int = 0
    """How long it runs at full force before a new pod is made."""
    is_service: bool = False


LOADS = {
    "idle": Load(),
    "leak": Load("leak {}", 10),
    "emptyDir": Load("fill {}", 10),
    "writers": Load("write", 5),
    "service": Load("leak {}", 10, is_service=True),
    "fork bomb": Load("fork"),
    "spinners": Load("spin 16"),
}


def pods_work(load: str) -> int:
    """Bytes written, or else microseconds of CPU."""
    if load == "writers":
        return counter(KUBEPODS / "io.stat", "wbytes")
    return counter(KUBEPODS / "cpu.stat", "usage_usec")


def start(load: Load) -> None:
    (SIGNALS / "loaded").unlink(missing_ok=True)
    room = counter(Path("/proc/meminfo"), "MemAvailable:") >> 10
    if not load.is_service:
        # A pod that passes the pods' cap at once is killed at once, which would show nothing.
        cap, used = (int((KUBEPODS / f"memory.{name}").read_text()) for name in ("max", "current"))
        room = min(room, (cap - used) >> 20)
    command = [LOAD, *load.arguments.format(room - SPARE_MIB).split()]
    if load.is_service:
        subprocess.run(["systemd-run", "--quiet", "--collect", "--unit=leak", *command], check=True)
    else:
        create_pod("load", command)
    assert wait((SIGNALS / "loaded").exists, clock() + 200), "the load did not start"


def is_leaking(load: Load) -> bool:
    if load.is_service:
        return Path("/sys/fs/cgroup/system.slice/leak.service").exists()
    return "{}" in load.arguments and phase("load") in ("Pending", "Running")


def end_load() -> None:
    """A starved kubelet could not end it, and no process can be started beside a fork bomb."""
    for cgroup in (
        KUBEPODS / "kubepods-burstable.slice",
        KUBEPODS.with_name("system.slice") / "leak.service",
    ):
        if cgroup.exists():
            (cgroup / "cgroup.kill").write_text("1")
    # A file in memory outlives its pod, and would keep a stock node starved for good.
    for file in Path("/var/lib/kubelet/pods").glob("*/volumes/*empty-dir/*/leak"):
        file.unlink(missing_ok=True)
    for name in ("load", NEW_POD):
        api("DELETE", f"{PODS}/{name}")


def end_login() -> None:
    """A login that gave up half way can leave root's slice behind."""
    if not wait(lambda: not ROOTS_SLICE.exists(), clock() + 20):
        subprocess.run(["loginctl", "terminate-user", "root"], capture_output=True, check=False)
        subprocess.run(["systemctl", "stop", ROOTS_SLICE.name], check=True)


def watch_lease(renewals: list[float]) -> None:
    last = None
    while True:
        if (renewed := api("GET", LEASE)["spec"]["renewTime"]) != last:
            renewals.append(clock())
        last = renewed
        time.sleep(0.5)


def measure(name: str, renewals: list[float]) -> dict[str, float]:
    """Within the least and the most seconds, it waits for the pod, the login and the end of a leak."""
    load = LOADS[name]
    LOGGED_IN.unlink(missing_ok=True)
    if load.arguments:
        start(load)
    began, work = clock(), pods_work(name)
    deadline = began + MOST_SECONDS
    time.sleep(load.lead_seconds)
    created = time.time()
    create_pod(NEW_POD, ["/bin/busybox", "sleep", "999"])
    wait(lambda: phase(NEW_POD) != "Pending", deadline)
    pod_start = time.time() - created if phase(NEW_POD) == "Running" else math.inf
    login = LOGGED_IN.stat().st_mtime - created if wait(LOGGED_IN.exists, deadline) else math.inf
    wait(lambda: clock() > began + LEAST_SECONDS and not is_leaking(load), deadline)
    ended = clock()
    work_per_second = (pods_work(name) - work) / (ended - began)
    end_load()
    assert wait(lambda: renewals[-1] > ended and not phase("load") and not phase(NEW_POD), clock() + 300)
    end_login()
    gaps = (
        later - earlier for earlier, later in zip(renewals, renewals[1:]) if later > began and earlier < ended
    )
    return {
        "lease": max(gaps),
        "pod": pod_start,
        "login": login,
        "work": work_per_second,
        "seconds": ended - began,
    }


def main(load: str, rounds: int) -> None:
    prepare_node()

    # The thread starts now, since it could not during a fork bomb. Then the observer is locked in memory.
    renewals: list[float] = []
    threading.stack_size(2**19)
    threading.Thread(target=watch_lease, args=[renewals], daemon=True).start()
    assert ctypes.CDLL(None).mlockall(1) == 0
    Path("/proc/self/oom_score_adj").write_text("-1000")
    assert wait(lambda: len(renewals) > 1, clock() + 100)
    failures = 0
    for _ in range(rounds):
        result = measure(load, renewals)
        print(json.dumps(result), flush=True)
        failures += result["pod"] == math.inf
        if failures > rounds / 2:
            break  # The median is a failure whatever follows, and such runs are the longest.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
