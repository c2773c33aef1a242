"""A node's life with the kops config, in order: each test starts where the one before it ended."""

import json

import pytest

from .booting import (
    CONFIG,
    KOPS,
    POD,
    POD_SLICE,
    assert_kubelet_exits_as_check_says,
    cgroup_of,
    check,
    memory_cap,
    show,
    wait_for,
    wait_for_kubelet,
)
from .guest import Guest

pytestmark = pytest.mark.guests("257", "252-hybrid")


def sleeper(guest: Guest) -> str:
    """The pod's process and its cgroups."""
    return wait_for(guest, "pid=$(pgrep -f 'sleep 9876[5]') && echo $pid && cat /proc/$pid/cgroup")


def test_without_kubeslice_the_kubelet_exits_as_check_says(guest: Guest) -> None:
    guest.write(CONFIG, KOPS)
    assert_kubelet_exits_as_check_says(guest, "/podruntime.slice")


def test_after_install_and_a_reboot_the_kubelet_runs_a_pod(guest: Guest) -> None:
    guest.run("systemctl stop kubelet")
    containerd = show(guest, "containerd", "MainPID")
    installed = json.loads(guest.run(f"kubeslice install --config {CONFIG} --output json").stdout)
    assert installed["restarts_due"] == ["containerd.service"]
    assert show(guest, "containerd", "MainPID") == containerd

    guest.write("/etc/kubernetes/manifests/sleeper.yaml", POD)
    guest.reboot()

    assert f"/{POD_SLICE}/" in sleeper(guest)
    assert show(guest, "kubelet", "NRestarts") == "0"
    assert show(guest, "kubeslice", "Result") == "success"
    assert "ordering cycle" not in guest.run("journalctl -b _PID=1").stdout
    for daemon in ("kubelet", "containerd"):
        assert cgroup_of(guest, daemon) == f"/podruntime.slice/{daemon}.service"
    status, findings = check(guest, user="alice")
    assert status == 0, findings
    expected = {"daemons-demoted", "little-left", "cgroup-v1", "no-pid-reservation"}
    assert [finding["message"] for finding in findings if finding["code"] not in expected] == []


def test_apply_beside_the_kubelet_changes_nothing(guest: Guest) -> None:
    before = sleeper(guest)
    for arguments in ("", f"--config {CONFIG}"):
        report = json.loads(guest.run(f"kubeslice apply {arguments} --output json").stdout)
        assert report["changes"] == []
    assert sleeper(guest) == before


def test_restarting_the_daemons_applies_an_edit_and_disturbs_no_pod(guest: Guest) -> None:
    before, weight = sleeper(guest), show(guest, "kubepods-burstable.slice", "CPUWeight,CPUShares")
    guest.write(CONFIG, KOPS.replace("1.3Gi", "1Gi"))
    guest.run("systemctl restart containerd kubelet")

    last_run = guest.run("journalctl -b -u kubeslice --output cat").stdout
    assert "1.3Gi -> 1Gi" in last_run
    assert memory_cap(guest, "/podruntime.slice") == 2**30
    assert show(guest, "kubepods-burstable.slice", "CPUWeight,CPUShares") == weight
    wait_for_kubelet(guest)
    assert check(guest)[0] == 0
    assert sleeper(guest) == before


def test_moving_the_daemons_to_another_slice_disturbs_no_pod(guest: Guest) -> None:
    before = sleeper(guest)
    guest.write(CONFIG, KOPS.replace("podruntime", "moved"))
    installed = json.loads(guest.run("kubeslice install --output json").stdout)
    assert installed["restarts_due"] == ["kubelet.service"]
    held = [
        finding["subject"] for finding in installed["findings"] if finding["code"] == "restart-not-enough"
    ]
    assert held == ["containerd.service"]
    guest.run("systemctl restart containerd kubelet")

    wait_for_kubelet(guest)
    assert cgroup_of(guest, "kubelet") == "/moved.slice/kubelet.service"
    outside = [finding for finding in check(guest)[1] if finding["code"] == "daemon-outside-slice"]
    assert [(finding["subject"], finding["fix"][:6]) for finding in outside] == [
        ("containerd.service", "reboot")
    ]
    assert sleeper(guest) == before
