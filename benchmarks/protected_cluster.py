"""A real kubelet and containerd under hostile pods, on a stock node and then on a protected one."""

from __future__ import annotations

import datetime
import http.client
import json
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tests.vm import cluster
from tests.vm.inside import attack
from tests.vm.inside.attack import sh

SECONDS, DEADLINE = 30, 15
LOADS = ("idle", "CPU", "memory and system", "fork bomb")
# With this lease the kubelet renews every 2 s, and not every 10 s.
STOCK = cluster.STOCK_CONFIG + "nodeLeaseDurationSeconds: 8\n"
RESERVED = """\
kubeReserved: {cpu: 200m, memory: 384Mi, pid: "400"}
systemReserved: {cpu: 100m, memory: 128Mi, pid: "400"}
"""
# The control plane and the observer stand for other machines, so they are kept out of the fight.
SHELTER = "systemctl set-property --runtime harness.slice MemoryMin=1G CPUWeight=10000"
NAMESPACE = "/api/v1/namespaces/default"


def api(method: str, path: str, body: object = None) -> dict:
    trust = ssl.create_default_context(cafile=f"{cluster.PKI}/ca.crt")
    connection = http.client.HTTPSConnection(cluster.ADDRESS, 6443, timeout=60, context=trust)
    headers = {"Authorization": "Bearer test", "Content-Type": "application/json"}
    connection.request(method, path, body and json.dumps(body), headers)
    return json.load(connection.getresponse())


def healthz() -> None:
    connection = http.client.HTTPConnection("127.0.0.1", 10248, timeout=DEADLINE)
    connection.request("GET", "/healthz")
    if connection.getresponse().status != 200:
        raise OSError("the kubelet is not healthy")


def list_containers() -> None:
    """A CRI call in HTTP/2 frames written here, since no client could be started during a fork bomb."""

    def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
        return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload

    path = b"/runtime.v1.RuntimeService/ListContainers"
    fields = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": path,
        b":authority": b"cri",
        b"content-type": b"application/grpc",
    }
    headers = b"".join(
        bytes([0, len(name)]) + name + bytes([len(value)]) + value for name, value in fields.items()
    )
    data, headers_frame, settings, end_stream, end_headers = 0, 1, 4, 1, 4
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(DEADLINE)
        connection.connect("/run/containerd/containerd.sock")
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(settings, 0, 0, b"")
            + frame(headers_frame, end_headers, 1, headers)
            + frame(data, end_stream, 1, bytes(5))
        )
        replies = connection.makefile("rb")
        while head := replies.read(9):
            replies.read(int.from_bytes(head[:3], "big"))
            if head[3] == data:
                return
    raise OSError("containerd gave no list")


def watch(probe: Callable[[], None], times: list[float], go: threading.Event, stop: threading.Event) -> None:
    go.wait()
    while not stop.wait(0.5):
        began = time.monotonic()
        try:
            probe()
            times.append(time.monotonic() - began)
        except OSError:
            times.append(float("inf"))


def start_pod(arguments: str) -> None:
    paths = {"load": "/usr/local/bin/load", "run": str(attack.RUN), "data": str(attack.DATA)}
    container = {
        "name": "main",
        "image": "localhost/busybox:test",
        "imagePullPolicy": "Never",
        "command": [paths["load"], *arguments.split()],
        "resources": {"requests": {"cpu": "1"}},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()],
    }
    spec = {
        "nodeName": "guest",
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()],
    }
    assert api("POST", f"{NAMESPACE}/pods", {"metadata": {"name": "hostile"}, "spec": spec})["kind"] == "Pod"
    assert attack.appears("loaded", 200)


def measure(load: str) -> None:
    attack.clear_signals()
    healthz_times: list[float] = []
    cri_times: list[float] = []
    go, stop = threading.Event(), threading.Event()
    probes = ((healthz, healthz_times), (list_containers, cri_times))
    threads = [threading.Thread(target=watch, args=(*probe, go, stop)) for probe in probes]
    for thread in threads:
        thread.start()  # No thread could be started during a fork bomb.
    if load == "memory and system":
        attack.start("system", "system.slice", "hold 600")
        assert attack.appears("held")
        start_pod(f"thrash {attack.room_for_pods(350)}")
    elif load != "idle":
        start_pod("spin 16" if load == "CPU" else "fork")
    go.set()
    renewals, began = set(), time.time()
    while time.time() < began + SECONDS:
        renewed = api("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/guest")["spec"][
            "renewTime"
        ]
        renewals.add(datetime.datetime.fromisoformat(renewed).timestamp())
        time.sleep(1)
    moments = [*sorted(renewals), time.time()]
    stop.set()
    for thread in threads:
        thread.join()
    state = api("GET", f"{NAMESPACE}/pods/hostile").get("status")
    api("DELETE", f"{NAMESPACE}/pods/hostile?gracePeriodSeconds=0")
    (attack.CGROUPS / "kubepods.slice/cgroup.kill").write_text("1")
    time.sleep(5)
    sh("systemctl stop 'attack-*'")

    def shown(times: list[float]) -> str:
        return f"{sorted(times)[len(times) // 2] * 1000:.0f}, {max(times) * 1000:.0f}"

    gap = max(later - earlier for earlier, later in zip(moments, moments[1:]))
    pod = state.get("reason") or state["phase"] if isinstance(state, dict) else ""
    print(f"| {load} | {shown(healthz_times)} | {shown(cri_times)} | {gap:.1f} | {pod} |")


def main() -> None:
    from tests.vm.booting import CONFIG, wait_for_kubelet
    from tests.vm.guest import Guest
    from tests.vm.tools import give_loads, tools_disk

    with Guest("257", tools=tools_disk(), is_parallel=True) as guest:
        guest.copy_in(Path(__file__).parent, "/src/benchmarks")
        give_loads(guest)
        guest.run("python -c 'from tests.vm.inside import attack; attack.prepare(most_pids=2500)'")
        guest.run(SHELTER)
        cluster.start_control_plane(guest, STOCK)
        cluster.kubeadm(guest, "kubelet-start")
        print("| Node | Load | /healthz: median, worst (ms) | CRI (ms) | Longest lease gap (s) | Pod |")
        for node in ("stock", "protected"):
            if node == "protected":
                guest.run(f"cat >> {CONFIG}", stdin=RESERVED.encode())
                guest.run("systemctl stop kubelet containerd; pkill -KILL containerd-shim || true")
                guest.run("kubeslice install --protection full")
                guest.run("echo 1 > /proc/sys/vm/drop_caches && systemctl start kubelet")
            wait_for_kubelet(guest)
            cluster.node_status(guest, pods=110)
            for load in LOADS:
                row = guest.run(f"python -m benchmarks.protected_cluster '{load}'", timeout=900).stdout
                print(f"| {node} {row}", end="", flush=True)
        print(guest.run("kubeslice check", check=False).stdout)


if __name__ == "__main__":
    measure(sys.argv[1]) if "kubeslice_guest=" in Path("/proc/cmdline").read_text() else main()
