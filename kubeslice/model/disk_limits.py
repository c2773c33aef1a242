"""What a node's disk can do. The kernel's io.cost controller needs that before I/O weights count."""

from __future__ import annotations

import re
from typing import NamedTuple

from kubeslice.errors import BadValueError, located
from kubeslice.findings import quoted
from kubeslice.model.quantity import parse_amount

NO_DISK_LIMITS = "none"
"""The value of --disk-limits that takes earlier limits away."""
AUTOMATIC = "auto"
"""The value of --disk-limits with which the kernel finds the disk's speed by itself."""
# No volume is this slow, so a smaller amount is a typo that would bring the node to a halt.
_LEAST = {"bandwidth": 5 * 10**6, "iops": 100}
_MOST = 10**12
_BITS = re.compile(r"(\d{1,9}(?:\.\d{1,6})?) ?([kKmMgG])i?(?:b|b/s|bps|(?i:bits?(?:/s|ps)?))")
_EXAMPLE = "write it like bandwidth=125M,iops=3000, or give auto or none"


class DiskLimits(NamedTuple):
    bandwidth: int
    """In bytes a second."""
    iops: int
    least_percent: int = 90
    most_percent: int = 200
    """The kernel's rate stays between these two shares of the figures.

    The kernel charges each request for its count and for its size, where a volume has a separate limit for
    each. So requests that meet both limits at once need nearly twice the rate.
    """
    latency_usec: int = 50_000
    """The kernel lowers its rate while over 5% of requests take longer than this. Otherwise it may raise it.

    So requests wait in the kernel, where weights count, and not in the disk's queue.
    """

    @property
    def files(self) -> dict[str, dict[str, str]]:
        """The fields of io.cost's files. Cloud volumes have one limit for reads and writes of any kind."""
        amounts = {"bps": self.bandwidth, "seqiops": self.iops, "randiops": self.iops}
        model = {f"{way}{name}": str(amount) for way in "rw" for name, amount in amounts.items()}
        latency = str(self.latency_usec)
        target = {"rpct": "95.00", "rlat": latency, "wpct": "95.00", "wlat": latency}
        rates = {"min": f"{self.least_percent:.2f}", "max": f"{self.most_percent:.2f}"}
        return {
            "io.cost.model": {"ctrl": "user", "model": "linear", **model},
            "io.cost.qos": {"enable": "1", "ctrl": "user", **target, **rates},
        }


# With auto, the rate starts at a common cloud volume's figures, and may fall to 5 MB/s.
# The latency target is longer here, since a disk that can never meet the target would be held at 5 MB/s.
_ANY_DISK = DiskLimits(125 * 10**6, 3000, least_percent=4, most_percent=10_000, latency_usec=100_000)


def parse_disk_limits(text: object) -> DiskLimits:
    if text == AUTOMATIC:
        return _ANY_DISK
    with located("--disk-limits"):
        items = [item.strip().partition("=") for item in text.split(",")] if isinstance(text, str) else []
        if sorted(name for name, _, _ in items) != sorted(_LEAST):
            raise BadValueError(f"{quoted(text)} does not name bandwidth and iops, once each", _EXAMPLE)
        _refuse_bits(dict(item[::2] for item in items)["bandwidth"])
        amounts = {name: parse_amount(name, amount).value for name, _, amount in items}
        for name, amount in amounts.items():
            if not _LEAST[name] <= amount <= _MOST:
                raise BadValueError(f"no disk has a {name} of {amount} a second", _EXAMPLE)
        return DiskLimits(**amounts)


def _refuse_bits(bandwidth: str) -> None:
    """Providers state some figures in bits a second, and the kernel counts bytes."""
    if stated := _BITS.fullmatch(bandwidth.strip()):
        megabytes = float(stated[1]) * {"k": 0.001, "m": 1, "g": 1000}[stated[2].lower()] / 8
        cause = f"{quoted(bandwidth)} is in bits, and bandwidth counts bytes a second"
        raise BadValueError(cause, f"write {megabytes:g}M")
