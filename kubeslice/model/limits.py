"""The one table of limits: systemd's name for each, and where the kernel shows it.

Limits are passed as a mapping from those names. A number is a limit, None is "unlimited", and a name that is
left out means "leave it alone".
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple, Optional, Union

from kubeslice.model.quantity import ceil_div, show_bytes, show_millis

CgroupVersion = Literal[1, 2]
Limits = Mapping[str, Optional[int]]
Value = Union[int, bool, str, None]

INFINITY = 2**64 - 1
ACCOUNTING = ("CPUAccounting", "MemoryAccounting", "TasksAccounting")
MEMORY_NODES = "AllowedMemoryNodes"
QUOTA = "CPUQuotaPerSecUSec"
PERIOD = "CPUQuotaPeriodUSec"
DEFAULT_PERIOD_USEC = 100_000
FLOOR_OF_MEMBERS = "DefaultMemoryMin"
FLOORS_OF_MEMBERS = (FLOOR_OF_MEMBERS, "DefaultMemoryLow")
"""The floors of each unit in a slice. The kernel shows them in the units' cgroups, not in the slice's."""


class Limit(NamedTuple):
    controller: str
    v2_file: str | None
    v1_file: str | None
    unset: int = INFINITY
    """The value that stands for "unlimited" on the bus."""
    default: int | None = None
    """The number that the kernel shows while the limit is unset, if it shows a number."""
    unit_file_name: str | None = None
    """The limit's name for systemctl, if that differs from its name on the bus."""
    probe_file: str | None = None
    """A file of cgroupfs that is missing if the kernel was built or booted without this limit."""
    is_weight: bool = False

    @property
    def infinite(self) -> int | None:
        """The value for "infinity". An infinite cap is no cap, but an infinite floor is a setting."""
        return None if self.unset == INFINITY else INFINITY


LIMITS: Mapping[str, Limit] = {
    "CPUWeight": Limit("cpu", "cpu.weight", None, default=100, is_weight=True),
    "CPUShares": Limit("cpu", None, "cpu.shares", default=1024, is_weight=True),
    QUOTA: Limit("cpu", "cpu.max", "cpu.cfs_quota_us", unit_file_name="CPUQuota"),
    PERIOD: Limit(
        "cpu", "cpu.max", "cpu.cfs_period_us", default=DEFAULT_PERIOD_USEC, unit_file_name="CPUQuotaPeriodSec"
    ),
    "MemoryMin": Limit("memory", "memory.min", None, unset=0, default=0),
    FLOOR_OF_MEMBERS: Limit("memory", None, None, unset=0, default=0),
    "MemoryLow": Limit("memory", "memory.low", None, unset=0, default=0),
    "DefaultMemoryLow": Limit("memory", None, None, unset=0, default=0),
    "MemoryHigh": Limit("memory", "memory.high", None),
    "MemoryMax": Limit("memory", "memory.max", None),
    "MemorySwapMax": Limit("memory", "memory.swap.max", None, probe_file="/init.scope/memory.swap.max"),
    "MemoryLimit": Limit("memory", None, "memory.limit_in_bytes"),
    "TasksMax": Limit("pids", "pids.max", "pids.max"),
    # io.weight comes with io.cost, whose files are in the root even while no slice has the io controller.
    "IOWeight": Limit("io", "io.weight", None, default=100, probe_file="/io.cost.qos", is_weight=True),
}
MEMORY_CAP: Mapping[CgroupVersion, str] = {1: "MemoryLimit", 2: "MemoryMax"}
CPU_SHARE: Mapping[CgroupVersion, str] = {1: "CPUShares", 2: "CPUWeight"}


def cpu_shares(millis: int) -> int:
    return min(max(millis * 1024 // 1000, 2), 262144)


def cpu_weight(shares: int) -> int:
    """The kubelet's linear scale. Container runtimes use a curve instead, but never on a slice."""
    return 1 + (shares - 2) * 9999 // 262142


def cpu_share(millis: int, version: CgroupVersion) -> dict[str, int | None]:
    shares = cpu_shares(millis)
    return {CPU_SHARE[version]: cpu_weight(shares) if version == 2 else shares}


def millis_behind(share: int, version: CgroupVersion) -> tuple[int, int]:
    """The least and the most CPU that `cpu_share` turns into this weight or these shares."""
    least, most = share, share
    if version == 2:
        least, most = 2 + ceil_div((share - 1) * 262142, 9999), 1 + ceil_div(share * 262142, 9999)
    return ceil_div(least * 1000, 1024) if least > 2 else 0, ceil_div((most + 1) * 1000, 1024) - 1


def cpu_quota_usec(millis: int, period_usec: int) -> int:
    return max(1000, millis * period_usec // 1000)


def quota_per_second(quota_usec: int, period_usec: int) -> int:
    """Rounded up to a whole percent of a CPU: before 256, systemd loses anything finer at a reload."""
    return ceil_div(quota_usec * 10**6 // period_usec, 10_000) * 10_000


def in_force(name: str, wanted: int | None, actual: int | None, page_size: int) -> bool:
    """Whether the kernel's `actual` value is the wanted one, allowing for the kernel's rounding."""
    limit = LIMITS[name]
    if limit.controller == "memory" and wanted is not None:
        # The kernel rounds down to a page, and shows the last page below 2^63 as no cap.
        wanted = wanted - wanted % page_size if wanted < 2**63 - page_size else limit.infinite
    wanted, actual = (limit.default if value is None else value for value in (wanted, actual))
    if name in (QUOTA, PERIOD) and wanted and actual:
        # The file holds whole microseconds, of a period that may be as short as 1 ms.
        return abs(actual - wanted) <= (1000 if name == QUOTA else wanted // 1000)
    return actual == wanted


def show_value(name: str, value: Value) -> str:
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, str):
        return value or "unset"
    if value == INFINITY:
        return "infinity"
    if name.startswith("hugetlb.") or (name in LIMITS and LIMITS[name].controller == "memory"):
        return show_bytes(value)
    if name == QUOTA:
        return f"{show_millis(round(value / 1000))} CPU"
    return f"{value / 1000:g}ms" if name == PERIOD else str(value)
