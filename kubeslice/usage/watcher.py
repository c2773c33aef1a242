"""The stream of pressure events. It never uses the bus, which may well hang when memory is short."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterator

from kubeslice.kernel.events import Notifier
from kubeslice.kernel.usage import read_oom_kills
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.eviction import SHORTEST_WAIT_SECONDS, Pressure, PressureEvent
from kubeslice.usage.meter import Meter


async def watch(meter: Meter) -> AsyncGenerator[PressureEvent, None]:
    """The kernel cannot notify on a working-set threshold, so the thresholds are polled.

    A change of `memory.events` ends the wait early: a pod has reached a limit, or has had an OOM kill.
    """
    settings = meter.tree.settings
    pressure, kills = Pressure(settings.thresholds, settings.transition_seconds), OomKills(meter)
    events_file = f"{meter.cgroups.directory('memory', meter.pods_path)}/memory.events"
    with contextlib.closing(Notifier(events_file)) as notifier:
        while True:
            notifier.arm()
            for uid, count in kills.news().items():
                yield PressureEvent("oom-kill", pressure.conditions, pod_uid=uid, kills=count)
            for event in pressure.observe(meter.signals(pressure.signals), time.monotonic()):
                yield event
            await notifier.wait(pressure.wait_seconds, at_least=SHORTEST_WAIT_SECONDS)


class OomKills:
    """Polls the machine's OOM kill counter, and reads the pods' counters only when that has risen."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._counts = {counter: count for _, counter, count in self._pod_counters()}
        self._reported = meter.node.oom_kills() or 0

    def news(self) -> Counter[str | None]:
        """The kills since the last call, by UID. None stands for those that no pod accounts for."""
        kills: Counter[str | None] = Counter()
        unreported = (self._meter.node.oom_kills() or 0) - self._reported
        if unreported > 0:
            earlier, self._counts = self._counts, {}
            for uid, counter, count in self._pod_counters():
                self._counts[counter] = count
                kills[uid] += max(0, count - earlier.get(counter, 0))
            kills[None] = unreported - sum(kills.values())
            kills = +kills
            self._reported += sum(kills.values())
        return kills

    def _pod_counters(self) -> Iterator[tuple[str, tuple[str, int], int]]:
        """A counter's key has the inode, to distinguish a cgroup from an earlier one of the same name."""
        for unit, path in self._meter.pod_paths().items():
            for directory, count in read_oom_kills(self._meter.cgroups, path).items():
                if count and (pod := read_pod_slice(unit)):
                    with contextlib.suppress(OSError):
                        yield pod.uid, (directory, os.stat(directory).st_ino), count
