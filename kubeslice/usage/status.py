"""A summary's cgroups, each beside what is set aside for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubeslice.model.plan import allocatable
from kubeslice.model.pods import PodSlice
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import PodUsage, Summary, Usage


class Row(NamedTuple):
    role: str
    usage: Usage
    reserved_millis: int | None = None
    """A reservation, what is allocatable, or a pod's request. Likewise for memory."""
    reserved_bytes: int | None = None
    pod: PodUsage | None = None


def rows_of(summary: Summary, tree: SliceTree, pod_slices: Mapping[str, PodSlice]) -> list[Row]:
    rows = [Row("node", summary.node)]
    tiers = dict(summary.slices)
    for each in tree.settings.reservations:
        if usage := summary.slices.get(each.slice.unit):
            rows.append(Row(each.title, usage, each.amount("cpu").millis, each.amount("memory").value))
            tiers.pop(each.slice.unit, None)
    for_pods = allocatable(tree)
    for name, usage in summary.system_containers.items():
        rows.append(
            Row(name, usage, *((for_pods.cpu_millis, for_pods.memory_bytes) if name == "pods" else ()))
        )
    rows += [Row("tier", usage) for usage in tiers.values()]
    requests = {
        each.uid: (each.cpu_request_millis, each.memory_request_bytes) for each in pod_slices.values()
    }
    for uid, pod in summary.pods.items():
        rows.append(Row("pod", pod.usage, *requests.get(uid, (None, None)), pod))
    return rows


def thresholds_of(signal: str, summary: Summary, tree: SliceTree) -> Iterator[tuple[str, int]]:
    """The signal's `hard` and `soft` level, as far as it has them."""
    capacity = summary.signals[signal].capacity
    thresholds = [each for each in tree.settings.thresholds if each.signal == signal]
    for hardness, has_grace in (("hard", False), ("soft", True)):
        levels = [
            each.level.of(capacity).value for each in thresholds if bool(each.grace_seconds) == has_grace
        ]
        if levels:
            yield hardness, max(levels)
