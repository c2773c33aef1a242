"""How much to reserve, by the formulas of four providers. A preset's numbers never change under its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kubeslice.errors import located
from kubeslice.model.capacity import Capacity
from kubeslice.model.quantity import ceil_div
from kubeslice.model.syntax import parse_choice

_REST = 2**63


class Shape(NamedTuple):
    cpus: int
    memory_mib: int
    max_pods: int
    disk_gib: int | None = None


class Preset(NamedTuple):
    kind: str
    """The reservation that the preset sizes: `kube` or `system`."""
    formula: Callable[[Shape], dict[str, str]]

    @property
    def key(self) -> str:
        return f"{self.kind}Reserved"

    @property
    def attribute(self) -> str:
        return f"{self.kind}_reserved"

    def amounts(self, capacity: Capacity, max_pods: int, disk_gib: int | None = None) -> dict[str, str]:
        cpus = ceil_div(capacity.cpu_millis, 1000)
        return self.formula(Shape(cpus, capacity.memory_bytes >> 20, max_pods, disk_gib))


def _banded(amount: int, bands: Sequence[tuple[int, int]]) -> int:
    """The sum, over `(upper edge, rate)` bands, of the rate times the part of `amount` in that band."""
    lowers = (0, *(upper for upper, _ in bands))
    return sum(rate * max(0, min(amount, upper) - lower) for lower, (upper, rate) in zip(lowers, bands))


def _ladder_millis(cpus: int) -> int:
    return _banded(cpus, ((1, 600), (2, 100), (4, 50), (_REST, 25))) // 10


def _eks(shape: Shape) -> dict[str, str]:
    mib = 255 + 11 * shape.max_pods
    return {"cpu": f"{_ladder_millis(shape.cpus)}m", "memory": f"{mib}Mi", "ephemeral-storage": "1Gi"}


def _gke(shape: Shape) -> dict[str, str]:
    # The edges are thousands of MiB, not GiB, as in Google's own predictor.
    percents = ((4000, 25), (8000, 20), (16_000, 10), (128_000, 6), (_REST, 2))
    mib = _banded(shape.memory_mib, percents) // 100 if shape.memory_mib > 1000 else 255
    millis = _ladder_millis(shape.cpus) + (400 if shape.max_pods > 110 else 0)
    amounts = {"cpu": f"{millis}m", "memory": f"{mib}Mi"}
    if disk := shape.disk_gib:
        # Floating point, as in the predictor: it gives a 180 GiB disk one GiB less than exact sums would.
        amounts["ephemeral-storage"] = f"{min(disk // 2, 6 + int(0.35 * disk), 100)}Gi"
    return amounts


def _aks(shape: Shape) -> dict[str, str]:
    millis = _banded(shape.cpus, ((1, 60), (2, 40), (4, 20), (_REST, 10)))
    return {"cpu": f"{millis}m", "memory": f"{min(20 * shape.max_pods + 50, shape.memory_mib // 4)}Mi"}


def _openshift(shape: Shape) -> dict[str, str]:
    millis = max(500, (60 + 12 * (shape.cpus - 1) + 5) // 10 * 10)
    gib = shape.memory_mib >> 10
    hundredths = 100 + 6 * max(0, gib - 8) if gib <= 128 else 772 + 2 * (gib - 120)
    return {"cpu": f"{millis}m", "memory": f"{(hundredths + 50) // 100}Gi", "ephemeral-storage": "1Gi"}


PRESETS: Mapping[str, Preset] = {
    "eks": Preset("kube", _eks),
    "gke": Preset("kube", _gke),
    "aks": Preset("kube", _aks),
    "openshift": Preset("system", _openshift),
}


def parse_preset(name: object) -> str:
    with located("preset"):
        return parse_choice(str(name), PRESETS)
