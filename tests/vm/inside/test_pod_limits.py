"""Pods' slices, on the kernel's files."""

import re
import time
from pathlib import Path

import pytest

import kubeslice
from kubeslice import NodeConfig

from ...helpers import GI, MI, burstable, codes, eventually, guaranteed, manifest, wait_until
from ...recordings import RECORDINGS
from .machine import (
    CGROUPS,
    V2,
    clean_node,  # noqa: F401
    hold_memory,
    kernel,
    kernel_file,
    processes,
    run,
    start,
)

BURSTABLE = "/kubepods.slice/kubepods-burstable.slice"
BESTEFFORT = "/kubepods.slice/kubepods-besteffort.slice"


@pytest.mark.parametrize(
    "recording", [recording for recording in RECORDINGS if (recording.version == 2) == V2], ids=str
)
def test_the_kernel_holds_what_it_held_for_the_kubelet(recording):
    report = kubeslice.apply_sync(recording.config, pods=recording.pods, capacity=recording.capacity)
    assert not report.failures
    for path, files in recording.record["cgroups"].items():
        # Quotas are left to the next test: kubelet 1.34 leaves an unrounded one in the file.
        compared = r"cpu\.(weight|shares)|pids|memory" + (
            r"|hugetlb" if re.search(r"-pod[0-9a-f]", path) else ""
        )
        recorded = {name: value for name, value in files.items() if re.match(compared, name)}
        assert {name: kernel_file(path, name).read_text().strip() for name in recorded} == recorded, path


async def test_quotas_and_descriptions_outlive_a_reload():
    pods = [guaranteed(uid, cpu) for uid, cpu in (("a", "255m"), ("b", "1234m"), ("c", "5m"))]
    pods[0]["metadata"]["name"] = "100%n \\\nsure"

    def quotas():
        return [
            kernel(f"/kubepods.slice/kubepods-pod{uid}.slice", "cpu.max" if V2 else "cpu.cfs_quota_us")
            for uid in "abc"
        ]

    async with kubeslice.connect(NodeConfig()) as node:
        await node.apply(pods=pods)
        assert quotas() == [26000, 124000, 1000]
        pods[1] = guaranteed("b", "1501m")
        await node.ensure_pod(pods[1])
        run("systemctl", "daemon-reload")
        assert not (await node.apply(pods=pods)).changed
        assert quotas() == [26000, 151000, 1000]
        assert (await node.list_pods())[0].name == "100%n \\\nsure"


async def test_a_container_lands_in_its_pod_and_meets_the_memory_limit():
    run("systemctl", "start", "containerd")
    async with kubeslice.connect(NodeConfig()) as node:
        pod = await node.ensure_pod(burstable("c-1", memory="32Mi", memory_limit="64Mi"))
        grow = "busybox dd if=/dev/zero of=/dev/null bs=128M count=1"
        script = f"busybox cat /proc/self/cgroup; {grow}; echo exit $?"
        # containerd's CRI plugin takes the last element of cgroup_parent in just this way.
        cgroup = f"{Path(pod.cgroup_parent).name}:kubeslice:c1"
        printed = run(
            *(
                "ctr",
                "run",
                "--rm",
                "--runc-systemd-cgroup",
                "--cgroup",
                cgroup,
                "--rootfs",
                "/opt/busybox/rootfs",
            ),
            *("c1", "/bin/busybox", "sh", "-c", script),
            check=False,
        )
        assert f"{pod.cgroup_parent}/kubeslice-c1.scope" in printed
        assert f"oom_memcg={pod.cgroup_parent}," in run("dmesg")
        assert "exit 0" not in printed
        await node.remove_pod("c-1")
    run("systemctl", "stop", "containerd")


async def test_under_contention_burstable_gets_far_more_cpu_than_besteffort():
    def used(pod):
        if V2:
            return int(kernel_file(pod.cgroup_parent, "cpu.stat").read_text().split()[1])
        return int((CGROUPS / "cpuacct" / pod.cgroup_parent[1:] / "cpuacct.usage").read_text())

    async with kubeslice.connect(NodeConfig()) as node:
        pods = [await node.ensure_pod(burstable("b", cpu="1")), await node.ensure_pod(manifest("e"))]
    for pod in pods:
        service = start(pod.uid, pod.unit, "exec taskset 1 yes > /dev/null")
        wait_until(
            lambda service=service: run("ps", "-o", "comm=", *processes(service), check=False) == "yes"
        )
    before = [used(pod) for pod in pods]
    time.sleep(3)
    favoured, other = (used(pod) - earlier for pod, earlier in zip(pods, before))
    assert favoured > 10 * other


async def test_a_resize_below_use_is_refused_in_either_half():
    async with kubeslice.connect(NodeConfig()) as node:
        pod = await node.ensure_pod(burstable("r", memory_limit="256Mi"))
        hold_memory("hog", pod.unit, pod.cgroup_parent, 100)
        for raise_only in (True, False):
            with pytest.raises(kubeslice.RefusedError, match="pod default/pod-r: .* uses"):
                await node.ensure_pod(burstable("r", memory_limit="80Mi"), raise_only=raise_only)
        assert kernel(pod.cgroup_parent, "memory.max") == 256 * MI
        await node.ensure_pod(burstable("r", memory_limit="150Mi"))
        assert kernel(pod.cgroup_parent, "memory.max") == 150 * MI


async def test_a_tier_is_held_at_its_use_and_tightened_later():
    config = NodeConfig(qos_reserved={"memory": "100%"}, feature_gates={"QOSReserved": True})
    pods = [manifest("e"), guaranteed("g", memory="950Mi")]
    async with kubeslice.connect(config, capacity={"memory": "1000Mi"}) as node:
        pod = await node.ensure_pod(pods[0])
        service = hold_memory("hog", pod.unit, pod.cgroup_parent, 100)
        running = processes(service)
        assert "limit-held" in codes((await node.sync_pods(pods)).findings)
        assert kernel(BURSTABLE, "memory.max") == 50 * MI
        assert 99 * MI < kernel(BESTEFFORT, "memory.max") < 120 * MI
        assert processes(service) == running
        run("systemctl", "stop", service)
        await node.sync_pods(pods)
        assert kernel(BESTEFFORT, "memory.max") == 50 * MI


async def test_tiered_reservation_protects_requests_on_v2_only():
    config = NodeConfig(memory_reservation_policy="TieredReservation", feature_gates={"MemoryQoS": True})
    async with kubeslice.connect(config) as node:
        report = await node.sync_pods([guaranteed("g", memory="128Mi"), burstable("b", memory="64Mi")])
    if not V2:
        assert not [change for change in report.changes if change.property in ("MemoryMin", "MemoryLow")]
        return
    paths = (
        "/kubepods.slice",
        "/kubepods.slice/kubepods-podg.slice",
        BURSTABLE,
        f"{BURSTABLE}/kubepods-burstable-podb.slice",
    )
    found = [(kernel(path, "memory.min") // MI, kernel(path, "memory.low") // MI) for path in paths]
    assert found == [(192, 64), (128, 0), (0, 64), (0, 64)]


async def test_a_limit_that_the_kernel_rejects_fails_that_pod_alone():
    # systemd passes on any quota, and only logs that the kernel refused it.
    pods = [manifest("bad", {"cpu": "1"}, {"cpu": "900G"}), burstable("good")]
    async with kubeslice.connect(NodeConfig()) as node:
        report = await node.sync_pods(pods)
        assert [(failure.subject, failure.code) for failure in report.failures] == [("bad", "not-in-force")]
        assert [pod.uid for pod in await node.list_pods()] == ["good"]


async def test_reconciling_repairs_the_kernel_behind_systemds_back():
    pods = [burstable("d")]
    async with kubeslice.connect(NodeConfig()) as node:
        pod = await node.ensure_pod(pods[0])
        kernel_file(pod.cgroup_parent, "memory.max").write_text(str(GI))
        node.start_reconciling(lambda: pods)
        assert await eventually(lambda: kernel(pod.cgroup_parent, "memory.max") == 128 * MI)
