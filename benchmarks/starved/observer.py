"""Runs loads inside the guest, and prints a line of JSON with what each did to the node."""

from __future__ import annotations

import ctypes
import json
import math
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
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
LOGIN = ["systemd-run", "--quiet", "--wait", "--collect", "--slice=user.slice", "bash", "-lc", "uptime"]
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
    for name in ("load", "new"):
        api("DELETE", f"{PODS}/{name}")


def watch_lease(renewals: list[float]) -> None:
    last = None
    while True:
        if (renewed := api("GET", LEASE)["spec"]["renewTime"]) != last:
            renewals.append(clock())
        last = renewed
        time.sleep(0.5)


def slowest_login(is_over: threading.Event) -> float:
    """Like a login, this needs the bus, PID 1, and a new shell in user.slice."""
    slowest = 0.0
    while not is_over.wait(5):
        began = clock()
        try:
            subprocess.run(LOGIN, check=True, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            return math.inf
        slowest = max(slowest, clock() - began)
    return slowest


def measure(name: str, renewals: list[float], logins: ThreadPoolExecutor) -> dict[str, float]:
    """It lasts until the new pod runs and a leak has been ended, within the least and the most seconds."""
    load, is_over = LOADS[name], threading.Event()
    if load.arguments:
        start(load)
    began, work = clock(), pods_work(name)
    deadline, login = began + MOST_SECONDS, logins.submit(slowest_login, is_over)
    time.sleep(load.lead_seconds)
    created = clock()
    create_pod("new", ["/bin/busybox", "sleep", "999"])
    wait(lambda: phase("new") != "Pending", deadline)
    pod_start = clock() - created if phase("new") == "Running" else math.inf
    wait(lambda: clock() > began + LEAST_SECONDS and not is_leaking(load), deadline)
    ended = clock()
    work_per_second = (pods_work(name) - work) / (ended - began)
    is_over.set()
    end_load()
    assert wait(lambda: renewals[-1] > ended and not phase("load") and not phase("new"), clock() + 300)
    gaps = (
        later - earlier for earlier, later in zip(renewals, renewals[1:]) if later > began and earlier < ended
    )
    return {"lease": max(gaps), "pod": pod_start, "login": login.result(), "work": work_per_second}


def main(loads: list[str]) -> None:
    prepare_node()

    # The threads start now, since none could during a fork bomb. Then the observer is locked in memory.
    renewals: list[float] = []
    threading.stack_size(2**19)
    threading.Thread(target=watch_lease, args=[renewals], daemon=True).start()
    with ThreadPoolExecutor(1) as logins:
        logins.submit(subprocess.run, LOGIN).result()
        assert ctypes.CDLL(None).mlockall(1) == 0
        assert wait(lambda: len(renewals) > 1, clock() + 100)
        for name in loads:
            print(json.dumps(measure(name, renewals, logins)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
