"""The README's command beside a real kubelet and a pod, in as little time as it can take."""

import pytest

from .booting import POD, cgroup_of, cpu_share, floors, is_v1, memory_cap, wait_for
from .guest import Guest
from .shipping import start_kubelet

pytestmark = pytest.mark.guests("257", "252-hybrid")
SLEEPER = "pgrep -f 'sleep 9876[5]'"


def test_the_kubelet_is_configured_and_protected_and_no_pod_is_disturbed(guest: Guest) -> None:
    guest.write("/etc/kubernetes/manifests/sleeper.yaml", POD)
    start_kubelet(guest)
    pod, stock = wait_for(guest, SLEEPER), memory_cap(guest, "/kubepods.slice")

    said = guest.run("kubeslice install --protection full --configure-kubelet --restart", timeout=900).stdout
    assert "restarted kubelet.service." in said
    assert ("Protected: PIDs" if is_v1(guest) else "Protected: memory, PIDs") in said
    assert stock - memory_cap(guest, "/kubepods.slice") == 693 * 2**20
    assert cgroup_of(guest, "kubelet") == "/podruntime.slice/kubelet.service"
    assert cpu_share(guest, "/podruntime.slice") == 2 * cpu_share(guest, "/kubepods.slice")
    if not is_v1(guest):  # cgroup v1 has no floors.
        assert floors(guest, "/system.slice", "/system.slice/containerd.service") == [175, 135]
        assert floors(guest, "/podruntime.slice", "/podruntime.slice/kubelet.service") == [119, 119]
    assert guest.run(SLEEPER).stdout == pod
