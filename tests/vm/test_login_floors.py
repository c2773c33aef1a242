"""The floors of the units that a login needs, in the kernel's files. The tests run in order."""

import json

import pytest

from .booting import floors
from .guest import Guest

pytestmark = [pytest.mark.guests("257", "247"), pytest.mark.ci]
INPUT = "--protection full --kube-reserved memory=700Mi"
JOURNAL, BUS = "/system.slice/systemd-journald.service", "/system.slice/dbus.service"
PATHS = ("/init.scope", "/user.slice", "/system.slice", JOURNAL, BUS)


def is_warned_of(guest: Guest) -> bool:
    said = guest.run(f"kubeslice check {INPUT} --kubelet-version 1.34 --output json", check=False).stdout
    return "login-unprotected" in [finding["code"] for finding in json.loads(said)["findings"]]


def test_apply_sets_them_and_a_new_session_gets_one(guest: Guest) -> None:
    guest.run("kubeslice install --executable /usr/local/bin/kubeslice", timeout=400)
    guest.run(f"kubeslice apply {INPUT} --dry-run")
    assert floors(guest, *PATHS) == [0] * 5
    guest.run(f"kubeslice apply {INPUT}")
    assert floors(guest, *PATHS) == [16, 24, 40, 12, 8]
    session = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.min"
    assert int(guest.run(session, user="alice").stdout) >> 20 == 24
    assert json.loads(guest.run(f"kubeslice apply {INPUT} --output json").stdout)["changes"] == []


@pytest.mark.parametrize(
    "damage",
    [
        "systemctl set-property --runtime systemd-journald MemoryMin=0",
        f"echo 0 > /sys/fs/cgroup{JOURNAL}/memory.min",
    ],
)
def test_check_finds_a_lost_floor_and_apply_mends_it(guest: Guest, damage: str) -> None:
    assert not is_warned_of(guest)
    guest.run(damage)
    assert is_warned_of(guest)
    guest.run(f"kubeslice apply {INPUT}")
    assert floors(guest, JOURNAL) == [12]


def test_they_go_with_the_protection_and_with_a_reservation_that_has_no_room(guest: Guest) -> None:
    for command in ("apply --kube-reserved memory=700Mi", "apply --protect --kube-reserved memory=300Mi"):
        guest.run(f"kubeslice apply {INPUT} && kubeslice {command}")
        assert floors(guest, *PATHS) == [0] * 5


def test_an_administrators_floors_stay(guest: Guest) -> None:
    guest.run("kubeslice remove")
    guest.run("systemctl set-property dbus MemoryMin=32M; systemctl set-property system.slice MemoryMin=90M")
    guest.run(f"kubeslice apply {INPUT}")
    assert (floors(guest, *PATHS), is_warned_of(guest)) == ([16, 24, 90, 12, 32], False)
    guest.run("kubeslice remove")
    assert floors(guest, *PATHS) == [0, 0, 90, 0, 32]
