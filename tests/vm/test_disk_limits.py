"""`--disk-limits` in the kernel's io.cost files. The tests run in order."""

import re

import pytest

from .booting import CONFIG, check, wait_for_kubelet
from .guest import Guest

pytestmark = pytest.mark.guests("257")
INSTALL = "kubeslice install --protect --configure-kubelet --restart --disk-limits bandwidth=125M,iops=3000"
QOS = "/sys/fs/cgroup/io.cost.qos"


def assert_in_force(guest: Guest) -> None:
    model, qos = (guest.run(f"cat /sys/fs/cgroup/io.cost.{file}").stdout.split() for file in ("model", "qos"))
    assert {"rbps=125000000", "wbps=125000000", "rrandiops=3000", "wseqiops=3000"} <= set(model)
    assert {"enable=1", "min=90.00", "max=200.00", "wlat=50000"} <= set(qos)
    assert guest.run("cat /sys/fs/cgroup/podruntime.slice/io.weight").stdout == "default 1000\n"


def test_they_are_in_force_after_install_and_after_a_reboot(guest: Guest) -> None:
    guest.write(CONFIG, "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n")
    guest.run("systemctl enable --now kubelet")
    wait_for_kubelet(guest)
    assert "Protected: memory, PIDs, CPU, disk, swap." in guest.run(INSTALL, timeout=900).stdout
    assert_in_force(guest)
    guest.reboot()
    wait_for_kubelet(guest)
    assert_in_force(guest)


def test_check_finds_their_drift_and_apply_mends_it(guest: Guest) -> None:
    guest.run(f"echo $(cat /sys/block/vda/dev) enable=0 > {QOS}")
    assert [found["code"] for found in check(guest)[1] if found["severity"] == "error"] == ["kernel-drift"]
    guest.run("kubeslice apply")
    assert_in_force(guest)


def test_the_fix_that_check_gives_protects_a_disk_without_figures(guest: Guest) -> None:
    guest.run("kubeslice install --restart --disk-limits none", timeout=900)
    (fix,) = re.findall(r"For disk: run `(.*)`", guest.run("kubeslice status", timeout=400).stdout)
    assert "Protected: memory, PIDs, CPU, disk, swap." in guest.run(fix, timeout=900).stdout
    assert {"enable=1", "wlat=100000", "min=4.00", "max=10000.00"} <= set(
        guest.run(f"cat {QOS}").stdout.split()
    )


def test_none_turns_them_off_and_keeps_the_other_protection(guest: Guest) -> None:
    said = guest.run("kubeslice install --restart --disk-limits none", timeout=900).stdout
    assert "Protected: memory, PIDs, CPU, swap." in said
    assert "enable=0 ctrl=auto" in guest.run(f"cat {QOS}").stdout
    guest.run(INSTALL, timeout=900)
    assert_in_force(guest)


def test_uninstall_turns_them_off_and_an_administrators_own_are_left_alone(guest: Guest) -> None:
    guest.run("kubeslice uninstall --restart", timeout=900)
    assert "enable=0 ctrl=auto" in guest.run(f"cat {QOS}").stdout
    assert "ctrl=auto" in guest.run("cat /sys/fs/cgroup/io.cost.model").stdout

    own = guest.run(f"echo $(cat /sys/block/vda/dev) enable=1 min=50 > {QOS} && cat {QOS}").stdout
    assert (
        "left as it is"
        in guest.run("kubeslice apply --protect --disk-limits bandwidth=125M,iops=3000").stderr
    )
    guest.run("kubeslice remove", check=False)
    assert guest.run(f"cat {QOS}").stdout == own
