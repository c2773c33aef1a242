"""Attribute each OOM kill to its pod and container, and to the limit that was met.

systemd removes an emptied scope, and its counters, within milliseconds. So this joins what outlives that:
the kernel's log, the processes that this agent placed, and the counters of the pod and of the machine.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubeslice.kernel.oom_log import LoggedKill, OomLog
from kubeslice.model.oom import Level, PlacedProcesses, level_met
from kubeslice.usage.meter import Meter
from kubeslice.usage.oom_counters import OomCounters, Place, Rises

# The kills of one OOM group are counted and logged one by one, so a look waits until they have stopped.
_QUIET_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 0.5
# A limit is counted as met before its kill, which may wait for its turn while the kernel logs others.
_HIT_SECONDS = 2.0


class OomKill(NamedTuple):
    pod_uid: str | None
    container: str | None
    unit: str | None
    limit: Level | None
    kills: int


class OomKills:
    """It reports the kills from its creation on. Between `listen` and `close` it looks by itself."""

    def __init__(self, meter: Meter, placed: PlacedProcesses) -> None:
        self.found: deque[OomKill] = deque()
        self._meter = meter
        self._placed = placed
        self._log = OomLog(meter.machine.root)
        self._counters = OomCounters(meter)
        self._reported = self._last_seen = meter.node.oom_kills() or 0
        self._exits_seen = placed.kill_count
        self._hits: Counter[tuple[str, Level]] = Counter()
        """The times that a limit was met for which no kill has been found yet."""
        self._hit_times: dict[tuple[str, Level], float] = {}
        self._last_group: tuple[LoggedKill | None, Level | None] = None, None
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._on_found: Callable[[], None] = lambda: None
        self._stop_listening: Callable[[], object] = lambda: None

    def listen(self, on_found: Callable[[], None]) -> None:
        """Read the log as it grows, so that a busy caller does not let the kernel overwrite it."""
        self._on_found, loop = on_found, asyncio.get_running_loop()
        with contextlib.suppress(PermissionError):  # A plain file cannot be waited for.
            if file := self._log.file:
                loop.add_reader(file, self.look)
                self._stop_listening = lambda: loop.remove_reader(file)

    def close(self) -> None:
        self._stop_listening()
        self._log.close()
        if self._timer:
            self._timer.cancel()

    def look(self) -> None:
        """If there are new kills, collect them soon. While there are none, this reads no cgroup."""
        self._log.read()
        if not self._timer and (self._log.kills or (self._meter.node.oom_kills() or 0) > self._reported):
            self._due = time.monotonic() + _LONGEST_WAIT_SECONDS
            self._collect_once_quiet()

    def collect(self) -> None:
        """Add the kills so far to `found`."""
        self._log.read()
        logged, self._log.kills = self._log.kills, []
        # The log is read first, so the counters include every kill that it shows.
        unreported = (self._meter.node.oom_kills() or 0) - self._reported
        if unreported <= 0 and not logged:
            return
        rises = self._counters.read()
        self._add_hits(rises)
        victims: Counter[tuple[Place, Level | None]] = Counter()
        explained = 0
        for place, level, count, is_repeat in (*self._logged(logged, rises), *self._only_counted(rises)):
            victims[place, level] += 0 if is_repeat else count
            explained += count
        victims[Place(), None] += max(0, unreported - explained)
        self._reported += max(explained, unreported)
        self._exits_seen = self._placed.kill_count
        self.found += (self._named(place, level, count) for (place, level), count in victims.items() if count)
        self._on_found()

    def _collect_once_quiet(self) -> None:
        count = self._meter.node.oom_kills() or 0
        if self._timer and (count == self._last_seen or time.monotonic() >= (self._due or 0)):
            self._timer = None
            self.collect()
        else:
            self._last_seen = count
            self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._collect_once_quiet)

    def _logged(
        self, logged: list[LoggedKill], rises: Rises
    ) -> Iterator[tuple[Place, Level | None, int, bool]]:
        """The kills whose cgroup can be told from the log. They are taken off the counters' rises."""
        for kill in logged:
            group, group_level = self._last_group
            placed = self._placed.by_pid.get(kill.pid)
            path = kill.cgroup or (placed.path if placed else None)
            if group and kill.after_group is group and self._belongs(kill, path, group, rises):
                place, level = self._place_of(group.cgroup), group_level
            elif path:
                place = self._place_of(path)
                level = self._level(place, kill)
                self._last_group = (kill, level) if kill.cgroup else self._last_group
            else:
                continue
            rises.kills.subtract({place, Place(place.pod)})
            yield place, level, 1, group is not None and kill.after_group is group and kill.pid == group.pid

    def _belongs(self, kill: LoggedKill, path: str | None, group: LoggedKill, rises: Rises) -> bool:
        """Whether a kill that followed a group's was a part of it, and not the next victim."""
        place = self._place_of(group.cgroup)
        if path or kill.pid == group.pid:
            return kill.pid == group.pid or self._place_of(path) == place
        return rises.kills[Place(place.pod)] > 0

    def _only_counted(self, rises: Rises) -> Iterator[tuple[Place, Level | None, int, bool]]:
        """The kills that only the counters of a scope or a pod show."""
        for place, count in (+rises.kills).items():
            if place.unit:
                rises.kills[Place(place.pod)] -= count
                yield place, self._level(place), count, False
        for place, count in (+rises.kills).items():
            if not place.unit:
                place = self._only_killed_container(place) or place
                yield place, self._level(place), count, False

    def _only_killed_container(self, pod: Place) -> Place | None:
        lately = (path for path, number in self._placed.killed.items() if number > self._exits_seen)
        places = [place for place in map(self._place_of, lately) if place.pod == pod.pod]
        return places[0] if len(places) == 1 else None

    def _level(self, place: Place, kill: LoggedKill | None = None) -> Level | None:
        if not place.pod:
            return "node" if kill and kill.limited_cgroup == "/" else None
        suspects: list[Level]
        if kill and kill.limited_cgroup:
            limited = self._place_of(kill.limited_cgroup)
            suspects = ["container" if limited.unit else "pod" if limited.pod else "node"]
        else:
            suspects = [level for pod, level in self._hits if pod == place.pod]
            if self._meter.cgroups.version == 1:  # There a pod has no count of its containers' hits.
                suspects += ["container"] if kill else ["container", "node"]
            elif not suspects and not kill:
                suspects = ["node"]  # No cgroup was out of memory, so the machine was.
        placed = self._placed.by_path.get(f"{place.pod}/{place.unit}")
        level = level_met(suspects, placed, kill.rss_bytes if kill else 0)
        if spent := suspects[0] if len(suspects) == 1 else level:
            self._hits -= Counter([(place.pod, spent)])
        return level

    def _add_hits(self, rises: Rises) -> None:
        now = time.monotonic()
        self._hit_times = {key: then for key, then in self._hit_times.items() if now - then < _HIT_SECONDS}
        self._hits = Counter({key: self._hits[key] for key in self._hit_times}) + rises.limit_hits
        self._hit_times.update(dict.fromkeys(rises.limit_hits, now))

    def _place_of(self, cgroup: str | None) -> Place:
        """The log's paths start at the machine's root, and the others at systemd's own cgroup."""
        path = (cgroup or "").removeprefix(self._meter.cgroups.own)
        pod = self._meter.pod_containing(path)
        if not pod or not f"{path}/".startswith(f"{pod.cgroup_parent}/"):
            return Place()
        return Place(
            pod.cgroup_parent, path.removeprefix(pod.cgroup_parent).lstrip("/").partition("/")[0] or None
        )

    def _named(self, place: Place, level: Level | None, count: int) -> OomKill:
        pod = self._meter.pod_containing(place.pod or "")
        container = self._meter.container_names.of(place.unit) if place.unit else None
        return OomKill(pod.uid if pod else None, container, place.unit, level, count)
