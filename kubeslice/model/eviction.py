"""The kubelet's eviction thresholds as a state machine: readings and the time go in, and events come out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import attrs

from kubeslice.errors import bad_argument
from kubeslice.findings import printable, quoted
from kubeslice.model.oom import LimitOwner
from kubeslice.model.parsed_settings import ALLOCATABLE_MEMORY, MEMORY, PIDS, Threshold
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import show_bytes
from kubeslice.model.usage import PodUsage, Reading

EventKind = Literal["crossed", "evict", "cleared", "eased", "oom-kill"]

CONDITIONS = {MEMORY: "MemoryPressure", ALLOCATABLE_MEMORY: "MemoryPressure", PIDS: "PIDPressure"}
EVICT_AGAIN_SECONDS = 0.5
SHORTEST_WAIT_SECONDS = 0.02
LONGEST_WAIT_SECONDS = 0.2
# The assumed fastest fall of each signal per second, under a memory leak or a fork loop.
_FASTEST_FALL = {MEMORY: 2**31, ALLOCATABLE_MEMORY: 2**31, PIDS: 20_000}


@attrs.frozen
class PressureEvent:
    """A change in memory or PID pressure, or an OOM kill."""

    kind: EventKind
    """`crossed` and `cleared` are about a threshold, and `evict` says that its grace period is over.

    `eased` is the end of a node condition, one transition period after its last threshold cleared.
    """
    conditions: frozenset[str]
    """The node conditions that now hold: `MemoryPressure`, `PIDPressure`."""
    signal: str | None = None
    available: int | None = None
    """In bytes or PIDs, like `threshold`. Both are None if the signal can no longer be read."""
    threshold: int | None = None
    hard: bool = False
    pod_uid: str | None = None
    """The pod in which the kernel made these `kills`, if that is known."""
    kills: int = 0
    container: str | None = None
    """The name of the container in which the victims ran, if that is known."""
    unit: str | None = None
    """That container's scope."""
    limit: LimitOwner | None = None
    """Whose memory limit was reached, if that is known. `node` also stands for kubepods and the tiers."""

    def __str__(self) -> str:
        if self.kind == "oom-kill":
            parts = (
                f"in pod {self.pod_uid}" if self.pod_uid else "on the node",
                self.container and f"container {self.container}",
                self.limit and f"at the {self.limit}'s limit",
            )
            return printable(f"oom-kill: {self.kills} {', '.join(filter(None, parts))}")
        if self.kind == "eased":
            return f"eased: {', '.join(sorted(self.conditions)) or 'no condition'} remains"
        if self.available is None or self.threshold is None:
            return f"{self.kind}: {self.signal} cannot be read"
        available, threshold = (
            show_signal(self.signal, amount) for amount in (self.available, self.threshold)
        )
        hardness = "hard" if self.hard else "soft"
        return f"{self.kind}: {self.signal} is {available}, against a {hardness} threshold of {threshold}"


def show_signal(signal: str | None, amount: int) -> str:
    return str(amount) if signal == PIDS else show_bytes(amount)


class _Tracked:
    """One threshold and its present state."""

    def __init__(self, threshold: Threshold) -> None:
        self.threshold = threshold
        self.met_since: float | None = None
        self.past_grace = False
        self.level = self._reclaimed = 0
        self._capacity: int | None = None
        self.margin: int | None = None
        """How far the signal is above the level at which the threshold is met."""

    def observe(self, reading: Reading | None, now: float) -> EventKind | None:
        threshold, was_met = self.threshold, self.met_since is not None
        self.margin = None
        if reading:
            if reading.capacity != self._capacity:
                level, reclaim = (
                    part.of(reading.capacity) for part in (threshold.level, threshold.minimum_reclaim)
                )
                self._capacity, self.level, self._reclaimed = (
                    reading.capacity,
                    level.value,
                    (level + reclaim).value,
                )
            self.margin = reading.available - (self._reclaimed if self.past_grace else self.level)
        if self.margin is None or self.margin >= 0:
            self.met_since, self.past_grace = None, False
            return "cleared" if was_met else None
        if self.met_since is None:
            self.met_since = now
        self.past_grace = now - self.met_since >= threshold.grace_seconds
        return None if was_met else "crossed"


class Pressure:
    def __init__(self, thresholds: Iterable[Threshold], transition_seconds: float) -> None:
        watched = dict.fromkeys(threshold for threshold in thresholds if threshold.signal in CONDITIONS)
        # Thresholds trigger evictions in this order: memory first, and hard before soft.
        in_order = sorted(watched, key=lambda threshold: (threshold.signal == PIDS, threshold.grace_seconds))
        self._tracked = [_Tracked(threshold) for threshold in in_order]
        self._transition_seconds = transition_seconds
        self._last_met: dict[str, float] = {}
        self._last_evict = -math.inf
        self.signals = frozenset(threshold.signal for threshold in watched)
        self.conditions: frozenset[str] = frozenset()

    def observe(self, readings: Mapping[str, Reading], now: float) -> list[PressureEvent]:
        """Process one set of readings. `evict` comes last, because an eviction makes the readings stale."""
        transitions = [
            (state, state.observe(readings.get(state.threshold.signal), now)) for state in self._tracked
        ]
        met = {CONDITIONS[state.threshold.signal] for state in self._tracked if state.met_since is not None}
        self._last_met.update(dict.fromkeys(met, now))
        held = (name for name, last in self._last_met.items() if now - last < self._transition_seconds)
        earlier, self.conditions = self.conditions, frozenset(met.union(held))

        events = [self._event(kind, state, readings) for state, kind in transitions if kind]
        if earlier - self.conditions:
            events.append(PressureEvent("eased", self.conditions))
        due = next((state for state in self._tracked if state.past_grace), None)
        if due is None:
            self._last_evict = -math.inf
        elif now - self._last_evict >= EVICT_AGAIN_SECONDS:
            self._last_evict = now
            events.append(self._event("evict", due, readings))
        return events

    @property
    def wait_seconds(self) -> float:
        """How long to wait before the next reading. The wait shrinks as a signal nears a threshold."""
        return max(SHORTEST_WAIT_SECONDS, min([LONGEST_WAIT_SECONDS, *self._seconds_to_cross()]))

    def _seconds_to_cross(self) -> Iterator[float]:
        for state in self._tracked:
            if state.margin is not None and state.margin >= 0:
                yield state.margin / _FASTEST_FALL[state.threshold.signal]

    def _event(self, kind: EventKind, tracked: _Tracked, readings: Mapping[str, Reading]) -> PressureEvent:
        threshold = tracked.threshold
        reading = readings.get(threshold.signal)
        return PressureEvent(
            kind,
            self.conditions,
            threshold.signal,
            available=reading.available if reading else None,
            threshold=tracked.level if reading else None,
            hard=not threshold.grace_seconds,
        )


def rank(pods: Iterable[Pod], measured: Mapping[str, PodUsage], signal: str | None) -> list[Pod]:
    """Sort pods into the order of eviction. Critical pods are never evicted, so they are left out."""
    if signal not in CONDITIONS:
        cause = f"pods cannot be ranked by the signal {quoted(signal)}"
        raise bad_argument(cause, f"give one of {', '.join(CONDITIONS)}")
    key = _by_processes if signal == PIDS else _by_memory
    return sorted((pod for pod in pods if not pod.critical), key=lambda pod: key(pod, measured.get(pod.uid)))


def _by_memory(pod: Pod, measured: PodUsage | None) -> tuple[int, ...]:
    if measured is None or measured.usage.working_set_bytes is None:
        return (0, pod.priority)
    excess = measured.usage.working_set_bytes - pod.eviction_request_bytes
    return (1 if excess > 0 else 2, pod.priority, -excess)


def _by_processes(pod: Pod, measured: PodUsage | None) -> tuple[int, ...]:
    return (pod.priority, 1, -measured.processes) if measured else (pod.priority, 0)
