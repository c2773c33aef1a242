"""The account that `recommend --measured` gives of its figures."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.cli.output import show_duration, table
from kubeslice.model.headroom import Estimate
from kubeslice.sizing.measured import Sizing


def headline(sizing: Sizing) -> str:
    nodes = f"{sizing.nodes} nodes" if sizing.nodes > 1 else "this node"
    return (
        f"Measured {nodes} for {show_duration(sizing.seconds)}, in {sizing.samples} samples with up to "
        f"{sizing.most_pods_seen} pods. Confidence: {sizing.confidence}."
    )


def sizing_lines(sizing: Sizing) -> Iterator[str]:
    heading = ["", "Measured", "Each pod", f"With {sizing.max_pods} pods", "Margin", "Reserve"]
    yield from (headline(sizing), "", *table([heading, *map(_row, sizing.estimates)]))
    if not all(found.is_per_pod_measured for found in sizing.estimates):
        yield "* A usual figure, since the samples do not show this node's own."

    own = sizing.allocatable
    rows = [["Allocatable", "CPU", "Memory", "CPU gained", "Memory gained"]]
    rows.append(["as recommended", f"{own.cpu_millis}m", _mebibytes(own.memory_bytes), "", ""])
    for name, other in sizing.alternatives.items():
        gains = (
            f"{own.cpu_millis - other.cpu_millis:+}m",
            _mebibytes(own.memory_bytes - other.memory_bytes, "+"),
        )
        title = name if name == "now" else f"preset {name}"
        rows.append([title, f"{other.cpu_millis}m", _mebibytes(other.memory_bytes), *gains])
    yield from ("", *table(rows), "")


def _row(found: Estimate) -> list[str]:
    def show(amount: float) -> str:
        if found.resource == "memory":
            return f"{round(amount / 2**20, 1):g}Mi" if amount < 10 * 2**20 else _mebibytes(amount)
        return f"{round(amount, 1):g}" + "m" * (found.resource == "cpu")

    return [
        f"{found.reservation}.{found.resource}",
        show(found.measured),
        show(found.per_pod) + (" " if found.is_per_pod_measured else "*"),
        show(found.projected),
        f"{found.margin:.0%}",
        found.quantity,
    ]


def _mebibytes(amount: float, sign: str = "") -> str:
    return f"{amount / 2**20:{sign}.0f}Mi"
