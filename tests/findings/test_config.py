"""Settings that are well formed, and wrong."""

import asyncio

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..helpers import CAPACITY, enforced
from .support import ENFORCED, config, found, name_row

NUMA = [{"numaNode": 0, "limits": {"memory": "1Gi"}}]
TIERED = {"memoryReservationPolicy": "TieredReservation"}
IN_KUBELETS_CONFIG = [
    ("bad-value", "error", {"maxPods": -1}),
    ("bad-value", "warning", {"kubeReservedCgroup": "/a b"}),
    ("amount-suspect", "warning", {"systemReserved": {"memory": "512"}}),
    ("doubled-suffix", "error", {**ENFORCED, "kubeReservedCgroup": "/a.slice.slice"}),
    ("doubled-suffix", "warning", {"cgroupRoot": "/a.slice"}),
    ("service-as-cgroup", "error", {**ENFORCED, "kubeReservedCgroup": "/kubelet.service"}),
    ("service-as-cgroup", "warning", {"kubeReservedCgroup": "/kubelet.service"}),
    ("dash-nests", "warning", {"kubeReservedCgroup": "/kube-reserved"}),
    ("parents-dropped", "warning", {"kubeReservedCgroup": "/a/b"}),
    ("reserved-nested", "error", {"kubeReservedCgroup": "/kubepods.slice"}),
    ("reserved-nested", "warning", {**ENFORCED, "kubeReservedCgroup": "/system.slice"}),
    ("reserved-cgroup-unnamed", "error", {"enforceNodeAllocatable": ["kube-reserved"]}),
    ("enforcement-invalid", "error", {"enforceNodeAllocatable": ["none", "pods"]}),
    ("reserved-cpus-with-cgroups", "error", {**ENFORCED, "reservedSystemCPUs": "0-1"}),
    ("reserved-cpus-offline", "error", {"reservedSystemCPUs": "8"}),
    ("reservation-exceeds-capacity", "error", {"systemReserved": {"memory": "16Gi"}}),
    ("little-left", "warning", {"systemReserved": {"memory": "14Gi"}}),
    ("reserved-memory-mismatch", "error", {"memoryManagerPolicy": "Static", "reservedMemory": NUMA}),
    ("static-policy-unreserved", "error", {"cpuManagerPolicy": "static", "kubeReserved": {}}),
    ("cgroupfs-driver", "warning", {"cgroupDriver": "cgroupfs"}),
    ("hugepages-reserved", "warning", {"systemReserved": {"hugepages-2Mi": "2Mi"}}),
    ("system-cgroups-invalid", "error", {"systemCgroups": "/"}),
    ("daemon-moved", "warning", {"kubeletCgroups": "/elsewhere"}),
    ("cgroup-has-children", "error", {"kubeletCgroups": "/system.slice"}),
    ("cgroup-has-children", "warning", {"systemCgroups": "/podruntime.slice", "cgroupRoot": "/"}),
    ("gate-off", "error", {**TIERED, "featureGates": {"MemoryQoS": False}}),
    ("gate-off", "warning", {"qosReserved": {"memory": "50%"}}),
    ("eviction-defaults-lost", "warning", {"evictionHard": {"memory.available": "1Gi"}}),
    ("daemons-demoted", "warning", {**ENFORCED, "kubeReserved": {"cpu": "100m", "memory": "1Gi"}}),
    ("kubelet-refuses", "error", {"hairpinMode": "veth"}),
    ("unquoted-number", "error", {"systemReserved": {"cpu": 1}}),
    ("nothing-reserved", "warning", {"kubeReserved": {}}),
    ("reservation-too-small", "warning", {"kubeReserved": {"memory": "100Mi"}}),
    ("no-pid-reservation", "warning", {"kubeReserved": {"memory": "1Gi"}}),
]
IN_PLANS = [
    ("cgroupfs-driver", "error", {"cgroup_driver": "cgroupfs"}, 2),
    ("kubelet-refuses", "warning", {"cpu_manager_policy_options": {"full-pcpus-only": "true"}}, 2),
    ("protect-needs-v2", "warning", {"protect": True}, 1),
    ("protect-ineffective", "warning", {"protect": True}, 2),
]


@pytest.mark.parametrize(("code", "severity", "settings"), IN_KUBELETS_CONFIG, ids=name_row)
async def test_check_finds_a_wrong_setting(folder, code, severity, settings):
    folder.put_all(config(**settings))
    assert (code, severity) in await folder.check()


def plan(make_config, settings, version=2):
    def planned():
        return kubeslice.plan(make_config(**settings), capacity=CAPACITY, cgroup_version=version)

    return found(asyncio.to_thread(planned))


@pytest.mark.parametrize(("code", "severity", "settings", "cgroup_version"), IN_PLANS, ids=name_row)
async def test_plan_finds_a_wrong_setting(code, severity, settings, cgroup_version):
    assert (code, severity) in await plan(NodeConfig, settings, cgroup_version)


async def test_a_reservation_is_both_enforced_and_protected():
    assert ("protect-overridden", "warning") in await plan(enforced, {"protect": True})
