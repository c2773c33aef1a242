"""`kubeletCgroups` and `--runtime-cgroups` follow the daemons."""

import json

import pytest

from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.proposal import propose_uninstall
from kubeslice.model.installed_files import MARK

from ..config.support import HEADER
from ..helpers import cli
from ..inputs.distributions import CONFIG, ETC, service
from .test_configure_kubelet import Node

FIRST = ("/system.slice/kubelet.service", "/system.slice/containerd.service")
MOVED = ("/podruntime.slice/kubelet.service", "/podruntime.slice/containerd.service")


@pytest.fixture(params=["in the config", "as flags alone"])
def node(tmp_path, request):
    """Its input names both daemons' first places."""
    is_in_config = request.param == "in the config"
    node = Node(tmp_path, "kubeadm deb" if is_in_config else "AKS")
    flags = f"--runtime-cgroups={FIRST[1]}" + ("" if is_in_config else f" --kubelet-cgroups={FIRST[0]}")
    if is_in_config:
        node.put(CONFIG, f"{node.read(CONFIG)}kubeletCgroups: {FIRST[0]}\n")
    node.put("/etc/default/kubelet", node.read("/etc/default/kubelet").replace("=58", f"=58 {flags}"))
    return node


def run_containerd(node, cgroup):
    node.run("/usr/bin/containerd", process="containerd", pid=600)
    node.run("containerd-shim-runc-v2", process="containerd-shim", pid=601)
    node.put("/proc/600/cgroup", f"0::{cgroup}\n")


def paths_at_next_start(node):
    node.start_kubelet()
    settings = node.kubelets_settings()
    return settings.kubelet_cgroups, settings.runtime_cgroups


def findings(node):
    found = json.loads(cli("check", "--root", node.path, "--output=json").stdout)["findings"]
    return {each["code"]: each["fix"] for each in found if each["severity"] != "info"}


def test_the_runtimes_path_changes_only_once_the_runtime_has_moved(node):
    run_containerd(node, FIRST[1])
    assert "warning" not in node.configure("--protection=full").stderr
    assert paths_at_next_start(node) == (MOVED[0], FIRST[1])
    assert not {"daemon-moved", "kubelet-input-differs", "setting-outranked"} & findings(node).keys()

    run_containerd(node, MOVED[1])
    assert "kubelet-input-differs" in findings(node)
    assert paths_at_next_start(node) == MOVED
    assert not {"daemon-moved", "kubelet-input-differs", "setting-outranked"} & findings(node).keys()


def test_a_runtime_that_has_not_started_is_expected_in_the_daemons_slice(node):
    node.configure()
    assert paths_at_next_start(node) == MOVED


def test_the_path_is_that_of_the_installed_slice_until_the_next_install(node):
    node.configure("--protection=full")
    node.put(f"{ETC}/kubelet.service.d/00-slice.conf", service("Slice=other.slice"))
    assert paths_at_next_start(node) == MOVED


def test_a_typed_path_wins(node):
    node.configure("--runtime-cgroups=/podruntime.slice/crio.service")
    assert paths_at_next_start(node) == (MOVED[0], "/podruntime.slice/crio.service")


def test_without_configuring_the_kubelet_the_advice_is_to_do_so_and_not_to_edit_a_file(node):
    node.install()
    assert "kubeslice install --configure-kubelet" in findings(node)["daemon-moved"]
    node.configure_and_start()
    assert "daemon-moved" not in findings(node)


@pytest.mark.parametrize(("cgroup", "is_needed"), [(FIRST[1], False), (MOVED[1], True)])
def test_uninstall_leaves_the_path_only_while_the_runtime_is_away(node, cgroup, is_needed):
    run_containerd(node, cgroup)
    node.configure()
    node.put("/run/systemd/system/kubelet.service.d/zz-kubeslice-command.conf", MARK)
    kept = propose_uninstall(NodeState(node.machine)).files.values()
    assert [str(text).split()[-1] for text in kept] == ["--runtime-cgroups=/podruntime.slice"] * is_needed


def test_the_system_cgroups_of_openshift_are_no_fault(tmp_path):
    node = Node(tmp_path, "OpenShift")
    node.put("/etc/kubernetes/kubelet.conf", f"{HEADER}cgroupRoot: /\nsystemCgroups: /system.slice\n")
    assert "systemCgroups" not in node.configure("--protection=full").stderr


def test_the_slice_of_kind_is_not_advised_or_accepted_since_it_holds_the_pods(tmp_path):
    node = Node(tmp_path, "kind")
    node.put(CONFIG, f"{node.read(CONFIG)}cgroupRoot: /kubelet\n")
    protect = ("--protection=full", "--configure-kubelet")
    refused = node.install(*protect)
    assert (refused.exit_code, "--kube-reserved-cgroup" in refused.stderr) == (1, False)
    refused = node.install(*protect, "--kube-reserved-cgroup=/kubelet.slice")
    assert (refused.exit_code, "holds the pods too" in refused.stderr) == (1, True)
