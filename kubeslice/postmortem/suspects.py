"""Who likely starved the node, by what systemd says that a unit had consumed when it ended.

systemd gives the memory peak from version 255 on. The totals do not show when the use occurred, so they are
only hints.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from kubeslice.model.quantity import show_bytes
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, Event
from kubeslice.postmortem.owners import is_pod
from kubeslice.postmortem.wordings import seconds_in

Resource = Literal["memory", "disk", "cpu"]

_CONTAINER = re.compile(r"(?:cri-containerd|crio|docker)-.*\.scope")
_AMOUNT = re.compile(r"([\d.]+)([KMGT])B? (memory peak|read from disk|written to disk)")
# A leak is often stopped by hand, some time after the kubelet's last complaint.
_LATEST_END = {"memory": 15 * MINUTE, "disk": 2 * MINUTE, "cpu": 2 * MINUTE}
_LEAST_WRITTEN, _LEAST_WRITTEN_A_SECOND = 256 * 2**20, 5 * 2**20


class Suspect(NamedTuple):
    """One run of a unit that took much of a resource."""

    owner: str
    start: datetime | None
    end: datetime
    resource: Resource
    amount: float
    reason: str
    may_be_cache: bool = False
    """A memory peak includes the page cache, which a unit fills by reading and writing."""

    def __str__(self) -> str:
        return f"the likely cause is {self.owner}, {self.reason}"


class Suspects:
    def __init__(self, boot: Boot, innocent: Collection[str | None]) -> None:
        """`innocent` are the pods that are known to have kept to their requests."""
        self._boot, self._memory_bytes = boot, boot.memory_bytes
        cpus_now = 0 if boot.setup.machine.root else os.cpu_count() or 0
        self._cpus = next((int(event.values["count"]) for event in boot.events("cpus")), cpus_now)
        self._suspects: list[Suspect] = []
        starts: dict[str, datetime] = {}
        for event in boot.events("started", "consumed"):
            unit = event.entry.unit
            if event.sign == "started":
                starts[unit] = event.start
            # A container counts in its pod's slice.
            elif not _CONTAINER.fullmatch(unit) and (owner := boot.owners.of_cgroup(unit)):
                self._suspects += [] if owner in innocent else self._judge(owner, starts.get(unit), event)

    def _judge(self, owner: str, start: datetime | None, consumed: Event) -> Iterator[Suspect]:
        amounts = {
            name: float(number) * 1024 ** ("KMGT".index(prefix) + 1)
            for number, prefix, name in _AMOUNT.findall(consumed.entry.text)
        }
        peak, written = amounts.get("memory peak", 0), amounts.get("written to disk", 0)
        run = owner, start, consumed.end
        if peak >= (self._memory_bytes / 2 or 2**30):
            reason = f"whose memory peaked at {show_bytes(peak)}"
            reason += ", unless it had requested that much" if is_pod(owner) else ""
            # A runtime fills the cache with images, and systemd does not count a service's I/O by default.
            is_busy = owner in self._boot.setup.daemons or written + amounts.get("read from disk", 0) >= peak
            yield Suspect(*run, "memory", peak, reason, may_be_cache=is_busy or not self._memory_bytes)
        # The daemons are busy whenever they start, or start pods.
        if owner in self._boot.setup.daemons:
            return
        if not start or (seconds := (consumed.end - start).total_seconds()) <= 0:
            return
        if written >= max(_LEAST_WRITTEN, _LEAST_WRITTEN_A_SECOND * seconds):
            yield Suspect(
                *run, "disk", written / seconds, f"which wrote {show_bytes(written)} in {seconds:.0f} s"
            )
        if self._cpus and (cpu := seconds_in(consumed.values["cpu"])) >= max(seconds * self._cpus / 4, 30):
            yield Suspect(*run, "cpu", cpu / seconds, f"which used {cpu:.0f} s of CPU in {seconds:.0f} s")

    def during(self, start: datetime, end: datetime, resource: Resource) -> Suspect | None:
        """The heaviest user of this resource, among the units that ran until about the period's end."""
        suspects = [
            suspect
            for suspect in self._suspects
            if suspect.resource == resource
            and (suspect.start or start) <= end
            and max(start, end - 2 * MINUTE) <= suspect.end <= end + _LATEST_END[resource]
        ]
        if not self._boot.during(start - 2 * MINUTE, end + MINUTE, "memory-pressure"):
            suspects = [suspect for suspect in suspects if not suspect.may_be_cache]
        return max(suspects, key=lambda suspect: suspect.amount, default=None)
