"""The values that protection gives the daemons, and the amounts that it reserves if nobody chose any."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from kubeslice.errors import BadValueError, located
from kubeslice.model.limits import CPU_SHARE, CgroupVersion, cpu_share
from kubeslice.model.quantity import ceil_div
from kubeslice.model.syntax import parse_choice

if TYPE_CHECKING:
    from kubeslice.model.capacity import Capacity

Protection = Literal[False, "full"]
MEBIBYTE = 2**20
FORMULA, MEASURED = "kubeslice's formula", "this node's use"
"""The origins of an amount that was filled in."""
DAEMONS_ONLY = "daemons"
"""In place of a measured amount, this asks for the formula without the system's share."""
PROTECTING_OPTIONS = ("--protection=full", "--configure-kubelet", "--restart")
PROTECT = f"run `kubeslice install {' '.join(PROTECTING_OPTIONS)}`"

IO_WEIGHT = 1000
OOMD_SETTING = "ManagedOOMPreference=omit"
"""systemd-oomd does not pass this on from a slice, so each daemon's drop-in has it."""
OOMD_SETTING_SINCE = 248

# systemd's default, and ten times that. The larger is enough for about 25 busy threads on any machine.
_CPU_SHARE_RANGE = {1: (1024, 26_000), 2: (100, 1000)}

# What the kubelet and the runtime need with no pod, and what each pod's shim and bookkeeping add.
_BASE_MEBIBYTES, _MEBIBYTES_PER_POD = 256, 11
# What the kernel and the usual services take. The kernel's tables grow with the machine's memory.
_SYSTEM_MEBIBYTES, _SYSTEM_MEBIBYTES_PER_GIBIBYTE = 160, 8
_BASE_PIDS, _PIDS_PER_POD = 1000, 20
_SMALL_POD_BYTES = 128 * MEBIBYTE


def parse_protection(value: object) -> Protection:
    """True is short for "full"."""
    with located("protect"):
        if value == "memory":
            cause = "the level 'memory' is gone, since any privileged pod could end its floors"
            raise BadValueError(cause, "give full, which protects memory too")
        if isinstance(value, str):
            parse_choice(value, ("full",))
    return "full" if value else False


def floors_are_inherited(mount_options: Collection[str] | None) -> bool:
    """Whether a slice's floor covers the services in it. With unknown options, assume systemd 247's."""
    return mount_options is None or "memory_recursiveprot" in mount_options


def pods_that_fit(capacity: Capacity, pod_limit: int) -> int:
    """A small node runs out of memory long before it reaches its pod limit."""
    return min(pod_limit, capacity.memory_bytes // _SMALL_POD_BYTES)


def memory_for_daemons(capacity: Capacity, pod_limit: int) -> int:
    mebibytes = _BASE_MEBIBYTES + _MEBIBYTES_PER_POD * pods_that_fit(capacity, pod_limit)
    return min(mebibytes, capacity.memory_bytes // 4 // MEBIBYTE) * MEBIBYTE


def memory_for_system(capacity: Capacity) -> int:
    # A machine's memory differs by a few pages from boot to boot, so it is counted in whole gibibytes.
    gibibytes = ceil_div(capacity.memory_bytes, 2**30)
    return (_SYSTEM_MEBIBYTES + _SYSTEM_MEBIBYTES_PER_GIBIBYTE * gibibytes) * MEBIBYTE


def memory_to_reserve(capacity: Capacity, pod_limit: int) -> int:
    """The formula for all that runs outside the pods. The pods keep at least two thirds of the memory."""
    needed = memory_for_daemons(capacity, pod_limit) + memory_for_system(capacity)
    return min(needed, capacity.memory_bytes // 3 // MEBIBYTE * MEBIBYTE)


def most_to_fill_in(capacity: Capacity) -> int:
    """No measured amount takes more than half of the node."""
    return capacity.memory_bytes // 2 // MEBIBYTE * MEBIBYTE


def pids_to_reserve(capacity: Capacity, pod_limit: int) -> int:
    return min(_BASE_PIDS + _PIDS_PER_POD * pod_limit, capacity.pids // 4)


def pod_pids_limit(pids_of_all_pods: int) -> int:
    """Nine tenths of the pods' PIDs: no normal pod needs more, and others can start beside a fork bomb."""
    # The kernel's limit differs by a few from boot to boot. Rounding keeps most boots from changing this.
    return pids_of_all_pods // 100 * 90


def daemons_cpu_share(pods_share: int, reserved_millis: int, version: CgroupVersion) -> int:
    """Twice the pods' weight, within fixed bounds. A larger reservation keeps the weight that it implies.

    The kernel spreads a cgroup's weight over the CPUs on which it runs. Busy pods spread theirs over all of
    them, so a daemon's few threads need no more weight on a large machine than on a small one. At twice the
    pods' weight, a runaway daemon still leaves them a third of the machine.
    """
    least, most = _CPU_SHARE_RANGE[version]
    by_reservation = cpu_share(reserved_millis, version)[CPU_SHARE[version]] or 0
    return max(min(2 * pods_share, most), least, by_reservation)
