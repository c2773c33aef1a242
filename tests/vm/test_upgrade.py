"""A node that the last release installed is upgraded by the changelog's steps, with a pod running."""

import subprocess

import pytest

from ..package.building import CHECKOUT
from ..releases.test_promises import RELEASES
from .booting import POD, check, cpu_share, floors, is_v1, memory_cap, wait_for
from .cluster import FILES
from .full_node import INSTALL
from .guest import Guest
from .shipping import start_kubelet, use_kubeadms_variable

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.ci]
# The pod's shim holds containerd in system.slice. That slice has 40Mi more, for logins.
CGROUPS = (
    "/podruntime.slice",
    "/podruntime.slice/kubelet.service",
    "/system.slice",
    "/system.slice/containerd.service",
)
SLEEPER = "pgrep -f 'sleep 9876[5]'"


def assert_still_runs(guest: Guest, pod: str) -> None:
    log = "journalctl --lines 200 --unit kubelet --unit containerd --unit kubeslice"
    assert guest.run(SLEEPER, check=False).stdout == pod, guest.run(log).stdout


def assert_daemons_limits(guest: Guest, hard_floors: list[int]) -> None:
    """`hard_floors` are those of `CGROUPS`, in mebibytes. cgroup v1 has no floors and no swap limits."""
    assert cpu_share(guest, "/podruntime.slice") == 2 * cpu_share(guest, "/kubepods.slice")
    if not is_v1(guest):
        assert floors(guest, *CGROUPS) == hard_floors
        swap = guest.run("cd /sys/fs/cgroup && cat {podruntime,system}.slice/memory.swap.max").stdout
        assert swap.split() == ["0", "max"]


def test_it_gets_the_new_floors_with_its_pod_and_is_then_uninstalled_whole(guest: Guest, tmp_path) -> None:
    archive = tmp_path / "release.tar"
    subprocess.run(
        ["git", "archive", "-o", archive, RELEASES["0.3.0"], "kubeslice", "units"], cwd=CHECKOUT, check=True
    )
    guest.copy_in(archive, "/root/release.tar")
    guest.run("mv kubeslice units /root/ && tar -xf /root/release.tar")
    use_kubeadms_variable(guest)
    guest.write("/etc/kubernetes/manifests/sleeper.yaml", POD)
    start_kubelet(guest)
    pod, stock = wait_for(guest, SLEEPER), memory_cap(guest, "/kubepods.slice")
    guest.run(f"{INSTALL} --timer", timeout=900)
    if not is_v1(guest):
        assert floors(guest, "/podruntime.slice", "/system.slice") == [509, 381]

    guest.run("rm -r kubeslice units && mv /root/kubeslice /root/units .")
    print(guest.run("kubeslice install --restart 2>&1", timeout=900).stdout)
    assert_still_runs(guest, pod)
    assert stock - memory_cap(guest, "/kubepods.slice") == 509 * 2**20
    assert_daemons_limits(guest, [100, 100, 140, 100])
    assert [finding["message"] for finding in check(guest)[1] if finding["severity"] == "error"] == []

    print(guest.run(f"{INSTALL} 2>&1", timeout=900).stdout)
    assert_still_runs(guest, pod)
    assert stock - memory_cap(guest, "/kubepods.slice") == 693 * 2**20
    assert_daemons_limits(guest, [119, 119, 175, 135])

    guest.run("kubeslice uninstall --restart", timeout=900)
    assert_still_runs(guest, pod)
    assert memory_cap(guest, "/kubepods.slice") == stock
    assert set(guest.run(FILES).stdout.split()) <= {"/var/lib/kubeslice/history.jsonl"}
