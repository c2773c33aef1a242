"""The README's command and its way back, beside a real API server and running pods. They run in order."""

from __future__ import annotations

import json

import pytest

from .booting import (
    CONFIG,
    assert_floors_are_gone,
    cgroup_of,
    check,
    floors,
    is_v1,
    show,
    wait_for,
    wait_for_kubelet,
)
from .cluster import (
    ADDRESS,
    CURL,
    FILES,
    PODS,
    allocatable,
    assert_alike,
    container,
    reboot_node,
    run_json,
    sleepers,
    start_pod,
    start_pods,
    start_stock_node,
)
from .guest import Guest

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.tools]
INSTALL = "kubeslice install --protection full --configure-kubelet --restart"
DROP_INS = "/usr/lib/systemd/system/kubelet.service.d"
LARGE = "2500Mi"  # The stock node has room for this, and a protected one has not.
TOO_LARGE = {
    "container": {"containers": [container(memory=LARGE)]},
    "init-container": {
        "containers": [container(memory="8Mi")],
        "initContainers": [container("init", 0, memory=LARGE)],
    },
    "pod-level": {"containers": [container()], "resources": {"requests": {"memory": LARGE}}},
}
UNITS = {
    "kubeadm": None,
    "flags alone": "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --cgroup-driver=systemd"
    f" --hostname-override=guest --node-ip={ADDRESS} --make-iptables-util-chains=false"
    " --kube-reserved=cpu=100m --eviction-hard=memory.available<100Mi",
    "1.29": f"/opt/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config={CONFIG} $KUBELET_KUBEADM_ARGS",
}


def assert_ready(guest: Guest, pods: str | None = None) -> None:
    wait_for_kubelet(guest)
    wait_for(guest, f"{CURL}/api/v1/nodes/guest | grep KubeletReady")
    guest.run("sleep 15")  # A kubelet ends the pods that it rejects soon after its start.
    listed = json.loads(guest.run(PODS).stdout)["items"]
    assert [pod["status"]["phase"] for pod in listed] == ["Running"] * 2
    assert pods in (None, sleepers(guest, 2))
    assert show(guest, "kubelet", "NRestarts") == "0"


def test_the_node_starts_with_two_small_pods(guest: Guest) -> None:
    guest.run("mkdir -p /var/log/journal && journalctl --flush")
    start_stock_node(guest)
    start_pods(guest, range(2))
    assert_ready(guest, sleepers(guest, 2))


@pytest.mark.parametrize("name", TOO_LARGE)
def test_on_a_nearly_full_node_it_refuses_as_the_plan_for_the_cluster_says(guest: Guest, name: str) -> None:
    start_pod(guest, name, **TOO_LARGE[name])
    pods, files = sleepers(guest, 3), guest.run(FILES).stdout
    refused = guest.run(INSTALL, check=False, timeout=400)
    print(refused.stderr)
    assert (refused.returncode, guest.run(FILES).stdout, sleepers(guest, 3)) == (1, files, pods)
    assert "over an allocatable" in refused.stderr
    assert "kubectl drain guest" in refused.stderr

    guest.run(
        "/mnt/kubectl --kubeconfig=/etc/kubernetes/kubelet.conf get nodes,pods -A -o json > /tmp/all",
        timeout=400,
    )
    planned = guest.run("kubeslice plan --cluster /tmp/all --protection full", check=False)
    assert (planned.returncode, "error: guest: the pods request" in planned.stdout) == (3, True)

    guest.run(f"{PODS}/{name} -X DELETE")
    root = "/sys/fs/cgroup/memory" if is_v1(guest) else "/sys/fs/cgroup"
    wait_for(guest, f"test $(ls -d {root}/kubepods.slice/*/*-pod*.slice | wc -l) = 2")


def test_a_setting_that_stops_the_kubelet_unforeseen_is_taken_back(guest: Guest) -> None:
    pods, first = sleepers(guest, 2), allocatable(guest)
    # Only the CPU manager finds out that this option needs a feature gate, long after validation.
    guest.run("mv /var/lib/kubelet/cpu_manager_state /root")
    static = "--cpu-manager-policy=static --cpu-manager-policy-options=align-by-socket=true"
    static += " --kube-reserved=cpu=100m"
    failed = guest.run(f"{INSTALL} {static}", check=False, timeout=900)
    print(failed.stderr)
    assert (failed.returncode, "everything was put back" in failed.stderr) == (1, True)
    assert "align-by-socket" in failed.stderr
    assert_ready(guest, pods)
    assert (allocatable(guest), guest.run(FILES).stdout) == (first, "")
    guest.run("journalctl --rotate --vacuum-time=1s")  # The last test wants a healthy node's log.


@pytest.mark.parametrize("unit", UNITS)
def test_it_protects_the_node_through_restarts_and_a_reboot_and_goes_back(guest: Guest, unit: str) -> None:
    if UNITS[unit]:
        guest.run("cp /mnt/1.29/kubelet /opt/")
        guest.write(f"{DROP_INS}/20-shape.conf", f"[Service]\nExecStart=\nExecStart={UNITS[unit]}\n")
        # A kubelet cannot read the state that a newer one saved, so this change of kubelets needs a reboot.
        guest.run("systemctl stop kubelet && rm -f /var/lib/kubelet/*_state")
        reboot_node(guest)
    pods, first = sleepers(guest, 2), allocatable(guest)

    said = guest.run(f"{INSTALL} 2>&1", timeout=900).stdout
    print(said)
    assert ("Protected: PIDs" if is_v1(guest) else "Protected: memory, PIDs") in said
    protected = allocatable(guest, unlike=first)
    assert protected.items() <= run_json(guest, "plan")["allocatable"].items()
    assert cgroup_of(guest, "kubelet") == "/podruntime.slice/kubelet.service"
    for _ in range(2):
        guest.run("systemctl restart kubelet", timeout=400)
        assert_ready(guest, pods)
    print(guest.run("kubeslice check", timeout=400).stdout)
    if not is_v1(guest):
        # containerd's shims hold it in system.slice, where it has a floor too.
        assert 0 not in floors(guest, "/system.slice", "/system.slice/containerd.service")

    reboot_node(guest)
    pods = sleepers(guest, 2)
    assert_ready(guest, pods)
    assert_alike(allocatable(guest), protected)
    assert (check(guest)[0], cgroup_of(guest, "containerd")) == (0, "/podruntime.slice/containerd.service")

    protected = allocatable(guest)
    print(guest.run("kubeslice uninstall --restart 2>&1", timeout=900).stdout)
    assert_alike(allocatable(guest, unlike=protected), first)
    assert_ready(guest, pods)
    assert (guest.run(FILES).stdout, cgroup_of(guest, "kubelet")) == ("", "/system.slice/kubelet.service")
    assert_floors_are_gone(guest)


@pytest.mark.guests("257")
def test_an_hour_with_all_those_restarts_and_reboots_has_no_incident(guest: Guest) -> None:
    while not guest.run("journalctl --quiet --until=-1h --lines=1 --unit=kubelet").stdout:
        guest.run("systemctl restart kubelet && sleep 180", timeout=400)
    print(guest.run("journalctl --list-boots; journalctl --unit kubelet | wc -l").stdout)
    assert guest.run("kubeslice incidents", timeout=400).stdout.startswith("No incident.")
