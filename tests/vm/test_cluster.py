"""A kubeadm node on dbus-broker, with no argument given to kubeslice. Each test follows the one before."""

import json

import pytest

from kubeslice.model.quantity import parse_amount

from .booting import cgroup_of, check, show, wait_for, wait_for_kubelet
from .cluster import kubeadm, node_status, start_control_plane
from .guest import Guest

# These are true of the test's config, or depend on what was read first.
ADVICE = {"reservation-too-small", "no-pid-reservation", "charged-outside"}
pytestmark = [pytest.mark.guests("257"), pytest.mark.tools]


def assert_plan_is_the_nodes_allocatable(guest: Guest, pods: int) -> None:
    node = node_status(guest, pods=pods)["allocatable"]
    planned = json.loads(guest.run("kubeslice plan --output json").stdout)["allocatable"]
    assert parse_amount("cpu", node["cpu"]).millis == planned["cpu_millis"] == 1650
    assert parse_amount("memory", node["memory"]).value == planned["memory_bytes"]
    assert parse_amount("memory", node["ephemeral-storage"]).value == planned["ephemeral_storage_bytes"]
    assert planned["pods"] == pods


def by_code(findings: list[dict[str, str]]) -> dict[str, dict[str, str]]:
    return {finding["code"]: finding for finding in reversed(findings)}


def test_a_kubelet_that_lacks_its_slice_keeps_restarting_and_check_says_why(guest: Guest) -> None:
    guest.run("systemctl enable dbus-broker.service")
    guest.reboot()
    assert guest.run("pgrep -x dbus-broker && ! pgrep -x dbus-daemon && mount -o ro /dev/vdb /mnt").stdout
    start_control_plane(guest)
    guest.run("systemctl daemon-reload && systemctl enable kubelet")
    kubeadm(guest, "kubelet-start")

    wait_for(guest, "test $(systemctl show --value --property NRestarts kubelet) -ge 2")
    status, findings = check(guest)
    assert status == 3
    assert "/podruntime.slice does not exist" in by_code(findings)["slice-missing"]["message"]
    assert "Failed to enforce Kube Reserved Cgroup Limits" in by_code(findings)["kubelet-failing"]["message"]


def test_after_a_bare_install_the_node_is_healthy_and_has_the_planned_allocatable(guest: Guest) -> None:
    guest.run("kubeslice install && systemctl stop kubelet && systemctl restart containerd kubelet")
    wait_for_kubelet(guest)
    assert_plan_is_the_nodes_allocatable(guest, pods=110)
    assert (cgroup_of(guest, "kubelet"), show(guest, "kubelet", "NRestarts")) == (
        "/podruntime.slice/kubelet.service",
        "0",
    )
    for user in ("root", "alice"):
        status, findings = check(guest, user)
        assert (status, set(by_code(findings)) - ADVICE) == (0, {"daemons-demoted"}), findings


def test_the_node_looks_the_same_from_a_debug_pod(guest: Guest) -> None:
    """Such a pod has the node's files at /host, and its own /etc, /run and cgroup namespace."""
    own = (
        f"mount -t tmpfs none {folder}" for folder in ("/etc/systemd", "/etc/kubeslice", "/var/lib", "/run")
    )
    pod = " && ".join(["mount --rbind / /host", *own])
    commands = (
        "kubeslice check --root /host -o json > /tmp/check && kubeslice status --root /host > /tmp/status"
    )
    guest.run(f"mkdir /host && unshare --mount --cgroup sh -c '{pod} && {commands}'")
    found = json.loads(guest.run("cat /tmp/check").stdout)
    assert "/host/var/lib/kubelet/config.yaml" in found["files"]
    assert set(by_code(found["findings"])) - ADVICE == {
        "daemons-demoted",
        "checks-left-out",
    }
    assert "only the config" not in str(found)
    assert "podruntime.slice (kube-reserved)" in guest.run("cat /tmp/status").stdout


def test_an_edit_is_pending_until_the_kubelet_restarts(guest: Guest) -> None:
    guest.write(
        "/etc/default/kubelet",
        "KUBELET_EXTRA_ARGS=--max-pods=58 --eviction-hard=memory.available<5%,nodefs.available<7%\n",
    )
    assert "--max-pods was unset and will be 58" in by_code(check(guest)[1])["kubelet-outdated"]["message"]
    guest.run("systemctl restart kubelet")
    assert_plan_is_the_nodes_allocatable(guest, pods=58)
    status, findings = check(guest)
    assert (status, "kubelet-outdated" in by_code(findings)) == (0, False)


def test_an_amount_that_the_kubelet_does_not_get_is_refused_and_no_reason_to_restart(guest: Guest) -> None:
    amount = "--kube-reserved memory=700Mi"
    refused = guest.run(f"kubeslice install {amount}", check=False)
    assert (refused.returncode, "add --configure-kubelet" in refused.stderr) == (1, True), refused.stderr
    checked = guest.run(f"kubeslice check {amount} --output json", check=False)
    findings = by_code(json.loads(checked.stdout)["findings"])
    assert "kubeReserved.memory is 512Mi, not 700Mi" in findings["kubelet-input-differs"]["message"]
    assert "a restart alone changes nothing" in findings["kubelet-owns"]["fix"]
