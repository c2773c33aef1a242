"""What a node's disk can do. The kernel's io.cost controller needs that before I/O weights count."""

from __future__ import annotations

import re
from typing import NamedTuple

from kubeslice.errors import BadValueError, located
from kubeslice.findings import quoted
from kubeslice.model.quantity import parse_amount

NO_DISK_LIMITS = "none"
"""The value of --disk-limits that takes earlier limits away."""
# No volume is this slow, so a smaller amount is a typo that would bring the node to a halt.
_LEAST = {"bandwidth": 5 * 10**6, "iops": 100}
_MOST = 10**12
_BITS = re.compile(r"(\d{1,9}(?:\.\d{1,6})?) ?([kKmMgG])i?(?:b|b/s|bps|(?i:bits?(?:/s|ps)?))")
_EXAMPLE = "write it like bandwidth=125M,iops=3000, or give none"
# The kernel hands out a little less than the disk can do, so that requests wait where weights count.
QOS = {"enable": "1", "ctrl": "user", "min": "90.00", "max": "90.00"}


class DiskLimits(NamedTuple):
    bandwidth: int
    """In bytes a second."""
    iops: int

    @property
    def model(self) -> dict[str, str]:
        """The fields of io.cost.model. Cloud volumes have one limit for reads and writes of any kind."""
        amounts = {"bps": self.bandwidth, "seqiops": self.iops, "randiops": self.iops}
        fields = {f"{way}{name}": str(amount) for way in "rw" for name, amount in amounts.items()}
        return {"ctrl": "user", "model": "linear", **fields}


def parse_disk_limits(text: object) -> DiskLimits:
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
