"""Samples of what a node uses outside its pods, and the series that they form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

ReservationKind = Literal["kube", "system"]
KINDS: tuple[ReservationKind, ...] = ("kube", "system")
DAY_SECONDS = 86_400
WINDOW_SECONDS = 14 * DAY_SECONDS
"""Older samples do not count, so that a fault that was fixed stops raising the reservation."""

# A longer gap means that the timer was off, and nothing was observed meanwhile.
_LONGEST_STEP_SECONDS = 3600
# Daemons work in bursts, so their CPU use is averaged over this long, or else over all that was observed.
_CPU_SPAN_SECONDS = 60


class Use(NamedTuple):
    """What one reservation has to cover."""

    memory: int
    """In bytes, without page cache that could be dropped at no cost."""
    cpu_usec: int
    """A counter, like `oom_kills`."""
    tasks: int
    oom_kills: int = 0
    memory_cap: int = 0
    """The reserved slice's cap, or 0 if it has none."""


class Sample(NamedTuple):
    node: str
    boot: str
    uptime: float
    """Seconds since the boot. Durations come from this, so a jump of the wall clock does no harm."""
    cpu_millis: int
    memory_bytes: int
    max_pods: int
    pods: int
    kube: Use
    system: Use

    def use(self, kind: ReservationKind) -> Use:
        return self.kube if kind == "kube" else self.system

    def seconds_since(self, earlier: Sample) -> float:
        """This is 0 across a reboot, where the time between two samples is not known."""
        return max(0, self.uptime - earlier.uptime) if self.boot == earlier.boot else 0

    def observed_since(self, earlier: Sample) -> float:
        return min(self.seconds_since(earlier), _LONGEST_STEP_SECONDS)


class Point(NamedTuple):
    seconds: float
    """How long the node had been observed by then."""
    pods: int
    value: float


def observed_seconds(samples: Sequence[Sample]) -> float:
    return sum(later.observed_since(earlier) for earlier, later in zip(samples, samples[1:]))


def series(samples: Sequence[Sample], kind: ReservationKind, resource: str) -> Iterator[Point]:
    """Memory in bytes, PIDs, or CPU in thousandths of a core."""
    if resource == "cpu":
        yield from _cpu_series(samples, kind)
        return
    for seconds, _, sample in _steps(samples):
        use = sample.use(kind)
        yield Point(seconds, sample.pods, use.memory if resource == "memory" else use.tasks)


def _cpu_series(samples: Sequence[Sample], kind: ReservationKind) -> Iterator[Point]:
    span, used_usec, has_point = 0.0, 0, False
    for seconds, earlier, sample in _steps(samples):
        elapsed, step = sample.seconds_since(earlier), sample.use(kind).cpu_usec - earlier.use(kind).cpu_usec
        if elapsed and step >= 0:  # The counter of a service starts again when the service does.
            span, used_usec = span + elapsed, used_usec + step
        if span >= _CPU_SPAN_SECONDS or (span and sample is samples[-1] and not has_point):
            yield Point(seconds, sample.pods, used_usec / span / 1000)
            span, used_usec, has_point = 0, 0, True


def _steps(samples: Sequence[Sample]) -> Iterator[tuple[float, Sample, Sample]]:
    """The seconds observed so far, the sample before, and the sample. The first one is paired with itself."""
    seconds = 0.0
    for earlier, sample in zip([*samples[:1], *samples], samples):
        seconds += sample.observed_since(earlier)
        yield seconds, earlier, sample


def cap_at_oom_kill(samples: Sequence[Sample], kind: ReservationKind) -> int | None:
    """The highest cap under which a process was OOM-killed. None if there was no OOM kill."""
    # Kills from before the first sample count until the history covers the whole window.
    # The cap at those kills is not known, so it is given as 0.
    is_full = observed_seconds(samples) > WINDOW_SECONDS - _LONGEST_STEP_SECONDS
    caps = [0 for first in samples[:1] if first.use(kind).oom_kills and not is_full]
    for earlier, sample in zip(samples, samples[1:]):
        before = earlier.use(kind) if earlier.boot == sample.boot else Use(0, 0, 0)
        if sample.use(kind).oom_kills > before.oom_kills:
            caps.append(max(before.memory_cap, sample.use(kind).memory_cap))
    return max(caps, default=None)
