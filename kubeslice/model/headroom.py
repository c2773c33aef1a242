"""The one rule that turns measured use into a reservation. docs/sizing.md explains it."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from kubeslice.model.samples import (
    DAY_SECONDS,
    Point,
    ReservationKind,
    Sample,
    cap_at_oom_kill,
    observed_seconds,
    series,
)

MEASURED_RESOURCES = ("cpu", "memory", "pid")

_MEBIBYTE = 2**20
# What one more pod costs, until the node's history shows its real cost. Most of it is the runtime's shim.
_USUAL_COST_PER_POD: dict[ReservationKind, dict[str, float]] = {
    "kube": {"cpu": 2, "memory": 8 * _MEBIBYTE, "pid": 15},
    "system": {"cpu": 0.25, "memory": _MEBIBYTE, "pid": 1},
}
_LEAST = {"cpu": 50, "memory": 0, "pid": 1000}  # PIDs cost nothing, and a shortage stops every daemon.
_STEP = {"cpu": 10, "memory": _MEBIBYTE, "pid": 100}
_FEWEST_COUNTS_OF_PODS = 6
_DAYS_AHEAD = 7


class Estimate(NamedTuple):
    """How one amount came about. CPU is in thousandths of a core, and memory in bytes."""

    reservation: str
    """`kubeReserved` or `systemReserved`."""
    resource: str
    measured: int
    """The peak, or for CPU the 95th percentile."""
    per_pod: float
    is_per_pod_measured: bool
    projected: int
    """The use projected to the most pods, plus a week's growth, and more if there was an OOM kill."""
    growth: int
    was_oom_killed: bool
    margin: float
    amount: int

    @property
    def quantity(self) -> str:
        return as_quantity(self.resource, self.amount)


def estimate(
    samples: Sequence[Sample],
    kind: ReservationKind,
    resource: str,
    max_pods: int,
    seconds: float | None = None,
) -> Estimate:
    """`samples` are those of one node, oldest first. `seconds` is the trusted part of their span."""
    points = list(series(samples, kind, resource)) or [Point(0, max_pods, 0)]
    usual = _USUAL_COST_PER_POD[kind][resource]
    measured_cost = _measured_cost_per_pod(points, usual)
    per_pod = usual if measured_cost is None else measured_cost
    full = [Point(at, pods, value + per_pod * max(0, max_pods - pods)) for at, pods, value in points]
    growth = _DAYS_AHEAD * _growth_per_day(full)
    projected = _peak(full, resource) + growth
    cap = cap_at_oom_kill(samples, kind) if resource == "memory" else None
    if cap is not None:
        # The victim wanted more than it had, and no sample shows how much.
        projected = max(projected, cap)
        projected = max(projected * 1.2, projected + 100 * _MEBIBYTE)
    margin = margin_after(observed_seconds(samples) if seconds is None else seconds)
    return Estimate(
        reservation=f"{kind}Reserved",
        resource=resource,
        measured=math.ceil(_peak(points, resource)),
        per_pod=per_pod,
        is_per_pod_measured=measured_cost is not None,
        projected=math.ceil(projected),
        growth=math.ceil(growth),
        was_oom_killed=cap is not None,
        margin=margin,
        amount=with_margin(resource, projected, margin),
    )


def margin_after(seconds: float) -> float:
    """The margin is 40% at first, 28% after a day and 18% after a week, and always stays above 15%."""
    return 0.15 + 0.25 / (1 + seconds / DAY_SECONDS)


def confidence_after(seconds: float) -> Literal["low", "medium", "high"]:
    """A day shows the daily peak, and a week shows the weekly one."""
    return "low" if seconds < DAY_SECONDS else "medium" if seconds < 7 * DAY_SECONDS else "high"


def with_margin(resource: str, use: float, margin: float) -> int:
    return max(_LEAST[resource], math.ceil(use * (1 + margin) / _STEP[resource]) * _STEP[resource])


def as_quantity(resource: str, amount: int) -> str:
    return {"cpu": f"{amount}m", "memory": f"{amount // _MEBIBYTE}Mi", "pid": str(amount)}[resource]


def _peak(points: Sequence[Point], resource: str) -> float:
    """A shortage of CPU only slows a daemon down, so its rare peaks need no reservation."""
    values = sorted(point.value for point in points)
    return values[len(values) * 95 // 100 if resource == "cpu" else -1]


def _measured_cost_per_pod(points: Sequence[Point], usual: float) -> float | None:
    """The upper bound of the slope of use against pods. None if the samples leave it too uncertain."""
    by_pods: dict[int, list[float]] = {}
    for point in points:
        by_pods.setdefault(point.pods, []).append(point.value)
    if len(by_pods) < _FEWEST_COUNTS_OF_PODS:
        return None
    # Each number of pods counts once, since a thousand samples of one state prove no more than one does.
    typical = [(pods, statistics.median(by_pods[pods])) for pods in sorted(by_pods, reverse=True)]
    # This is the Theil-Sen estimate, which one odd state, such as a drained node, does not skew.
    pairs = itertools.combinations(typical, 2)
    slopes = sorted((use - other_use) / (pods - other) for (pods, use), (other, other_use) in pairs)
    count, middle = len(typical), len(slopes) // 2
    two_deviations = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    slope, highest = slopes[middle], slopes[middle + round(two_deviations)]
    # Use that falls as pods are added has some other cause.
    return highest if highest >= 0 and highest - slope <= max(slope, usual) / 2 else None


def _growth_per_day(points: Sequence[Point]) -> float:
    """A leak's daily growth. Medians are taken, so that neither a burst nor a restart skews the result."""
    end = points[-1].seconds
    days = itertools.groupby(points, key=lambda point: (end - point.seconds) // DAY_SECONDS)
    levels = [
        statistics.median(point.value for point in day) for age, day in days if age < end // DAY_SECONDS
    ]
    steps = [later - earlier for earlier, later in zip(levels, levels[1:])]
    return max(0, statistics.median_low(steps)) if len(steps) > 1 else 0
