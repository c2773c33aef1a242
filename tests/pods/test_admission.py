"""Admission, with the kubelet's reasons and amounts."""

import asyncio

import pytest

import kubeslice
from kubeslice import NodeConfig, RefusedError

from ..helpers import GI, MI, burstable, codes, manifest
from ..recorded import KUBEPODS, RecordedNode

CONFIG = NodeConfig(kube_reserved={"cpu": "300m", "memory": "924Mi"}, max_pods=12)
CAPACITY = {"cpu": "2", "memory": "4Gi", "pid": "60000", "hugepages-2Mi": "1Gi", "ephemeral-storage": "100Gi"}


def connect(config=CONFIG, **target):
    return kubeslice.connect(config, capacity=CAPACITY, **target)


@pytest.fixture
async def node(systemd):
    async with connect() as connected:
        yield connected


def asking(uid, **requests):
    return manifest(uid, requests)


def with_pages(uid, amount, size="2Mi"):
    return manifest(uid, {"cpu": "1m"}, {f"hugepages-{size}": amount})


async def test_a_request_fits_up_to_the_last_thousandth(node):
    assert node.allocatable == kubeslice.plan(CONFIG, capacity=CAPACITY).allocatable
    assert (node.allocatable.cpu_millis, node.allocatable.memory_bytes) == (1700, 2 * GI)
    await node.ensure_pod(manifest("a", {"cpu": "1500m", "memory": "1Gi"}, {"memory": "10Ti"}), admit=True)
    assert await node.admit(asking("b", cpu="200m", memory="1Gi")) == []
    cpu, memory = await node.admit(asking("b", cpu="201m", memory="10Ti"))
    assert (cpu.code, memory.code, cpu.subject) == ("OutOfcpu", "OutOfmemory", "b")
    assert "requested 201m, used 1500m, capacity 1700m" in cpu.message
    assert "requested 10Ti, used 1Gi, capacity 2Gi" in memory.message


async def test_a_refused_pod_changes_nothing_and_without_admit_nothing_is_refused(node, traffic):
    huge = asking("huge", memory="10Ti")
    with pytest.raises(RefusedError, match="OutOfmemory"):
        await node.ensure_pod(huge, admit=True)
    assert traffic.writes == []
    await node.ensure_pod(huge)
    # On a node that is overcommitted, a pod that requests none of that resource still fits.
    assert await node.admit(asking("small", cpu="1")) == []


async def test_the_number_of_pods_is_tested_first(node):
    await node.sync_pods([manifest(str(number)) for number in range(12)])
    assert codes(await node.admit(asking("more", cpu="9"))) == ["OutOfpods", "OutOfcpu"]
    assert await node.admit(manifest("0")) == []


async def test_calls_at_once_cannot_overcommit_even_from_two_agents(systemd, node):
    async with connect() as other:
        calls = [
            (node, other)[number % 2].ensure_pod(asking(str(number), cpu="400m"), admit=True)
            for number in range(20)
        ]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(isinstance(outcome, RefusedError) for outcome in outcomes) == 16
    assert len(await node.list_pods()) == 4


async def test_it_holds_across_a_restart_with_huge_pages_and_storage_too(systemd, node):
    await node.sync_pods(
        [manifest("a", {"cpu": "1", "ephemeral-storage": "80Gi"}), with_pages("pages", "600Mi")]
    )
    systemd.systemctl("daemon-reload")
    async with connect() as restarted:
        assert codes(await restarted.admit(asking("b", cpu="700m"))) == ["OutOfcpu"]
        assert await restarted.admit(with_pages("b", "424Mi")) == []
        assert codes(await restarted.admit(with_pages("b", "426Mi"))) == ["OutOfhugepages-2Mi"]
        assert codes(await restarted.admit(with_pages("b", "1Gi", "1Gi"))) == ["OutOfhugepages-1Gi"]
        assert codes(await restarted.admit(manifest("b", {"ephemeral-storage": "11Gi"}))) == [
            "OutOfephemeral-storage"
        ]
        await restarted.remove_pod("a")
    assert await node.admit(asking("b", cpu="700m")) == []


async def test_a_resize_is_tested_beside_the_others_and_holds_its_room_until_finished(node):
    await node.sync_pods([asking("a", cpu="1"), asking("b", cpu="500m")])
    assert await node.admit(asking("a", cpu="1200m")) == []
    with pytest.raises(RefusedError, match="requested 1201m, used 500m"):
        await node.ensure_pod(asking("a", cpu="1201m"), admit=True)
    await node.ensure_pod(asking("a", cpu="100m"), raise_only=True)
    assert codes(await node.admit(asking("c", cpu="1"))) == ["OutOfcpu"]
    await node.ensure_pod(asking("a", cpu="100m"))
    assert await node.admit(asking("c", cpu="1")) == []


async def test_a_finished_pod_frees_its_room_and_an_undescribed_slice_is_not_taken_for_empty(systemd, node):
    large = asking("a", cpu="1500m")
    await node.ensure_pod(large)
    await node.sync_pods([{**large, "status": {"phase": "Succeeded"}}])
    assert await node.admit(asking("b", cpu="1")) == []
    systemd.systemctl("start", "kubepods-burstable-podforeign.slice")
    async with connect() as restarted:
        assert codes(await restarted.admit(asking("b", cpu="1m"))) == ["requests-unknown"]


async def test_admit_makes_no_call(node, traffic):
    await node.sync_pods([burstable("a")])
    await node.apply()
    await node.ensure_pod(burstable("b"))
    traffic.calls.clear()
    assert codes(await node.admit(asking("c", cpu="1501m"))) == ["OutOfcpu"]
    assert traffic.calls == []


async def test_pressure_refuses_new_pods_as_the_kubelet_does(systemd, tmp_path):
    def tolerating(**toleration):
        return manifest("new", tolerations=[toleration])

    recorded = RecordedNode(tmp_path, 2, systemd.sandbox.pid)
    (tmp_path / systemd.state_file.parent.relative_to("/")).mkdir(parents=True)
    taint = "node.kubernetes.io/memory-pressure"
    async with connect(root=tmp_path) as node:
        assert await node.admit(manifest("new")) == []
        recorded.use_memory(KUBEPODS, GI - 40 * MI, limit=GI)
        for refused in (manifest("new"), tolerating(key="other"), tolerating(key=taint, effect="NoExecute")):
            assert codes(await node.admit(refused)) == ["Evicted"]
        critical = manifest("new", priorityClassName="system-cluster-critical")
        for admitted in (burstable("new"), critical, tolerating(key=taint), tolerating(operator="Exists")):
            assert await node.admit(admitted) == []
        recorded.use_memory(KUBEPODS, MI)  # The condition lasts for the transition period.
        assert "MemoryPressure" in (await node.admit(manifest("new")))[0].message

    async with connect(NodeConfig(eviction_hard={"pid.available": "99.9999%"})) as node:
        with pytest.raises(RefusedError, match="Evicted: the node has the condition PIDPressure"):
            await node.ensure_pod(burstable("new"), admit=True)
        await node.ensure_pod(burstable("old"))
        assert await node.admit(burstable("old")) == await node.admit(critical) == []
