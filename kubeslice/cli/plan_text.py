"""A plan as it is printed, for `plan`, `apply` and `install`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kubeslice.cli.output import (
    table,
    tree_branches,
)
from kubeslice.findings import printable
from kubeslice.model.capacity import HUGEPAGES_PREFIX, Capacity
from kubeslice.model.limits import (
    CPU_SHARE,
    LIMITS,
    MEMORY_CAP,
    QUOTA,
    show_value,
)
from kubeslice.model.names import ROOT, SYSTEM_SLICE, SliceName
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import Allocatable, Plan
from kubeslice.model.protection import OOMD_SETTING
from kubeslice.model.quantity import Quantity, show_bytes, show_millis
from kubeslice.model.tree import Slice, SliceTree

# Every node has these slices besides the planned ones, and they compete for CPU at the default weight.
_NEIGHBOURS = (SYSTEM_SLICE, SliceName("user"))


def plan_lines(plan: Plan, tree: SliceTree, in_force: Mapping[str, int | None] | None = None) -> list[str]:
    """`in_force` has the CPU weights of the slices at the top of a live systemd's tree."""
    lines = [*_budget(plan, tree), "", *_tree(plan, in_force)]
    if tree.protects:
        lines.append(f"`kubeslice install` also gives each daemon {OOMD_SETTING}, against systemd-oomd.")
    return lines


def allocatable_lines(before: Allocatable, after: Allocatable) -> list[str]:
    def row(title: str, of: Allocatable) -> list[str]:
        storage = "" if of.ephemeral_storage_bytes is None else show_bytes(of.ephemeral_storage_bytes)
        return [
            title,
            show_millis(of.cpu_millis),
            show_bytes(of.memory_bytes),
            str(of.pids),
            storage,
            str(of.pods),
        ]

    return table(
        [
            ["Allocatable", "CPU", "Memory", "PIDs", "Storage", "Pods"],
            row("before", before),
            row("after", after),
        ]
    )


def amounts_json(of: Capacity | Allocatable) -> dict[str, object]:
    pages = {
        f"{HUGEPAGES_PREFIX}{Quantity.of(size)}": amount for size, amount in of.hugepages.items() if amount
    }
    amounts = {
        "cpu_millis": of.cpu_millis,
        "memory_bytes": of.memory_bytes,
        "pids": of.pids,
        "hugepages": pages,
        "ephemeral_storage_bytes": of.ephemeral_storage_bytes,
        "pods": of.pods if isinstance(of, Allocatable) else None,
    }
    return {name: amount for name, amount in amounts.items() if amount is not None}


def _budget(plan: Plan, tree: SliceTree) -> list[str]:
    def row(
        title: str, cpu_millis: int, memory_bytes: int, pids: int, storage_bytes: int | None
    ) -> list[str]:
        cells = [(cpu_millis, show_millis), (memory_bytes, show_bytes), (pids, str)]
        if tree.has_storage:
            cells.append((storage_bytes or 0, show_bytes))
        return [title, *(show(amount) if amount or title[0] != "-" else "" for amount, show in cells)]

    def total(title: str, of: Capacity | Allocatable) -> list[str]:
        return row(title, of.cpu_millis, of.memory_bytes, of.pids, of.ephemeral_storage_bytes)

    rows = [
        ["", "CPU", "Memory", "PIDs", *(["Storage"] if tree.has_storage else [])],
        total("  capacity", plan.capacity),
    ]
    for reservation in tree.settings.reservations:
        amounts = (reservation.amount(resource).value for resource in ("memory", "pid", STORAGE))
        rows.append(row(f"- {reservation.title}", reservation.amount("cpu").millis, *amounts))
    rows.append(
        row("- hard eviction", 0, tree.hard_eviction("memory").value, 0, tree.hard_eviction(STORAGE).value)
    )
    rows.append(row("- huge pages", 0, sum(plan.capacity.hugepages.values()), 0, 0))
    rows.append(total("= allocatable", plan.allocatable))
    return table([cells for cells in rows if any(cells[1:])])


def _tree(plan: Plan, in_force: Mapping[str, int | None] | None) -> list[str]:
    version = plan.cgroup_version
    share = CPU_SHARE[version]
    slices = {wanted.name: wanted for wanted in plan.slices}
    planned = {name: slices[name].limits.get(share) for name in slices if name.parent == ROOT}
    neighbours = dict.fromkeys(_NEIGHBOURS) if not in_force else {}
    actual = {SliceName.of_unit(unit): weight for unit, weight in (in_force or {}).items()}
    top = {**neighbours, **planned, **actual}
    weights = {name: weight or LIMITS[share].default or 0 for name, weight in top.items()}
    names = [*slices, *(name for name in top if name not in slices)]
    columns = [QUOTA, MEMORY_CAP[version], "MemoryHigh", "MemoryMin", "MemoryLow"]
    columns += ["MemorySwapMax", "IOWeight", "TasksMax"]
    rows: list[Sequence[str]] = [
        [f"-.slice (cgroup v{version})", share, "Busy CPU", "CPUQuota", *columns[1:], ""],
    ]
    by_path = {name.path: name for name in names}
    for path, branches in tree_branches(by_path).items():
        name = by_path[path]
        wanted = slices.get(name) or Slice(name, "parent", {})
        values = [top.get(name, wanted.limits.get(share)), *map(wanted.limits.get, columns)]
        cells = [
            "" if value is None else show_value(key, value) for key, value in zip((share, *columns), values)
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
