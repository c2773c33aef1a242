"""Runs pods through the cluster's API server, from inside the guest."""

from __future__ import annotations

import http.client
import json
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..control_plane import TOKEN
from ..guest import API_SERVER

PODS = "/api/v1/namespaces/default/pods"
LOAD = "/usr/local/bin/load"
SIGNALS, DATA = Path("/run/attack"), Path("/var/lib/attack")
KUBEPODS = Path("/sys/fs/cgroup/kubepods.slice")
SLEEP = ["/bin/busybox", "sleep", "99999"]
clock = time.monotonic
_local = threading.local()


def api(method: str, path: str, body: object = None) -> dict:
    """Each thread keeps its connection, since a handshake is slow under emulation."""
    if not hasattr(_local, "connection"):
        trust = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
        _local.connection = http.client.HTTPSConnection(API_SERVER, context=trust)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}

    def send() -> dict:
        _local.connection.request(method, path, body and json.dumps(body), headers)
        return json.load(_local.connection.getresponse())

    try:
        return send()
    except (ConnectionError, ssl.SSLEOFError):  # The server closes a connection that has been idle.
        _local.connection.close()
        return send()


def wait(condition: Callable[[], object], deadline: float) -> bool:
    while not condition():
        if clock() > deadline:
            return False
        time.sleep(0.5)
    return True


def create_pod(name: str, command: list[str], spec: dict | None = None, **container: object) -> None:
    """Unless told otherwise, it requests a little and has no limit."""
    volumes = {
        LOAD: {"hostPath": {"path": LOAD}},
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


def prepare_node() -> None:
    """Like kube-proxy, a privileged pod makes containerd clear cgroupfs's option memory_recursiveprot."""
    assert "kubeslice_guest=" in Path("/proc/cmdline").read_text()
    SIGNALS.mkdir(exist_ok=True)
    (SIGNALS / "work").write_bytes(bytes(8))
    critical = {"priorityClassName": "system-node-critical", "restartPolicy": "Always"}
    create_pod("privileged", SLEEP, critical, resources={}, securityContext={"privileged": True})
    assert wait(
        lambda: subprocess.run(["pgrep", "-f", "sleep 9999[9]"], capture_output=True).stdout, clock() + 300
    )


if __name__ == "__main__":
    prepare_node()
