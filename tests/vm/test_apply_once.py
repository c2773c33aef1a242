"""Provisioning runs `apply` once, and the node reboots. Later it is protected. The tests run in order."""

import pytest

from .booting import CONFIG, KOPS, cgroup_of, check, memory_cap, show, wait_for_kubelet
from .guest import Guest

pytestmark = pytest.mark.guests("257", "252-hybrid")


def test_a_kubelet_that_enforces_both_reservations_starts_after_a_reboot(guest: Guest) -> None:
    guest.write(CONFIG, KOPS)
    assert "was written for each boot" in guest.run("systemctl enable kubelet && kubeslice apply").stderr
    guest.run("mv /opt/kubeslice/bin/kubeslice /root/")
    guest.reboot()
    wait_for_kubelet(guest)
    assert show(guest, "kubelet", "NRestarts") == "0"
    assert cgroup_of(guest, "kubelet") == "/system.slice/kubelet.service"
    assert memory_cap(guest, "/podruntime.slice") < 2**31
    guest.run("mv /root/kubeslice /opt/kubeslice/bin/")


def test_the_kubelet_is_configured_and_restarted(guest: Guest) -> None:
    before = memory_cap(guest, "/kubepods.slice")
    command = "kubeslice install --protection full --kube-reserved memory=600Mi --configure-kubelet --restart"
    assert "kubelet.service." in guest.run(command, timeout=900).stdout
    assert memory_cap(guest, "/kubepods.slice") - before == pytest.approx((1331.2 - 600) * 2**20, abs=2**13)
    assert (cgroup_of(guest, "kubelet"), check(guest)[0]) == ("/podruntime.slice/kubelet.service", 0)
