"""A system service that leaks, on a protected node with a slow disk. The tests run in order."""

import re
import subprocess

import pytest

from .booting import floors, wait_for
from .client import CHECKOUT
from .cluster import reboot_node, sleepers, start_pods
from .full_node import INSTALL, start_node_for_loads
from .guest import Guest
from .inside.pod_api import LOAD, SIGNALS
from .ssh import start_sshd

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools, pytest.mark.mebibytes(2048)]


def start_leak(guest: Guest, mebibytes: int) -> None:
    guest.run(f"mkdir -p {SIGNALS} && rm -f {SIGNALS}/loaded && head -c 8 /dev/zero > {SIGNALS}/work")
    guest.run(f"systemd-run --collect --unit=leak {LOAD} leak {mebibytes}")


def test_an_operator_gets_in_and_ends_it(guest: Guest) -> None:
    start_node_for_loads(guest)
    log_in = start_sshd(guest)
    guest.run(INSTALL, timeout=900)
    reboot_node(guest)
    assert floors(guest, "/system.slice/ssh.service", "/system.slice/systemd-logind.service") == [16, 4]

    guest.throttle_disk(12_000_000, 300)
    start_leak(guest, int(guest.run("awk '/MemAvailable/ {print int($2 / 1024) - 80}' /proc/meminfo").stdout))
    guest.run(f"until test -e {SIGNALS}/loaded; do sleep 1; done; sleep 10")
    # The kernel may have ended the leak by then. The benchmark measures how long such a login takes.
    command = [*log_in, "systemctl kill leak; echo done"]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200)
    assert (said.returncode, said.stdout.split()[-1:]) == (0, ["done"])


def test_the_manuals_setting_ends_it_and_nothing_else(guest: Guest) -> None:
    guest.throttle_disk(0, 0)
    wait_for(guest, "test ! -e /sys/fs/cgroup/system.slice/leak.service")
    start_pods(guest, range(2))
    pods = sleepers(guest, 2)
    (setting,) = re.findall(
        r"(?m)^# (systemctl set-property .*)", (CHECKOUT / "docs/protection.md").read_text()
    )
    guest.run(f"{setting} && dmesg --clear")

    guest.throttle_disk(12_000_000, 300)
    start_leak(guest, 100)
    killed = wait_for(guest, "dmesg | grep 'Memory cgroup out of memory: Killed process'")
    assert set(re.findall(r"Killed process \d+ \((\w+)\)", killed)) == {"load"}
    assert sleepers(guest, 2) == pods
    guest.run("systemctl is-active --quiet ssh && systemctl is-active --quiet kubelet")
