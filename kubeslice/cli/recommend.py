"""`kubeslice recommend`."""

from __future__ import annotations

import click

from kubeslice.cli.options import capacity_option, output_option
from kubeslice.cli.output import findings_json, print_json, print_kubelet_config, print_lines, say, table
from kubeslice.config.export import KubeletConfiguration
from kubeslice.findings import warning
from kubeslice.model.capacity import Capacity
from kubeslice.model.parsed_settings import DEFAULT_MAX_PODS
from kubeslice.model.plan import Allocatable
from kubeslice.model.presets import PRESETS
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.sizing.presets import Recommendation, size_presets

_HEADING = ["Preset", "Reserves", "CPU", "Memory", "Storage", "Allocatable CPU", "Allocatable memory"]


@click.command()
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Print this one as a KubeletConfiguration.")
@click.option(
    "--max-pods",
    type=click.IntRange(0, 2**31 - 1),
    default=DEFAULT_MAX_PODS,
    metavar="N",
    help="The most pods that the node will run (default 110).",
)
@click.option("--disk", metavar="SIZE", help="The boot disk, such as 100Gi: gke reserves storage by it.")
@capacity_option
@output_option()
def recommend(
    preset: str | None, max_pods: int, disk: str | None, capacity: dict[str, str], output: str
) -> None:
    """Suggest reservations for this or another machine.

    With no --preset, compare them all by the allocatable that each leaves.
    """
    choices = size_presets(preset, capacity, max_pods, disk)
    machine, max_pods = choices[0].desired.capacity, choices[0].desired.settings.max_pods
    if preset:
        (choice,) = choices
        comments = [
            f"Preset {preset}, for {_size(machine)}.",
            f"It leaves {_size(choice.allocatable)} allocatable.",
        ]
        print_kubelet_config(
            KubeletConfiguration({"maxPods": max_pods, choice.key: choice.amounts}, comments), output
        )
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
