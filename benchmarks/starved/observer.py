"""Runs loads inside the guest, and prints a line of JSON with what each did to the node."""

from __future__ import annotations

import ctypes
import http.client
import json
import math
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.vm.control_plane import TOKEN
from tests.vm.guest import API_SERVER

PODS = "/api/v1/namespaces/default/pods"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/guest"
SIGNALS, DATA = Path("/run/attack"), Path("/var/lib/attack")
KUBEPODS = Path("/sys/fs/cgroup/kubepods.slice")
LOGIN = ["systemd-run", "--quiet", "--wait", "--collect", "--slice=user.slice", "bash", "-lc", "uptime"]
# A leak starts with this much left, so that memory runs out after about 10 s.
SPARE_MIB = 80
LEAST_SECONDS, MOST_SECONDS = 20, 60
clock = time.monotonic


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
_local = threading.local()


def api(method: str, path: str, body: object = None) -> dict:
    """Each thread keeps its connection, since a handshake is slow under emulation."""
    if not hasattr(_local, "connection"):
        trust = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
        _local.connection = http.client.HTTPSConnection(API_SERVER, context=trust)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    _local.connection.request(method, path, body and json.dumps(body), headers)
    return json.load(_local.connection.getresponse())


def wait(condition: Callable[[], object], deadline: float) -> bool:
    while not condition():
        if clock() > deadline:
            return False
        time.sleep(0.5)
    return True


def create_pod(name: str, command: list[str], spec: dict | None = None, **container: object) -> None:
    """Unless told otherwise, it requests a little and has no limit."""
    volumes = {
        "/usr/local/bin/load": {"hostPath": {"path": "/usr/local/bin/load"}},
        str(SIGNALS): {"hostPath": {"path": str(SIGNALS)}},
        str(DATA): {"hostPath": {"path": str(DATA)}},
        "/scratch": {"emptyDir": {"medium": "Memory"}},
    }
    mounts = {f"v{number}": path for number, path in enumerate(volumes) if command[0] in volumes}
    main = {
        "name": "main",
        "image": "localhost/busybox:test",
        "imagePullPolicy": "Never",
        "command": command,
        "resources": {"requests": {"cpu": "100m", "memory": "32Mi"}},
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
    }
    usual = {
        "nodeName": "guest",
        "hostNetwork": True,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [{**main, **container}],
        "volumes": [{"name": volume, **volumes[path]} for volume, path in mounts.items()],
    }
    created = api("POST", PODS, {"metadata": {"name": name}, "spec": {**usual, **(spec or {})}})
    assert created["kind"] == "Pod" or created["reason"] == "AlreadyExists", created


def phase(name: str) -> str | None:
    found = api("GET", f"{PODS}/{name}")
    return found["status"]["phase"] if found["kind"] == "Pod" else None


def counter(file: Path, name: str) -> int:
    words = file.read_text().replace("=", " ").split()
    return int(words[words.index(name) + 1]) if name in words else 0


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
    command = ["/usr/local/bin/load", *load.arguments.format(room - SPARE_MIB).split()]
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
    assert "kubeslice_guest=" in Path("/proc/cmdline").read_text()
    SIGNALS.mkdir(exist_ok=True)
    (SIGNALS / "work").write_bytes(bytes(8))
    # Like kube-proxy, this pod makes containerd clear cgroupfs's option memory_recursiveprot.
    critical = {"priorityClassName": "system-node-critical", "restartPolicy": "Always"}
    create_pod(
        "privileged",
        ["/bin/busybox", "sleep", "99999"],
        critical,
        resources={},
        securityContext={"privileged": True},
    )
    assert wait(
        lambda: subprocess.run(["pgrep", "-f", "sleep 9999[9]"], capture_output=True).stdout, clock() + 300
    )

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
