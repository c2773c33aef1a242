"""A node that the last release installed is upgraded by the changelog's steps, with a pod running."""

import subprocess

import pytest

from ..package.building import CHECKOUT
from ..releases.test_promises import RELEASES
from .booting import POD, check, memory_cap, wait_for, wait_for_kubelet
from .cluster import FILES
from .guest import Guest
from .shipping import listed_restarts, start_kubelet, use_kubeadms_variable

pytestmark = pytest.mark.guests("257")
SLEEPER = "pgrep -f 'sleep 9876[5]'"


def assert_still_runs(guest: Guest, pod: str) -> None:
    log = "journalctl --lines 200 --unit kubelet --unit containerd --unit kubeslice"
    assert guest.run(SLEEPER, check=False).stdout == pod, guest.run(log).stdout


def test_it_keeps_its_settings_and_its_pod_and_is_then_uninstalled_whole(guest: Guest, tmp_path) -> None:
    archive = tmp_path / "release.tar"
    subprocess.run(
        ["git", "archive", "-o", archive, RELEASES["0.2.0"], "kubeslice", "units"], cwd=CHECKOUT, check=True
    )
    guest.copy_in(archive, "/root/release.tar")
    guest.run("mv kubeslice units /root/ && tar -xf /root/release.tar")
    assert "0.2.0" in guest.run("kubeslice --version").stdout
    use_kubeadms_variable(guest)
    guest.write("/etc/kubernetes/manifests/sleeper.yaml", POD)
    start_kubelet(guest)
    pod, stock = wait_for(guest, SLEEPER), memory_cap(guest, "/kubepods.slice")
    old = "kubeslice install --preset gke --kube-reserved pid=1000 --protect --configure-kubelet --timer"
    restarts = listed_restarts(guest.run(old, timeout=400).stdout)
    assert_still_runs(guest, pod)
    # That release also lists containerd, whose restart ends a container whose shim takes 5 s to answer.
    guest.run(restarts.replace(" containerd.service", ""), timeout=400)
    wait_for_kubelet(guest)
    assert_still_runs(guest, pod)
    sized = memory_cap(guest, "/kubepods.slice")
    assert sized < stock

    guest.run("rm -r kubeslice units && mv /root/kubeslice /root/units .")
    print(guest.run("kubeslice install --restart 2>&1", timeout=900).stdout)
    assert_still_runs(guest, pod)
    assert memory_cap(guest, "/kubepods.slice") == sized
    assert [finding["message"] for finding in check(guest)[1] if finding["severity"] == "error"] == []
    for daemon in ("podruntime.slice/kubelet.service", "system.slice/containerd.service"):
        assert guest.run(f"cat /sys/fs/cgroup/{daemon}/memory.min").stdout == "max\n"
    assert guest.run("cat /sys/fs/cgroup/podruntime.slice/memory.swap.max").stdout == "0\n"

    guest.run("kubeslice uninstall --restart", timeout=900)
    assert_still_runs(guest, pod)
    assert memory_cap(guest, "/kubepods.slice") == stock
    assert set(guest.run(FILES).stdout.split()) <= {"/var/lib/kubeslice/history.jsonl"}
