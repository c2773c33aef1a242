"""Attribute each OOM kill to its pod and container, and to the limit that was met.

systemd removes an emptied scope, and its counters, within milliseconds. So this module combines the evidence
that lasts: the kernel's log, the processes that this agent placed, and the pod's and machine's counters.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubeslice.kernel.oom_log import LoggedKill, OomLog
from kubeslice.model.oom import LimitOwner, PlacedProcesses, limit_owner
from kubeslice.usage.meter import Meter
from kubeslice.usage.oom_counters import OomCounters, RecentHits, VictimCgroup

# The processes of an OOM group are killed one by one, within about this time.
_GROUP_SECONDS = 0.02
# The kernel counts a kill before logging it. After this time, the kill is attributed from counters alone.
_PATIENCE_SECONDS = 0.5
_MACHINE = VictimCgroup()


class OomKill(NamedTuple):
    pod_uid: str | None
    container: str | None
    unit: str | None
    limit: LimitOwner | None
    kills: int


class _Wait(NamedTuple):
    until: float
    exits_seen: int
    """How many placed processes had ended by SIGKILL before the kill."""


class OomKills:
    """Collects the kills since its creation. Between `listen` and `close`, each new log line wakes it."""

    def __init__(self, meter: Meter, placed: PlacedProcesses) -> None:
        self.ready: deque[OomKill] = deque()
        """The attributed kills that the watcher has not yielded yet."""
        self._meter = meter
        self._placed = placed
        self._log = OomLog(meter.machine, meter.cgroups.version)
        self._counters = OomCounters(meter)
        self._machine_count = meter.node.oom_kills() or 0
        self._unreported: Counter[VictimCgroup] = Counter()
        """The kills that are counted and not yet reported. A pod's count includes its containers'."""
        self._waiting: dict[str | None, _Wait] = {}
        """The pods that have unreported kills. None stands for the rest of the machine."""
        self._exits_seen = placed.kill_count
        self._hits = RecentHits()
        self._timer: asyncio.TimerHandle | None = None
        self._on_kills: Callable[[], None] = lambda: None
        self._stop_listening: Callable[[], object] = lambda: None

    def listen(self, on_kills: Callable[[], None]) -> None:
        """Read the log as it grows, so that the kernel overwrites no line while the caller is busy."""
        self._on_kills, loop = on_kills, asyncio.get_running_loop()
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
        if self._timer:
            return
        is_due = any(time.monotonic() >= wait.until for wait in self._waiting.values())
        if self._log.kills or is_due or (self._meter.node.oom_kills() or 0) > self._machine_count:
            self._timer = asyncio.get_running_loop().call_later(_GROUP_SECONDS, self.collect)
        else:
            self._exits_seen = self._placed.kill_count

    def collect(self) -> None:
        """Read the counters now, and add the kills that can be attributed to `ready`."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        # The log is read first, so the counters include every kill that it shows.
        self._log.read()
        logged, self._log.kills = self._log.kills, []
        earlier, self._machine_count = self._machine_count, self._meter.node.oom_kills() or 0
        if logged or self._machine_count > earlier:
            rises = self._counters.read()
            self._hits.add(rises.limit_hits)
            self._unreported.update({**rises.kills, _MACHINE: self._machine_count - earlier})
        self.ready += self._from_log(logged)
        now = time.monotonic()
        pods = dict.fromkeys(
            place.pod for place in self._unreported if self._unreported_in(VictimCgroup(place.pod)) > 0
        )
        self._waiting = {
            pod: self._waiting.get(pod, _Wait(now + _PATIENCE_SECONDS, self._exits_seen)) for pod in pods
        }
        for pod in [pod for pod, wait in self._waiting.items() if now >= wait.until]:
            self.ready += self._from_counters(pod, self._waiting.pop(pod))
        if self.ready:
            self._on_kills()

    def _from_log(self, logged: list[LoggedKill]) -> list[OomKill]:
        """One result for each victim whose cgroup is known, together with the rest of its OOM group."""
        victims: dict[LoggedKill, tuple[VictimCgroup, LimitOwner | None, set[int]]] = {}
        for kill in logged:
            path, group = kill.cgroup or self._cgroup_by_pid(kill), kill.after_group
            if group and self._is_in_group(kill, path, group):
                self._mark_reported(self._place_of(group.cgroup), 1)
                if group in victims:  # Otherwise the group has been reported already.
                    victims[group][2].add(kill.pid)
            elif path:
                place = self._place_of(path)
                self._mark_reported(place, 1)
                victims[kill] = place, self._owner(place, kill), {kill.pid}
        return [self._named(place, owner, len(pids)) for place, owner, pids in victims.values()]

    def _cgroup_by_pid(self, kill: LoggedKill) -> str | None:
        """A process ID may have been reused, so on cgroup v2 the pod's kill counter has to agree."""
        placed = self._placed.by_pid.get(kill.pid)
        for path in (placed.path if placed else None, (kill.seen_in or "").removesuffix(" (deleted)")):
            pod = self._place_of(path).pod
            if pod and (self._meter.cgroups.version == 1 or self._unreported[VictimCgroup(pod)] > 0):
                return path
        return None

    def _is_in_group(self, kill: LoggedKill, path: str | None, group: LoggedKill) -> bool:
        """Whether `kill` belongs to the OOM group that was killed just before it, or is a new victim."""
        place = self._place_of(group.cgroup)
        if kill.pid == group.pid:
            return True
        return self._place_of(path) == place if path else self._unreported[VictimCgroup(place.pod)] > 0

    def _from_counters(self, pod: str | None, wait: _Wait) -> Iterator[OomKill]:
        """The kills that only a counter shows: first those of the pod's scopes, and then the rest."""
        for counted in [
            *(place for place in self._unreported if place.pod == pod and place.unit),
            VictimCgroup(pod),
        ]:
            if (count := self._unreported_in(counted)) > 0:
                self._mark_reported(counted, count)
                place = counted if counted.unit or not pod else self._only_killed_container(pod, wait)
                yield self._named(place, self._owner(place), count)

    def _unreported_in(self, place: VictimCgroup) -> int:
        if place != _MACHINE:
            return self._unreported[place]
        in_pods = (count for other, count in self._unreported.items() if other.pod and not other.unit)
        return self._unreported[_MACHINE] - sum(in_pods)

    def _mark_reported(self, place: VictimCgroup, count: int) -> None:
        for counted in {place, VictimCgroup(place.pod), _MACHINE}:
            self._unreported[counted] -= count
            # A cgroup's counter disappears with the cgroup, so drop its balance at zero.
            # The machine's counter can lag behind the log, so keep its negative balance.
            if self._unreported[counted] <= 0 and counted != _MACHINE:
                del self._unreported[counted]

    def _only_killed_container(self, pod: str, wait: _Wait) -> VictimCgroup:
        """If only one of the pod's containers has ended by SIGKILL since the kill, it held the victim."""
        recent = (path for path, number in self._placed.killed.items() if number > wait.exits_seen)
        places = [place for place in map(self._place_of, recent) if place.pod == pod]
        return places[0] if len(places) == 1 else VictimCgroup(pod)

    def _owner(self, place: VictimCgroup, kill: LoggedKill | None = None) -> LimitOwner | None:
        """The owner of the limit that was met. If the log does not name it, the counters give candidates."""
        if not place.pod:
            return "node" if kill and kill.limited_cgroup == "/" else None
        suspects: list[LimitOwner]
        if kill and kill.limited_cgroup:
            limited = self._place_of(kill.limited_cgroup)
            suspects = ["container" if limited.unit else "pod" if limited.pod else "node"]
        else:
            suspects = self._hits.of(place.pod)
            if self._meter.cgroups.version == 1:  # On v1, a pod does not count its containers' hits.
                suspects += ["container"] if kill else ["container", "node"]
            elif not suspects and not kill:
                suspects = ["node"]  # No cgroup was out of memory, so the machine was.
        placed = self._placed.by_path.get(f"{place.pod}/{place.unit}")
        owner = limit_owner(suspects, placed, kill.rss_bytes if kill else 0)
        if spent := suspects[0] if len(suspects) == 1 else owner:
            self._hits.spend(place.pod, spent)
        return owner

    def _place_of(self, cgroup: str | None) -> VictimCgroup:
        """The pod and scope of a cgroup. The log's paths start at the machine's root, others at systemd's."""
        path = (cgroup or "").removeprefix(self._meter.cgroups.root_cgroup)
        pod = self._meter.pod_containing(path)
        if not pod or not f"{path}/".startswith(f"{pod.cgroup_parent}/"):
            return VictimCgroup()
        unit = path.removeprefix(pod.cgroup_parent).lstrip("/").partition("/")[0]
        return VictimCgroup(pod.cgroup_parent, unit or None)

    def _named(self, place: VictimCgroup, owner: LimitOwner | None, count: int) -> OomKill:
        pod = self._meter.pod_containing(place.pod or "")
        container = self._meter.container_names.of(place.unit) if place.unit else None
        return OomKill(pod.uid if pod else None, container, place.unit, owner, count)
