"""A reserved slice whose dash nests, and which systemd alone leaves short of controllers. In order."""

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

NESTED = KOPS.replace("/podruntime.slice", "/kube-reserved").replace("1.3Gi", "1Gi")
PATH = "/kube.slice/kube-reserved.slice"


def test_without_kubeslice_the_kubelet_exits_as_check_says(guest: Guest) -> None:
    guest.write(CONFIG, NESTED)
    guest.run("touch /opt/busybox/imported")  # a pod gets its slice without an image, and sooner
    assert_kubelet_exits_as_check_says(guest, PATH)


def test_a_config_that_appears_while_the_kubelet_crash_loops_is_applied(guest: Guest) -> None:
    guest.run(
        f"systemctl stop kubelet && kubeslice install --config {CONFIG} && mv {CONFIG} /root/later.yaml"
    )
    guest.run("systemctl start kubelet")
    wait_for(guest, "journalctl -u kubelet | grep 'failed to load.* config file'")
    assert "Failed" not in guest.run("journalctl -u kubeslice").stdout

    guest.run(f"mv /root/later.yaml {CONFIG}")
    wait_for_kubelet(guest)
    assert cgroup_of(guest, "kubelet") == f"{PATH}/kubelet.service"
    assert memory_cap(guest, PATH) == 2**30


def test_after_a_reboot_the_kubelet_gives_a_pod_its_slice(guest: Guest) -> None:
    guest.run("systemctl stop kubelet")
    guest.write("/etc/kubernetes/manifests/sleeper.yaml", POD)
    guest.reboot()

    wait_for(guest, f"systemctl is-active {POD_SLICE}")
    assert show(guest, "kubelet", "NRestarts") == "0"
    for daemon in ("kubelet", "containerd"):
        assert cgroup_of(guest, daemon) == f"{PATH}/{daemon}.service"
    status, findings = check(guest)
    assert status == 0, findings
