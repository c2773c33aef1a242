"""Provisioning runs `apply` once, and the node reboots without kubeslice."""

import pytest

from .booting import CONFIG, KOPS, cgroup_of, memory_cap, show, wait_for_kubelet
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
