import pytest

import kubeslice
from kubeslice import InputError, NodeConfig

from ..helpers import CAPACITY, GI, MI, burstable, codes, enforced, guaranteed, manifest, planned
from ..recordings import RECORDINGS


def limits(plan, unit):
    (found,) = (wanted.properties for wanted in plan.slices if wanted.unit == unit)
    return {name: value for name, value in found.items() if not name.endswith("Accounting")}


@pytest.mark.parametrize("recording", RECORDINGS, ids=str)
def test_the_plan_is_what_a_real_kubelet_did(recording):
    plan = kubeslice.plan(
        recording.config, pods=recording.pods, capacity=recording.capacity, cgroup_version=recording.version
    )
    units = recording.record["units"]
    assert {unit: limits(plan, unit) for unit in units} == {unit: recording.limits(unit) for unit in units}
    paths = {wanted.path for wanted in plan.slices}
    assert {path for path in paths if "kubepods" in path} <= set(recording.record["cgroups"]) <= paths


def test_parents_come_first():
    paths = [
        wanted.path
        for wanted in planned(
            enforced(kube_reserved_cgroup="/k-r", cgroup_root="/a"), [burstable("p")]
        ).slices
    ]
    assert all(path.rpartition("/")[0] in ("", *paths[:place]) for place, path in enumerate(paths))


def test_eviction_and_huge_pages_lower_allocatable_but_not_the_limit():
    config = enforced(eviction_hard={"memory.available": "500Mi"})
    plan = kubeslice.plan(config, capacity={**CAPACITY, "hugepages-2Mi": "1Gi"}, cgroup_version=2)
    assert limits(plan, "kubepods.slice")["MemoryMax"] == 14592 * MI
    assert (plan.allocatable.cpu_millis, plan.allocatable.memory_bytes) == (7250, 13068 * MI)


def test_reserved_cpus_replace_both_cpu_reservations():
    plan = planned(
        NodeConfig(kube_reserved={"cpu": "3"}, system_reserved={"cpu": "1"}, reserved_system_cpus="0,7")
    )
    assert plan.allocatable.cpu_millis == 6000


def test_protect_puts_a_floor_on_each_ancestor_in_place_of_the_cap():
    plan = planned(enforced(protect=True, kube_reserved_cgroup="/kube-reserved"))
    assert [limits(plan, unit)["MemoryLow"] for unit in ("kube.slice", "kube-reserved.slice")] == [GI, GI]
    assert "MemoryMax" not in limits(plan, "kube-reserved.slice")
    assert "protect-overridden" in codes(plan.findings)


def test_with_only_a_system_reservation_the_daemons_are_protected_in_system_slice():
    plan = planned(NodeConfig(protect=True, system_reserved={"memory": "1Gi"}))
    home = limits(plan, "system.slice")
    assert (home["MemoryMin"], home["IOWeight"], home.get("MemorySwapMax")) == (408 * MI, 1000, None)


@pytest.mark.parametrize(("protect", "severity"), [(False, "warning"), (True, "info")])
def test_a_cap_that_huge_pages_lift_above_all_ordinary_memory_is_remarked_on(protect, severity):
    config = NodeConfig(kube_reserved={"memory": "1Gi"}, protect=protect)
    plan = kubeslice.plan(config, capacity={"memory": "16Gi", "hugepages-2Mi": "8Gi"}, cgroup_version=2)
    assert [(found.code, found.severity) for found in plan.findings] == [("hugepages-uncapped", severity)]


def test_the_static_policy_lifts_the_quota_of_pods_with_whole_cpus():
    config = NodeConfig(cpu_manager_policy="static", kube_reserved={"cpu": "1"})
    plan = planned(config, [guaranteed("whole", cpu="2"), guaranteed("part", cpu="1500m")])
    assert "CPUQuotaPerSecUSec" not in limits(plan, "kubepods-podwhole.slice")
    assert limits(plan, "kubepods-podpart.slice")["CPUQuotaPerSecUSec"] == 1_500_000


def test_only_a_pod_with_pod_level_resources_is_throttled():
    config = NodeConfig(memory_throttling_factor=0.5, feature_gates={"MemoryQoS": True})
    pod_level = manifest("p", resources={"requests": {"memory": "100Mi"}, "limits": {"memory": "200Mi"}})
    plan = planned(config, [pod_level, burstable("c")])
    assert limits(plan, "kubepods-burstable-podp.slice")["MemoryHigh"] == 150 * MI
    assert "MemoryHigh" not in limits(plan, "kubepods-burstable-podc.slice")


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"cgroup_driver": "cgroupfs"}, "cgroupfs-driver", "set cgroupDriver: systemd"),
        ({"kube_reserved": {"memory": "-1Gi"}}, "bad-value", "kubeReserved.memory: '-1Gi' is negative"),
        ({"kube_reserved": {"Memory": "1Gi"}}, "bad-value", "write memory"),
        ({"kube_reserved": "cpu=1"}, "bad-value", "give a map"),
        ({"kube_reserved": {}}, "enforcement-invalid", "kubeReserved is empty"),
        (
            {"kube_reserved_cgroup": ""},
            "reserved-cgroup-unnamed",
            "set kubeReservedCgroup: /podruntime.slice",
        ),
        ({"kube_reserved_cgroup": "/"}, "bad-value", "cannot be the name of a slice"),
        ({"kube_reserved_cgroup": "/cpu"}, "bad-value", "starts like a file"),
        ({"kube_reserved_cgroup": "/a.slice.slice"}, "doubled-suffix", "set kubeReservedCgroup: /a.slice"),
        ({"kube_reserved_cgroup": "/a.slice/kubelet.service"}, "service-as-cgroup", "/kubelet.service.slice"),
        ({"kube_reserved_cgroup": "/system-kube"}, "reserved-nested", "memory 768Mi"),
        ({"kube_reserved_cgroup": "/kubepods"}, "reserved-nested", "overlap"),
        ({"cgroup_root": "/system"}, "reserved-nested", "overlap"),
        ({"cgroup_root": "/a_b"}, "bad-value", "'/a-b'"),
        ({"cgroups_per_qos": False}, "enforcement-invalid", "[none]"),
        ({"enforce_node_allocatable": ["none", "pods"]}, "enforcement-invalid", "none cannot"),
        ({"enforce_node_allocatable": ["pods", "pods"]}, "enforcement-invalid", "twice"),
        (
            {"enforce_node_allocatable": ["kube-reserved", "kube-reserved-compressible"]},
            "enforcement-invalid",
            "one of",
        ),
        ({"reserved_system_cpus": "0"}, "reserved-cpus-with-cgroups", "remove kubeReservedCgroup"),
        ({"cpu_cfs_quota_period": "2s"}, "bad-value", "outside 1ms to 1s"),
        ({"eviction_soft": {"memory.available": "1Gi"}}, "bad-value", "needs a grace period"),
        ({"qos_reserved": {"memory": "101%"}}, "bad-value", "0 to 100"),
        ({"kube_reserved": {"cpu": "500"}}, "reservation-exceeds-capacity", "write 500m"),
        ({"kube_reserved": {"memory": "15600Mi"}}, "reservation-exceeds-capacity", "memory.available 100Mi"),
        ({"memory_manager_policy": "Static"}, "reserved-memory-mismatch", '"1892Mi"'),
    ],
)
def test_what_the_kubelet_would_reject_is_rejected_with_its_fix(settings, code, words):
    with pytest.raises(InputError) as failure:
        planned(enforced(**settings))
    assert code in codes(failure.value.findings)
    assert words in str(failure.value)


def test_a_reservation_may_equal_capacity():
    plan = planned(NodeConfig(kube_reserved={"cpu": "8", "memory": "16Gi"}, eviction_hard={}))
    assert limits(plan, "kubepods.slice") == {"CPUWeight": 1, "TasksMax": 60000}
    assert codes(plan.findings) == ["little-left"] * 2


def test_enforcement_that_demotes_the_daemons_is_warned_of():
    plan = planned(enforced(kube_reserved={"cpu": "100m"}, system_reserved={"cpu": "2538m"}))
    (warning,) = plan.findings
    assert "podruntime.slice a CPUWeight of 4" in warning.message


def test_a_name_that_the_kubelet_would_ignore_makes_no_odd_slice():
    plan = planned(NodeConfig(kube_reserved_cgroup="/system.slice/kubelet.service"))
    assert [wanted.unit for wanted in plan.slices[:2]] == ["system.slice", "podruntime.slice"]
    assert codes(plan.findings) == ["service-as-cgroup"]


def test_allocatable_storage_is_the_disk_less_reservations_and_the_threshold():
    config = NodeConfig(kube_reserved={"ephemeral-storage": "1Gi"}, eviction_hard={"nodefs.available": "2Gi"})
    capacity = {**CAPACITY, "ephemeral-storage": "100Gi"}
    assert kubeslice.plan(config, capacity=capacity).allocatable.ephemeral_storage_bytes == 97 * GI
    unisolated = NodeConfig(local_storage_capacity_isolation=False)
    assert kubeslice.plan(unisolated, capacity=capacity).allocatable.ephemeral_storage_bytes is None
    elsewhere = NodeConfig(root_dir="/no/such/folder")
    assert kubeslice.plan(elsewhere, capacity=CAPACITY).allocatable.ephemeral_storage_bytes is None


@pytest.mark.parametrize(
    ("pages", "expected"), [("8Gi", []), ("12Gi", ["little-left"]), ("14Gi", ["little-left"])]
)
def test_huge_pages_that_leave_little_memory(pages, expected):
    plan = kubeslice.plan(
        NodeConfig(system_reserved={"memory": "3Gi"}), capacity={**CAPACITY, "hugepages-1Gi": pages}
    )
    assert codes(plan.findings) == [*expected, "hugepages-uncapped"]


@pytest.mark.parametrize(
    ("gates", "quota"), [({}, None), ({"DisableCPUQuotaWithExclusiveCPUs": False}, 10**6)]
)
def test_the_quota_of_a_pod_with_exclusive_cpus_follows_its_gate(gates, quota):
    config = NodeConfig(cpu_manager_policy="static", kube_reserved={"cpu": "1"}, feature_gates=gates)
    pod = planned(config, [guaranteed("a", cpu="1")]).slices[-1]
    assert pod.properties.get("CPUQuotaPerSecUSec") == quota
