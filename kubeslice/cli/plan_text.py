"""A plan for people: where the capacity goes, and the tree."""

from __future__ import annotations

from collections.abc import Sequence

from kubeslice.cli.output import table, tree
from kubeslice.findings import printable
from kubeslice.model.limits import CPU_SHARE, LIMITS, MEMORY_CAP, QUOTA, show_value
from kubeslice.model.names import ROOT, SYSTEM_SLICE, SliceName
from kubeslice.model.plan import Plan, hard_eviction_memory
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.model.slices import Layout, Slice

# Every node has these beside the planned slices, and they compete for CPU at the default weight.
_NEIGHBOURS = (SYSTEM_SLICE, SliceName("user"))


def plan_lines(plan: Plan, layout: Layout) -> list[str]:
    return [*_budget(plan, layout), "", *_tree(plan)]


def _budget(plan: Plan, layout: Layout) -> list[str]:
    def row(title: str, cpu_millis: int, memory_bytes: int, pids: int) -> list[str]:
        cells = ((cpu_millis, show_millis), (memory_bytes, show_bytes), (pids, str))
        return [title, *(show(amount) if amount or title[0] != "-" else "" for amount, show in cells)]

    capacity, allocatable = plan.capacity, plan.allocatable
    rows = [
        ["", "CPU", "Memory", "PIDs"],
        row("  capacity", capacity.cpu_millis, capacity.memory_bytes, capacity.pids),
    ]
    for each in layout.policy.reservations:
        amounts = each.amount("cpu").millis, each.amount("memory").value, each.amount("pid").value
        rows.append(row(f"- {each.title}", *amounts))
    rows.append(row("- hard eviction", 0, hard_eviction_memory(layout).value, 0))
    rows.append(row("- huge pages", 0, sum(capacity.hugepages.values()), 0))
    rows.append(row("= allocatable", allocatable.cpu_millis, allocatable.memory_bytes, allocatable.pids))
    return table([each for each in rows if any(each[1:])])


def _tree(plan: Plan) -> list[str]:
    version = plan.cgroup_version
    share = CPU_SHARE[version]
    slices = {each.name: each for each in plan.slices}
    names = [*slices, *(name for name in _NEIGHBOURS if name not in slices)]
    weights = {
        name: (slices[name].limits.get(share) if name in slices else None) or LIMITS[share].default or 0
        for name in names
        if name.parent == ROOT
    }
    columns = [QUOTA, MEMORY_CAP[version], "MemoryHigh", "MemoryMin", "MemoryLow", "TasksMax"]
    rows: list[Sequence[str]] = [
        [f"-.slice (cgroup v{version})", share, "Busy CPU", "CPUQuota", *columns[1:], ""],
    ]
    by_path = {name.path: name for name in names}
    for path, branches in tree(by_path).items():
        name = by_path[path]
        wanted = slices.get(name) or Slice(name, "parent", {})
        cells = [
            show_value(key, value) if (value := wanted.limits.get(key)) else "" for key in (share, *columns)
        ]
        busy = f"{weights[name] / sum(weights.values()):.0%}" if name in weights else ""
        note = _note(wanted) if name in slices else "not managed"
        rows.append([branches + name.unit, cells[0], busy, *cells[1:], note])
    lines = table(rows, left=(0, len(rows[0]) - 1))
    return [
        *lines,
        f"Busy CPU: the share of each when all want more. An unset {share} is {LIMITS[share].default}.",
    ]


def _note(wanted: Slice) -> str:
    if wanted.pod:
        return printable(f"{wanted.pod.namespace}/{wanted.pod.name}")
    return wanted.role if wanted.role.endswith("reserved") else ""
