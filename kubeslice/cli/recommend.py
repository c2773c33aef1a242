"""`kubeslice recommend` and `kubeslice sample`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence

import click

from kubeslice.cli.options import capacity_option, output_option, root_option
from kubeslice.cli.output import (
    findings_json,
    print_json,
    print_kubelet_config,
    print_lines,
    progress_bar,
    say,
    show_duration,
    table,
)
from kubeslice.config.export import KubeletConfiguration
from kubeslice.findings import printable, warning
from kubeslice.model.capacity import Capacity
from kubeslice.model.headroom import Estimate
from kubeslice.model.plan import Allocatable
from kubeslice.model.presets import PRESETS
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.sizing.measured import Sizing, recommend_measured, record_sample
from kubeslice.sizing.presets import Recommendation, pod_limit_of_node, size_presets

_HEADING = ["Preset", "Reserves", "CPU", "Memory", "Storage", "Allocatable CPU", "Allocatable memory"]


@click.command()
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Print this one as a KubeletConfiguration.")
@click.option("--measured", is_flag=True, help="Size from what this node really uses.")
@click.option(
    "--for", "seconds", type=float, metavar="SECONDS", help="Measure for this long, and ignore the history."
)
@click.option(
    "--history",
    "histories",
    multiple=True,
    type=click.Path(),
    help="Size for the nodes whose histories are in this file or folder. Repeatable.",
)
@click.option(
    "--max-pods",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="The most pods that the node will run (default: this node's limit).",
)
@click.option("--disk", metavar="SIZE", help="The boot disk, such as 100Gi: gke reserves storage by it.")
@capacity_option
@root_option
@output_option()
def recommend(
    preset: str | None,
    measured: bool,
    seconds: float | None,
    histories: Sequence[str],
    max_pods: int | None,
    disk: str | None,
    capacity: dict[str, str],
    root: str,
    output: str,
) -> None:
    """Suggest reservations for this or another machine.

    With neither --measured nor --preset, compare the presets by the allocatable that each leaves.
    """
    if measured and (preset or disk or capacity):
        raise click.UsageError(
            "--preset, --disk and --capacity are for presets, and cannot be used with --measured."
        )
    if not measured and (seconds is not None or histories or root):
        raise click.UsageError("--for, --history and --root need --measured.")
    if measured:
        _recommend_measured(seconds, histories, max_pods, root, output)
    else:
        _recommend_presets(preset, max_pods, disk, capacity, output)


@click.command()
@root_option
def sample(root: str) -> None:
    """Add the node's present use to the history that `recommend --measured` reads.

    The timer of `install --timer` runs this.
    """
    print_lines([f"Recorded a sample in {printable(record_sample(root=root))}."])


def _recommend_measured(
    seconds: float | None, histories: Sequence[str], max_pods: int | None, root: str, output: str
) -> None:
    with progress_bar("Measuring") as progress:
        sizing = asyncio.run(
            recommend_measured(
                seconds=seconds, histories=histories, max_pods=max_pods, root=root, progress=progress
            )
        )
    click.echo("\n".join(sizing_lines(sizing)), err=True)
    say(sizing.findings)
    config = sizing.config
    values = {
        # maxPods is printed only if it was asked for, since a node's limit may come from its IP addresses.
        **({"maxPods": max_pods} if max_pods else {}),
        "kubeReserved": config.kube_reserved,
        "systemReserved": config.system_reserved,
    }
    comments = [headline(sizing), f"It leaves {_size(sizing.allocatable)} allocatable."]
    print_kubelet_config(KubeletConfiguration(values, comments), output)


def _recommend_presets(
    preset: str | None, asked_pods: int | None, disk: str | None, capacity: dict[str, str], output: str
) -> None:
    choices = size_presets(
        preset, capacity, pod_limit_of_node(capacity) if asked_pods is None else asked_pods, disk
    )
    machine, max_pods = choices[0].desired.capacity, choices[0].desired.settings.max_pods
    if preset:
        (choice,) = choices
        comments = [
            f"Preset {preset}, for {_size(machine)}, with up to {max_pods} pods.",
            f"It leaves {_size(choice.allocatable)} allocatable.",
        ]
        limit = {} if asked_pods is None else {"maxPods": max_pods}
        print_kubelet_config(KubeletConfiguration({**limit, choice.key: choice.amounts}, comments), output)
        say(choice.findings)
    elif output == "json":
        print_json(capacity=_amounts(machine), max_pods=max_pods, presets=list(map(_fields, choices)))
    else:
        title = f"For {_size(machine)}, with up to {max_pods} pods"
        print_lines([title, "", *table([_HEADING, *map(_row, choices)], left=(0, 1))])
        say(
            warning(fault.code, f"{choice.preset}: {fault.message}", "choose another preset")
            for choice in choices
            for fault in choice.findings
        )


def _size(of: Capacity | Allocatable) -> str:
    return f"cpu={show_millis(of.cpu_millis)}, memory={show_bytes(of.memory_bytes)}"


def _amounts(of: Capacity | Allocatable) -> dict[str, int]:
    return {"cpu_millis": of.cpu_millis, "memory_bytes": of.memory_bytes}


def _row(choice: Recommendation) -> list[str]:
    reserved = (choice.amounts.get(resource, "-") for resource in ("cpu", "memory", "ephemeral-storage"))
    left = show_millis(choice.allocatable.cpu_millis), show_bytes(choice.allocatable.memory_bytes)
    return [choice.preset, choice.key, *reserved, *left]


def _fields(choice: Recommendation) -> dict[str, object]:
    return {
        "name": choice.preset,
        choice.key: choice.amounts,
        "allocatable": _amounts(choice.allocatable),
        "findings": findings_json(choice.findings),
    }


def headline(sizing: Sizing) -> str:
    nodes = f"{sizing.nodes} nodes" if sizing.nodes > 1 else "this node"
    return (
        f"Measured {nodes} for {show_duration(sizing.seconds)}, in {sizing.samples} samples with up to "
        f"{sizing.most_pods_seen} pods. Confidence: {sizing.confidence}."
    )


def sizing_lines(sizing: Sizing) -> Iterator[str]:
    heading = ["", "Measured", "Each pod", f"With {sizing.max_pods} pods", "Margin", "Reserve"]
    yield from (headline(sizing), "", *table([heading, *map(_estimate_row, sizing.estimates)]))
    if not all(estimate.is_per_pod_measured for estimate in sizing.estimates):
        yield "* A typical figure, since the samples do not show what a pod costs on this node."

    recommended = sizing.allocatable
    rows = [["Allocatable", "CPU", "Memory", "CPU gained", "Memory gained"]]
    rows.append(
        ["as recommended", f"{recommended.cpu_millis}m", _mebibytes(recommended.memory_bytes), "", ""]
    )
    for name, other in sizing.alternatives.items():
        gains = (
            f"{recommended.cpu_millis - other.cpu_millis:+}m",
            _mebibytes(recommended.memory_bytes - other.memory_bytes, "+"),
        )
        title = name if name == "now" else f"preset {name}"
        rows.append([title, f"{other.cpu_millis}m", _mebibytes(other.memory_bytes), *gains])
    yield from ("", *table(rows), "")


def _estimate_row(estimate: Estimate) -> list[str]:
    def show(amount: float) -> str:
        if estimate.resource == "memory":
            return f"{round(amount / 2**20, 1):g}Mi" if amount < 10 * 2**20 else _mebibytes(amount)
        return f"{round(amount, 1):g}" + ("m" if estimate.resource == "cpu" else "")

    return [
        f"{estimate.reservation}.{estimate.resource}",
        show(estimate.measured),
        show(estimate.per_pod) + (" " if estimate.is_per_pod_measured else "*"),
        show(estimate.projected),
        f"{estimate.margin:.0%}",
        estimate.quantity,
    ]


def _mebibytes(amount: float, sign: str = "") -> str:
    return f"{amount / 2**20:{sign}.0f}Mi"
