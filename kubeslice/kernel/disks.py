"""The disks under a folder, and whether they honour I/O weights."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine

COST_FILES = ("io.cost.model", "io.cost.qos")


class Disk(NamedTuple):
    name: str
    number: str
    """Its major and minor number, as in `254:0`."""
    has_bfq: bool
    has_cost: bool
    """Whether the io.cost controller is on."""


def disks_under(machine: Machine, folder: str) -> list[Disk]:
    """Whole disks: a partition counts as its disk, and LVM or RAID as the disks below. Empty if unknown."""
    try:
        device = os.stat(machine.nearest_existing(folder)).st_dev
    except (OSError, ValueError):
        return []
    with_cost = re.findall(r"(?m)^(\S+) .*\benable=1", read(f"{machine.cgroupfs}/io.cost.qos") or "")
    pending, disks = [f"{machine.root}/sys/dev/block/{os.major(device)}:{os.minor(device)}"], []
    while pending:
        place = os.path.realpath(pending.pop())
        if os.path.exists(f"{place}/partition"):
            pending.append(os.path.dirname(place))
        elif not _is_multipath(place) and (below := glob.glob(f"{glob.escape(place)}/slaves/*")):
            pending += below
        elif number := read(f"{place}/dev"):
            has_bfq = "[bfq]" in (read(f"{place}/queue/scheduler") or "")
            disks.append(Disk(os.path.basename(place), number, has_bfq, number in with_cost))
    return sorted(set(disks))


def read_cost(machine: Machine, file: str, number: str) -> dict[str, str]:
    """The disk's fields in io.cost.model or io.cost.qos. It has none until one of them has been written."""
    lines = re.findall(rf"(?m)^{re.escape(number)} .*", read(f"{machine.cgroupfs}/{file}") or "")
    return dict(re.findall(r"(\w+)=(\S+)", "".join(lines)))


def _is_multipath(place: str) -> bool:
    """Requests queue at a multipath device itself, and bypass the schedulers of its paths."""
    return (read(f"{place}/dm/uuid") or "").startswith("mpath-")
