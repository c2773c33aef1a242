"""No change of allocatable ends a pod. Plain files stand in for the kernel's and the kubelet's."""

import json
import os
import stat

import pytest

from kubeslice.checks.context import CheckContext
from kubeslice.checks.pods import check_next_start
from kubeslice.host.devices import find_gpu_danger
from kubeslice.inputs.evaluate import kubelets_input
from kubeslice.manifests.lists import parse_pods
from kubeslice.model.target import Target

from ..config.support import HEADER
from ..helpers import GI, MI, burstable, codes
from ..inputs.distributions import CONFIG
from ..recorded import BURSTABLE, KUBEPODS, RecordedNode
from .test_configure_kubelet import Node

FOLDER = "/var/lib/kubelet"
SOCKET = f"{FOLDER}/device-plugins/kubelet.sock"


class FullNode(Node):
    """It has 16Gi and 8 CPUs, and reserves only the eviction threshold of 100Mi."""

    def __init__(self, path):
        super().__init__(path)
        self.kernel = RecordedNode(path)
        self.put(CONFIG, f"{HEADER}cgroupDriver: systemd\n")
        self.boot()

    def add_pod(self, uid, *, lasting=None, init=None):
        """The requests of its one container and its init container are saved as a kubelet from 1.33 does."""
        path = self.kernel.add_pod(uid)
        self.kernel.write(path, "cpu.weight", "1\n")
        self.kernel.write(path, "memory.max", "max\n")
        for file, containers in (
            ("allocated", {"main": lasting}),
            ("actuated", {"main": lasting, "init": init}),
        ):
            saved = {name: {"requests": asked} for name, asked in containers.items() if asked}
            entries = {uid: {"ContainerResources": saved}} if saved else {}
            self.put(f"{FOLDER}/{file}_pods_state", json.dumps({"data": json.dumps({"entries": entries})}))


@pytest.fixture
def node(tmp_path):
    return FullNode(tmp_path)


def reserving(memory):
    return f"--kube-reserved=memory={memory}"


@pytest.mark.parametrize(
    "requests", [{"lasting": {"memory": "15Gi"}}, {"lasting": {"memory": "1Mi"}, "init": {"memory": "15Gi"}}]
)
def test_saved_requests_decide_to_the_byte(node, requests):
    node.add_pod("a", **requests)
    assert node.harms(reserving(924 * MI)) == []
    assert node.harms(reserving(924 * MI + 1)) == ["pods-at-risk"]


def test_unknown_requests_are_a_refusal_only_if_allocatable_falls(node):
    node.add_pod("a")
    assert node.harms("--kube-reserved=pid=1000") == []
    assert node.harms(reserving("1Gi")) == ["requests-unknown"]
    for memory, harms in (("14Gi", []), ("15Gi", ["pods-at-risk"])):
        pods = parse_pods([burstable("a", memory=memory, memory_limit=memory)]).pods
        assert node.harms(reserving("1Gi"), pods=pods) == harms


def test_a_list_that_lacks_a_running_pod_does_not_vouch_for_it(node):
    node.add_pod("a")
    assert node.harms(reserving("1Gi"), pods=parse_pods([burstable("b")]).pods) == ["requests-unknown"]


def test_an_empty_slice_that_the_list_lacks_is_no_pod(node):
    node.kernel.add(f"{BURSTABLE}/kubepods-burstable-poda.slice")
    node.kernel.write(f"{BURSTABLE}/kubepods-burstable-poda.slice", "memory.max", "max\n")
    assert node.harms(reserving("1Gi")) == ["requests-unknown"]
    assert node.harms(reserving("1Gi"), pods=parse_pods([burstable("b")]).pods) == []


def test_the_cap_that_the_kubelet_has_set_tells_whether_allocatable_falls(node):
    node.configure_and_start(reserving("1Gi"))
    node.put(SOCKET, "")
    node.add_pod("a")
    for cap, harms in ((15 * GI, []), (16 * GI, ["requests-unknown"])):
        node.kernel.write(KUBEPODS, "memory.max", f"{cap}\n")
        assert node.harms(reserving("1Gi")) == harms


def test_a_machine_that_has_grown_gets_its_larger_reservation_beside_unknown_pods(node):
    node.put("/proc/meminfo", f"MemTotal: {4 * 2**20} kB\n")
    node.configure_and_start("--protection=full")
    node.put(f"{FOLDER}/pods/a/containers/main/log", "")
    node.put("/proc/meminfo", f"MemTotal: {64 * 2**20} kB\n")
    assert codes(node.start_kubelet()) == ["kubelet-configured"]
    assert node.kubelets_settings().kube_reserved["memory"] == "1566Mi"


@pytest.mark.parametrize(("volume", "reserved"), [("token/file", {}), ("", {"memory": "2Gi"})])
def test_after_a_reboot_a_pod_counts_unless_it_had_ended(node, volume, reserved):
    node.configure(reserving("2Gi"))
    entries = {"a": {"ContainerResources": {"main": {"requests": {"memory": "15Gi"}}}}}
    node.put(f"{FOLDER}/allocated_pods_state", json.dumps({"data": json.dumps({"entries": entries})}))
    (node.path / f"{FOLDER[1:]}/pods/a/volumes/kubernetes.io~projected/{volume}").mkdir(parents=True)
    node.start_kubelet()
    assert node.kubelets_settings().kube_reserved == reserved


def test_pods_that_use_much_take_no_reservation_away_that_is_in_force(node):
    node.configure_and_start(reserving("1Gi"))
    node.add_pod("a")
    node.kernel.use_memory(KUBEPODS, 15 * GI - MI)
    assert node.start_kubelet() == []


@pytest.mark.parametrize(
    ("cap_mib", "has_run", "is_kept"),
    [(15 * 1024, True, True), (16 * 1024, False, True), (16 * 1024, True, False)],
    ids=["it had the settings", "the boot unit set that cap", "it ran without kubeslice"],
)
def test_unknown_pods_take_no_setting_away_that_was_in_force(node, cap_mib, has_run, is_kept):
    node.configure_and_start(reserving("1Gi"))
    node.add_pod("a")
    node.kernel.write(KUBEPODS, "memory.max", f"{cap_mib * MI}\n")
    os.utime(node.put(SOCKET, ""), None if has_run else (1, 1))
    node.put(CONFIG, node.read(CONFIG) + "systemReserved: {memory: 100Mi}\n")
    node.start_kubelet()
    assert node.kubelets_settings().kube_reserved == ({"memory": "1Gi"} if is_kept else {})


def test_a_kubelet_keeps_the_reservation_without_which_it_would_not_start(node):
    node.put(CONFIG, node.read(CONFIG) + "cpuManagerPolicy: static\n")
    node.configure_and_start("--kube-reserved=cpu=1")
    node.add_pod("a", lasting={"cpu": "7500m"})
    assert codes(node.start_kubelet()) == ["pods-at-risk"]
    assert node.kubelets_settings().kube_reserved == {"cpu": "1"}


def test_the_number_of_pods_the_cpu_and_the_root_count_too(node):
    node.add_pod("a")
    node.add_pod("b")
    node.kernel.write(f"{BURSTABLE}/kubepods-burstable-poda.slice", "cpu.weight", "274\n")
    node.put("/etc/default/kubelet", "")
    assert node.harms("--max-pods=2") == node.harms("--kube-reserved=cpu=900m") == []
    for flag in ("--max-pods=1", "--kube-reserved=cpu=1100m", "--cgroup-root=/other"):
        assert node.harms(flag) == ["pods-at-risk"]


def test_the_boot_unit_keeps_the_old_settings_if_an_edit_would_end_a_pod(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure_and_start("--config=/etc/sized.yaml")
    node.add_pod("a", lasting={"memory": "15Gi"})
    sized.write_text("kubeReserved: {memory: 2Gi}\n")
    (finding,) = node.start_kubelet()
    assert ("1.1Gi over" in finding.message, "kubectl drain" in finding.fix) == (True, True)
    assert node.kubelets_settings().kube_reserved == {"memory": "600Mi"}


def test_the_nodes_own_limit_of_pids_is_not_held_back_with_such_an_edit(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure_and_start("--config=/etc/sized.yaml", "--protection=full")
    node.add_pod("a", lasting={"memory": "15Gi"})
    sized.write_text("kubeReserved: {memory: 2Gi}\n")
    node.put(CONFIG, node.read(CONFIG) + "podPidsLimit: 500\n")
    node.start_kubelet()
    settings = node.kubelets_settings()
    assert (settings.kube_reserved["memory"], settings.pod_pids_limit) == ("600Mi", 500)


def test_check_reports_pods_that_the_next_restart_would_end(node):
    def found():
        desired = node.desired()
        return codes(check_next_start(CheckContext(desired, Target(), None, kubelets_input(desired)))[1])

    node.add_pod("a", lasting={"memory": "15Gi"})
    node.kernel.use_memory(KUBEPODS, GI)
    assert found() == []
    node.put(CONFIG, node.read(CONFIG) + "kubeReserved: {memory: 1Gi}\n")
    assert found() == ["pods-at-risk"]


def test_a_reload_endangers_gpus_only_in_containers_and_without_their_links(node):
    (node.path / "dev/char").mkdir(parents=True)
    os.mknod(node.path / "dev/nvidia0", stat.S_IFCHR, os.makedev(195, 0))
    assert find_gpu_danger(node.machine) is None
    node.add_pod("a")
    assert find_gpu_danger(node.machine).code == "gpus-at-risk"
    (node.path / "dev/char/195:0").symlink_to("../nvidia0")
    assert find_gpu_danger(node.machine) is None
