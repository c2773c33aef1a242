"""`container_resources` beside the scopes that a real kubelet and containerd make."""

import asyncio
import json
from pathlib import Path

import kubeslice

from ...helpers import manifest
from .cri import IMAGE
from .machine import kernel, kernel_file, run

CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"MemoryQoS": True},
    "memoryThrottlingFactor": 0.8,
    "failSwapOn": False,
    "memorySwap": {"swapBehavior": "LimitedSwap"},
    "kubeReserved": {"memory": "256Mi"},
}
PAGE = 4096


def container(requests="", limits="", **fields):
    """Amounts are written as `CPU/MEMORY`, and either may be left out."""
    resources = {
        key: {name: amount for name, amount in zip(("cpu", "memory"), amounts.split("/")) if amount}
        for key, amounts in (("requests", requests), ("limits", limits))
    }
    return {
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sleep", "9999"],
        "resources": resources,
        **fields,
    }


def pod(uid, containers, init=(), **spec):
    for number, entry in enumerate((*init, *containers)):
        entry["name"] = f"c{number}"
    return manifest(uid, containers=containers, initContainers=list(init), hostNetwork=True, **spec)


SIDECAR = {"restartPolicy": "Always"}
PODS = [
    pod("besteffort", [container(), container()]),
    pod(
        "guaranteed",
        [container(limits=limits) for limits in ("100m/32Mi", "105m/50M", "250m/64Mi", "151m/33333333")],
    ),
    pod("critical", [container(), container("10m/100Mi")], priorityClassName="system-node-critical"),
    pod(
        "requests",
        [
            container(requests)
            for requests in ("1m", "2m/1Ki", "/1Mi", "33m/3Mi", "/300Mi", "77m/700M", "0/0", "")
        ],
    ),
    pod(
        "limits",
        [
            container(limits="150m"),
            container(limits="/48Mi"),
            container("0/0", "2/1Gi"),
            container("5m/16Mi", "1500m/2Gi"),
            container("50m/64Mi", "333m/64Mi"),
            container("25m/0.1Gi", "0.7/0.3Gi"),
        ],
    ),
    pod(
        "sidecars",
        [container("10m/90Mi"), container("10m/200Mi", "/400Mi")],
        [container("10m/8Mi", **SIDECAR), container("10m/150Mi", "200m/160Mi", **SIDECAR)],
    ),
    pod(
        "podlevel",
        [container(), container("10m/30Mi"), container("10m/20Mi", "200m/40Mi")],
        [container(**SIDECAR)],
        resources=container("100m/400Mi", "600m/500Mi")["resources"],
    ),
]


def in_kernel(path, pid):
    quota, period = kernel_file(path, "cpu.max").read_text().split()
    files = ("cpu.weight", "memory.max", "memory.high", "memory.swap.max", "memory.oom.group")
    return {
        **{name: kernel(path, name) for name in files},
        "quota": None if quota == "max" else int(quota),
        "period": int(period),
        "oom_score_adj": int(Path(f"/proc/{pid}/oom_score_adj").read_text()),
    }


def as_kernel_shows(values):
    def whole_pages(amount):
        return amount and amount // PAGE * PAGE

    return {
        "cpu.weight": values.cpu_weight,
        "memory.max": whole_pages(values.memory_limit_bytes),
        "memory.high": values.memory_high_bytes,
        "memory.swap.max": whole_pages(values.swap_limit_bytes),
        "memory.oom.group": int(values.oom_group),
        "quota": values.cpu_quota_us,
        "period": values.cpu_period_us,
        "oom_score_adj": values.oom_score_adj,
    }


def asked_of_runc(unit):
    """What containerd passed on from the kubelet. cgroup v2 has no file for the shares."""
    container_id = unit.removeprefix("cri-containerd-").removesuffix(".scope")
    bundle = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container_id)
    return json.loads((bundle / "config.json").read_text())["linux"]["resources"]


async def test_30_containers_of_all_classes_have_the_values_that_kubeslice_computes():
    run("sh", "-c", "fallocate -l 512M /swap && chmod 600 /swap && mkswap /swap && swapon /swap")
    Path("/var/lib/kubelet/config.yaml").write_text(json.dumps(CONFIG))
    for written in PODS:
        Path(f"/etc/kubernetes/manifests/{written['metadata']['uid']}.json").write_text(json.dumps(written))
        written["metadata"]["annotations"] = {"kubernetes.io/config.source": "file"}
    run("systemctl", "start", "kubelet")
    pods = [kubeslice.read_pod(written) for written in PODS]
    wanted = [(pod, container.name) for pod in pods for container in pod.containers]
    assert len(wanted) == 30
    async with kubeslice.connect(kubeslice.load_config("/var/lib/kubelet/config.yaml")) as node:

        async def started(uid, name):
            while True:
                pids = await node.pod_processes(uid, name)
                if pids and Path(f"/proc/{pids[0]}/comm").read_text() == "sleep\n":
                    return pids[0]
                await asyncio.sleep(2)

        theirs, ours = {}, {}
        for pod, name in wanted:
            pid = await asyncio.wait_for(started(pod.uid, name), 600)
            found = (await node.pod_usage(pod.uid)).containers[name]
            asked = asked_of_runc(found.unit)
            values = node.container_resources(pod, name, weight_formula="linear")  # The guest has runc 1.1.
            asked["unified"].pop("memory.min", None)  # Later kubelets set it only under TieredReservation.
            theirs[pod.uid, name] = in_kernel(found.usage.path, pid), asked["cpu"]["shares"], asked["unified"]
            ours[pod.uid, name] = as_kernel_shows(values), values.cpu_shares, values.as_cri()["unified"]
    run("systemctl", "stop", "kubelet")
    assert ours == theirs
