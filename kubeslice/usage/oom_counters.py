"""How far the cgroups' OOM counters have risen since they were last read."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from typing import NamedTuple

from kubeslice.kernel.usage import children, read_limit_hits, read_oom_kills
from kubeslice.model.oom import LimitOwner
from kubeslice.usage.meter import Meter

# The kernel counts a limit hit before the kill, which can come this much later while it logs other kills.
_HIT_SECONDS = 2.0


class VictimCgroup(NamedTuple):
    """Where an OOM victim ran. With neither field, it ran outside the pods."""

    pod: str | None = None
    """The cgroup of its pod's slice."""
    unit: str | None = None
    """Its container's scope."""


class Rises(NamedTuple):
    kills: Counter[VictimCgroup]
    """A pod's entry includes its containers' kills, and on cgroup v2 also the kills in removed scopes."""
    limit_hits: Counter[tuple[str, LimitOwner]]
    """For each pod, how often the limit of a container, of the pod and of the node was hit."""


class OomCounters:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._earlier: dict[tuple[str, int, str], int] = {}
        self._now: dict[tuple[str, int, str], int] = {}
        self.read()

    def read(self) -> Rises:
        cgroups, rises = self._meter.cgroups, Rises(Counter(), Counter())
        self._earlier, self._now = self._now, {}
        above = {tier.path: self._limit_hits(tier.path)[0] for tier in self._meter.pod_parents}
        for path in self._meter.pod_paths().values():
            local, below = self._limit_hits(path)
            on_node = sum(hits for tier, hits in above.items() if path.startswith(f"{tier}/"))
            rises.limit_hits.update(
                {(path, "container"): below, (path, "pod"): local, (path, "node"): on_node}
            )
            counters = read_oom_kills(cgroups, path)
            rises.kills[VictimCgroup(path)] = self._kills(counters, "pod")
            for unit in children(cgroups.directory("memory", path)) if any(counters.values()) else ():
                rises.kills[VictimCgroup(path, unit)] = self._kills(
                    read_oom_kills(cgroups, f"{path}/{unit}"), "scope"
                )
        return Rises(+rises.kills, +rises.limit_hits)

    def _limit_hits(self, path: str) -> tuple[int, int]:
        directory = self._meter.cgroups.directory("memory", path)
        local, below = read_limit_hits(self._meter.cgroups, path)
        return self._rise(directory, "local", local), self._rise(directory, "below", below)

    def _kills(self, counters: dict[str, int], name: str) -> int:
        return sum(self._rise(directory, name, count) for directory, count in counters.items())

    def _rise(self, directory: str, name: str, count: int) -> int:
        with contextlib.suppress(OSError):
            if count:
                # The inode tells a cgroup from an earlier one of the same name.
                key = directory, os.stat(directory).st_ino, name
                self._now[key] = count
                return max(0, count - self._earlier.get(key, 0))
        return 0


class RecentHits:
    """Limit hits that have not been matched to a kill yet. Not every hit leads to a kill."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, LimitOwner]] = Counter()
        self._times: dict[tuple[str, LimitOwner], float] = {}

    def add(self, hits: Counter[tuple[str, LimitOwner]]) -> None:
        now = time.monotonic()
        self._times = {key: then for key, then in self._times.items() if now - then < _HIT_SECONDS}
        self._counts = Counter({key: self._counts[key] for key in self._times}) + hits
        self._times.update(dict.fromkeys(hits, now))

    def of(self, pod: str) -> list[LimitOwner]:
        return [owner for path, owner in self._counts if path == pod]

    def spend(self, pod: str, owner: LimitOwner) -> None:
        self._counts -= Counter([(pod, owner)])
