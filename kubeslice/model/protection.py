"""The levels of protection for the daemons, and the values that full protection gives them."""

from __future__ import annotations

from typing import Literal, Union

from kubeslice.errors import located
from kubeslice.model.limits import CPU_SHARE, CgroupVersion, cpu_share
from kubeslice.model.syntax import parse_choice

Protection = Union[bool, Literal["full"]]
"""False, True for memory floors alone, or "full"."""
LEVELS = ("memory", "full")

IO_WEIGHT = 1000
OOMD_SETTING = "ManagedOOMPreference=omit"
"""systemd-oomd does not pass this on from a slice, so each daemon's drop-in has it."""
OOMD_SETTING_SINCE = 248

# systemd's default, and ten times that. The larger is enough for about 25 busy threads on any machine.
_CPU_SHARE_RANGE = {1: (1024, 26_000), 2: (100, 1000)}


def parse_protection(value: object) -> Protection:
    if not isinstance(value, str):
        return bool(value)
    with located("protect"):
        return "full" if parse_choice(value, LEVELS) == "full" else True


def has_effect(level: Protection, version: CgroupVersion) -> bool:
    """cgroup v1 has no memory floors, so only full protection does anything there."""
    return level == "full" or (level and version == 2)


def protection_options(level: Protection) -> list[str]:
    """The level as it is typed on a command line."""
    return ["--protection=full"] if level == "full" else ["--protect"] * level


def daemons_cpu_share(pods_share: int, reserved_millis: int, version: CgroupVersion) -> int:
    """Twice the pods' weight, within fixed bounds. A larger reservation keeps the weight that it implies.

    The kernel spreads a cgroup's weight over the CPUs on which it runs. Busy pods spread theirs over all of
    them, so a daemon's few threads need no more weight on a large machine than on a small one. At twice the
    pods' weight, a runaway daemon still leaves them a third of the machine.
    """
    least, most = _CPU_SHARE_RANGE[version]
    by_reservation = cpu_share(reserved_millis, version)[CPU_SHARE[version]] or 0
    return max(min(2 * pods_share, most), least, by_reservation)
