"""`kubeslice plan`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import click

from kubeslice.cli.options import (
    input_options,
    kubelet_version_option,
    output_option,
    pods_option,
    root_option,
)
from kubeslice.cli.output import (
    files_line,
    findings_json,
    print_json,
    print_kubelet_config,
    print_lines,
    say,
    table,
    tree_branches,
)
from kubeslice.config.export import explain, kubelet_dropin
from kubeslice.findings import errors_in, printable
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.kubelet_program import node_kubelet_version
from kubeslice.inputs.resolve import resolve
from kubeslice.manifests.lists import read_pods
from kubeslice.model.capacity import HUGEPAGES_PREFIX, Capacity
from kubeslice.model.limits import (
    CPU_SHARE,
    FLOOR_OF_MEMBERS,
    LIMITS,
    MEMORY_CAP,
    QUOTA,
    CgroupVersion,
    show_value,
)
from kubeslice.model.names import ROOT, SYSTEM_SLICE, SliceName
from kubeslice.model.parsed_settings import STORAGE, KubeletVersion
from kubeslice.model.plan import Allocatable, Plan
from kubeslice.model.protection import OOMD_SETTING
from kubeslice.model.quantity import Quantity, show_bytes, show_millis
from kubeslice.model.tree import Slice, SliceTree
from kubeslice.planning import plan_for

# Every node has these beside the planned slices, and they compete for CPU at the default weight.
_NEIGHBOURS = (SYSTEM_SLICE, SliceName("user"))


@click.command()
@pods_option
@click.option("--cgroup-version", type=click.IntRange(1, 2), metavar="1|2", help="Default: this machine's.")
@click.option("--explain", "explained", is_flag=True, help="Show where each setting came from.")
@click.option("--kubelet-config", is_flag=True, help="Print the kubelet drop-in that matches the plan.")
@root_option
@kubelet_version_option
@output_option()
@input_options
def plan(
    inputs: Inputs,
    pods: str | None,
    cgroup_version: CgroupVersion | None,
    explained: bool,
    kubelet_config: bool,
    root: str,
    kubelet_version: KubeletVersion | None,
    output: str,
) -> None:
    """Show the wanted tree and what is allocatable.

    It needs no root and no systemd, and with --capacity it plans for any machine.
    """
    desired = resolve(inputs, root=root, allow_image=True)
    if kubelet_config and not kubelet_version:
        kubelet_version = node_kubelet_version(desired.machine)
    desired = desired.for_kubelet(kubelet_version)
    planned = plan_for(desired, () if pods is None else read_pods(pods), cgroup_version)
    files, settings, tree = desired.files, desired.written, desired.tree(cgroup_version)
    if kubelet_config:
        print_kubelet_config(kubelet_dropin(settings, desired.settings, tree.version), output)
    elif output == "json":
        fields = {**_fields(planned), "files": files}
        if explained:
            fields["settings"] = [dict(zip(("key", "value", "origin"), row)) for row in explain(settings)]
        print_json(**fields)
    else:
        lines = [files_line(files), "", *plan_lines(planned, tree)]
        if explained:
            lines += ["", *table([["Setting", "Value", "From"], *explain(settings)], left=(0, 1, 2))]
        print_lines(lines)
    say(planned.findings)
    if errors_in(planned.findings):
        raise SystemExit(2)


def _fields(planned: Plan) -> dict[str, object]:
    return {
        "cgroup_version": planned.cgroup_version,
        "slices": [
            {"unit": wanted.unit, "path": wanted.path, "properties": wanted.properties}
            for wanted in planned.slices
        ],
        "capacity": _amounts(planned.capacity),
        "allocatable": {**_amounts(planned.allocatable), "pods": planned.allocatable.pods},
        "findings": findings_json(planned.findings),
    }


def _amounts(of: Capacity | Allocatable) -> dict[str, object]:
    pages = {
        f"{HUGEPAGES_PREFIX}{Quantity.of(size)}": amount for size, amount in of.hugepages.items() if amount
    }
    amounts = {
        "cpu_millis": of.cpu_millis,
        "memory_bytes": of.memory_bytes,
        "pids": of.pids,
        "hugepages": pages,
    }
    storage = of.ephemeral_storage_bytes
    return amounts if storage is None else {**amounts, "ephemeral_storage_bytes": storage}


def plan_lines(plan: Plan, tree: SliceTree, in_force: Mapping[str, int | None] | None = None) -> list[str]:
    """`in_force` has the CPU weights of the slices at the top of a live systemd's tree."""
    lines = [*_budget(plan, tree), "", *_tree(plan, in_force)]
    if tree.settings.protect == "full" and tree.version == 2:
        lines.append(f"`kubeslice install` also gives each daemon {OOMD_SETTING}, against systemd-oomd.")
    return lines


def _budget(plan: Plan, tree: SliceTree) -> list[str]:
    def row(
        title: str, cpu_millis: int, memory_bytes: int, pids: int, storage_bytes: int | None
    ) -> list[str]:
        cells = [(cpu_millis, show_millis), (memory_bytes, show_bytes), (pids, str)]
        cells += [(storage_bytes or 0, show_bytes)] * tree.has_storage
        return [title, *(show(amount) if amount or title[0] != "-" else "" for amount, show in cells)]

    def total(title: str, of: Capacity | Allocatable) -> list[str]:
        return row(title, of.cpu_millis, of.memory_bytes, of.pids, of.ephemeral_storage_bytes)

    rows = [
        ["", "CPU", "Memory", "PIDs", *["Storage"] * tree.has_storage],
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
    found = {SliceName.of_unit(unit): weight for unit, weight in (in_force or {}).items()}
    top = {**neighbours, **planned, **found}
    weights = {name: weight or LIMITS[share].default or 0 for name, weight in top.items()}
    names = [*slices, *(name for name in top if name not in slices)]
    columns = [QUOTA, MEMORY_CAP[version], "MemoryHigh", "MemoryMin", FLOOR_OF_MEMBERS, "MemoryLow"]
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
