"""Each kind of guest is the machine that its name promises."""

import subprocess
import sys

EXPECTED = {
    "257": ("257", "cgroup2fs", (3, 13)),
    "252-hybrid": ("252", "tmpfs", (3, 11)),
    "247": ("247", "cgroup2fs", (3, 9)),
}


def test_systemd_cgroups_and_python(guest_kind: str) -> None:
    systemd = subprocess.check_output(["systemctl", "--version"], text=True).split()[1]
    cgroups = subprocess.check_output(["stat", "-f", "-c", "%T", "/sys/fs/cgroup"], text=True).strip()
    assert (systemd, cgroups, sys.version_info[:2]) == EXPECTED[guest_kind]
