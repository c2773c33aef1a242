"""`check` and `install` on a real kernel and PID 1, with no kubelet."""

from .booting import check
from .guest import Guest


def test_findings_that_need_a_kernel(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_check.py", "--durations=5")


def test_check_needs_no_root_and_install_does(guest: Guest) -> None:
    guest.write(
        "/etc/kubeslice/config.yaml", "kubeReserved: {memory: 1Gi, pid: '500'}\nfailCgroupV1: false\n"
    )
    guest.run("kubeslice apply && systemctl set-property --runtime kubepods.slice TasksMax=77")

    status, findings = check(guest, user="alice")
    assert status == 3
    assert [finding["code"] for finding in findings] == ["drift", "boot-not-installed"]
    assert "systemd has 77, the kernel has 77" in findings[0]["message"]

    refused = guest.run("kubeslice install", user="alice", check=False)
    assert refused.returncode == 1
    assert "run it as root" in refused.stderr
