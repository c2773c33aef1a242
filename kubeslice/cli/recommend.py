"""`kubeslice recommend`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click

from kubeslice.cli.options import capacity_option, output_option
from kubeslice.cli.output import findings_json, print_json, print_lines, say, table
from kubeslice.config.settings import API_VERSION, KIND, Settings
from kubeslice.config.validation import parse_settings
from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import error, warning
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults, raise_if_invalid
from kubeslice.model.plan import allocatable
from kubeslice.model.presets import PRESETS
from kubeslice.model.quantity import parse_amount, show_bytes, show_millis
from kubeslice.model.tree import SliceTree

_HEADING = ["Preset", "Reserves", "CPU", "Memory", "Storage", "Allocatable CPU", "Allocatable memory"]


@click.command()
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Print this one as a KubeletConfiguration.")
@click.option(
    "--max-pods",
    type=click.IntRange(0, 2**31 - 1),
    default=Settings().max_pods,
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
    machine, disk_gib = Machine().capacity(capacity), _whole_gib(disk) if disk is not None else None
    names = [preset] if preset else list(PRESETS)
    amounts = {name: PRESETS[name].amounts(machine, max_pods, disk_gib) for name in names}
    layouts = {name: _tree(name, amounts[name], max_pods, machine) for name in names}
    if preset:
        say(raise_if_invalid(layouts[preset]))
        config = {"apiVersion": API_VERSION, "kind": KIND, "maxPods": max_pods}
        if output == "json":
            click.echo(json.dumps({**config, PRESETS[preset].key: amounts[preset]}, indent=2))
        else:
            print_lines(_yaml_lines(preset, config, amounts[preset], layouts[preset]))
    elif output == "json":
        presets = [_fields(name, amounts[name], layouts[name]) for name in names]
        size = {"cpu_millis": machine.cpu_millis, "memory_bytes": machine.memory_bytes}
        print_json(capacity=size, max_pods=max_pods, presets=presets)
    else:
        rows = [_row(name, amounts[name], layouts[name]) for name in names]
        title = f"For {_size(machine.cpu_millis, machine.memory_bytes)}, with up to {max_pods} pods"
        print_lines([title, "", *table([_HEADING, *rows], left=(0, 1))])
        for name in names:
            faults = find_faults(layouts[name])
            say(warning(each.code, f"{name}: {each.message}", "choose another preset") for each in faults)


def _whole_gib(size: str) -> int:
    try:
        gib = parse_amount("ephemeral-storage", size).value >> 30
    except BadValueError as fault:
        raise InputError(fault.at("--disk")) from None
    if not gib:
        raise InputError(error("bad-value", f"--disk: {size} is less than 1Gi", "write it like 100Gi"))
    return gib


def _tree(name: str, amounts: Mapping[str, str], max_pods: int, machine: Capacity) -> SliceTree:
    reserved: dict[str, Any] = {f"{PRESETS[name].kind}_reserved": amounts}
    return SliceTree(parse_settings(Settings(max_pods=max_pods, **reserved)), machine, 2)


def _size(cpu_millis: int, memory_bytes: int) -> str:
    return f"cpu={show_millis(cpu_millis)}, memory={show_bytes(memory_bytes)}"


def _yaml_lines(
    name: str, config: Mapping[str, object], amounts: Mapping[str, str], tree: SliceTree
) -> Iterator[str]:
    has, left = tree.capacity, allocatable(tree)
    yield f"# Preset {name}, for {_size(has.cpu_millis, has.memory_bytes)}."
    yield f"# It leaves {_size(left.cpu_millis, left.memory_bytes)} allocatable."
    yield from (f"{key}: {value}" for key, value in config.items())
    yield f"{PRESETS[name].key}:"
    yield from (f'  {resource}: "{amount}"' for resource, amount in amounts.items())


def _row(name: str, amounts: Mapping[str, str], tree: SliceTree) -> list[str]:
    left = allocatable(tree)
    reserved = (amounts.get(resource, "-") for resource in ("cpu", "memory", "ephemeral-storage"))
    return [name, PRESETS[name].key, *reserved, show_millis(left.cpu_millis), show_bytes(left.memory_bytes)]


def _fields(name: str, amounts: Mapping[str, str], tree: SliceTree) -> dict[str, object]:
    left = allocatable(tree)
    return {
        "name": name,
        PRESETS[name].key: amounts,
        "allocatable": {"cpu_millis": left.cpu_millis, "memory_bytes": left.memory_bytes},
        "findings": findings_json(find_faults(tree)),
    }
