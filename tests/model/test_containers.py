"""A container's values. A guest test holds them against a real kubelet and containerd."""

import pytest

from kubeslice import NodeConfig, read_pod
from kubeslice.inputs.resolve import resolve
from kubeslice.model.containers import container_resources

from ..helpers import GI, MI, manifest, pod_of

CAPACITY = {"cpu": "4", "memory": "8Gi", "pid": "1000", "hugepages-2Mi": "0", "hugepages-1Gi": "0"}
WEB = manifest("a", {"cpu": "250m", "memory": "256Mi"}, {"cpu": "500m", "memory": "512Mi"})
SWAPPING = {"memory_swap": {"swapBehavior": "LimitedSwap"}}
MEMORY_QOS = {
    "feature_gates": {"MemoryQoS": True},
    "memory_throttling_factor": 0.9,
    "memory_reservation_policy": "TieredReservation",
}


def values(written, index=0, version=2, formula="quadratic", **settings):
    pod, tree = read_pod(written), resolve(NodeConfig(**settings), capacity=CAPACITY).tree_for(version)
    return container_resources(tree, pod, pod.containers[index], 4 * GI, formula)


def test_the_cri_form():
    assert values(WEB, **SWAPPING, **MEMORY_QOS).as_cri() == {
        "cpu_shares": 256,
        "cpu_quota": 50_000,
        "cpu_period": 100_000,
        "memory_limit_in_bytes": 512 * MI,
        "memory_swap_limit_in_bytes": 0,
        "oom_score_adj": 969,
        "hugepage_limits": [{"page_size": "2MB", "limit": 0}, {"page_size": "1GB", "limit": 0}],
        "unified": {
            "memory.oom.group": "1",
            "memory.swap.max": "134217728",
            "memory.high": "510025728",
            "memory.low": "268435456",
        },
    }
    on_v1 = values(WEB, version=1, **SWAPPING, **MEMORY_QOS).as_cri()
    assert (on_v1["unified"], on_v1["memory_swap_limit_in_bytes"]) == ({}, 512 * MI)


@pytest.mark.parametrize(
    ("cpu", "newer", "older"),
    [("0", 1, 1), ("100m", 17, 4), ("250m", 35, 10), ("1", 100, 39), ("4", 303, 157), ("300", 10000, 10000)],
)
def test_both_weight_formulas(cpu, newer, older):
    pod = manifest("a", {"cpu": cpu})
    assert (values(pod).cpu_weight, values(pod, formula="linear").cpu_weight) == (newer, older)


@pytest.mark.parametrize(
    ("pod", "score"),
    [
        (manifest("a"), 1000),
        (manifest("a", priorityClassName="system-node-critical"), -997),
        (manifest("a", priorityClassName="system-cluster-critical"), 1000),
        (manifest("a", limits={"cpu": 1, "memory": "1Gi"}), -997),
        (manifest("a", {"cpu": 1}), 999),
        (manifest("a", {"memory": "9Gi"}), 3),
        (manifest("a", {"memory": "1Gi"}, initContainers=[{"restartPolicy": "Always"}]), 875),
        (manifest("a", {"memory": "1Gi"}, initContainers=[{"name": "init"}]), 999),
        (manifest("a", {"memory": "1Gi"}, resources={"requests": {"memory": "2Gi"}}), 750),
    ],
)
def test_the_oom_score_of_the_first_container(pod, score):
    assert values(pod).oom_score_adj == score


def test_only_a_burstable_container_with_room_to_burst_may_swap():
    unable = (
        manifest("a"),
        manifest("a", limits={"memory": "1Gi"}),
        manifest("a", {"memory": "1Gi"}, priority=2 * 10**9),
    )
    assert [values(pod, **SWAPPING).swap_limit_bytes for pod in unable] == [0, 0, 0]
    assert values(WEB).swap_limit_bytes == 0


def test_settings_that_lift_the_quota_or_the_oom_group():
    pod = pod_of("a", whole=({}, {"cpu": 1, "memory": "1Gi"}), part=({}, {"cpu": "5m", "memory": "1Gi"}))
    static = {"cpu_manager_policy": "static", "kube_reserved": {"cpu": "1"}}
    assert [values(pod, index, **static).cpu_quota_us for index in (0, 1)] == [None, 1000]
    assert values(pod, cpu_cfs_quota=False).as_cri()["cpu_quota"] == 0
    assert not values(pod, single_process_oom_kill=True).oom_group
