"""`kubeslice plan`."""

from __future__ import annotations

import click

from kubeslice.cli.options import input_options, output_option, pods_option, read_inputs
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, say, table
from kubeslice.cli.plan_text import plan_lines
from kubeslice.config.dropin import kubelet_dropin
from kubeslice.config.explain import explain
from kubeslice.config.inputs import Inputs
from kubeslice.config.manifests import parse_pods, read_pods
from kubeslice.findings import errors_in
from kubeslice.host.host import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import HUGEPAGES_PREFIX, Capacity
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.plan import Allocatable, Plan, make_plan
from kubeslice.model.quantity import Quantity


@click.command()
@pods_option
@click.option("--cgroup-version", type=click.IntRange(1, 2), metavar="1|2", help="Default: this machine's.")
@click.option("--explain", "explained", is_flag=True, help="Show where each setting came from.")
@click.option("--kubelet-config", is_flag=True, help="Print the kubelet drop-in that matches the plan.")
@output_option()
@input_options
def plan(
    inputs: Inputs,
    pods: str | None,
    cgroup_version: CgroupVersion | None,
    explained: bool,
    kubelet_config: bool,
    output: str,
) -> None:
    """Show the wanted tree and what is allocatable.

    It needs no root and no systemd, and with --capacity it plans for any machine.
    """
    inputs, settings = read_inputs(inputs)
    layout = lay_out(settings, Machine(), inputs.capacity, cgroup_version)
    listed = read_pods(pods) if pods is not None else parse_pods(())
    planned = make_plan(layout, listed.pods, listed.findings)
    files = settings.provenance.files
    if kubelet_config:
        print_lines([f"# {files_line(files)}", *kubelet_dropin(layout).splitlines()])
    elif output == "json":
        fields = {**_fields(planned), "files": files}
        if explained:
            fields["settings"] = [dict(zip(("key", "value", "origin"), row)) for row in explain(settings)]
        print_json(**fields)
    else:
        lines = [files_line(files), "", *plan_lines(planned, layout)]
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
            {"unit": each.unit, "path": each.path, "properties": each.properties} for each in planned.slices
        ],
        "capacity": _amounts(planned.capacity),
        "allocatable": {**_amounts(planned.allocatable), "pods": planned.allocatable.pods},
        "findings": findings_json(planned.findings),
    }


def _amounts(of: Capacity | Allocatable) -> dict[str, object]:
    pages = {
        f"{HUGEPAGES_PREFIX}{Quantity.of(size)}": amount for size, amount in of.hugepages.items() if amount
    }
    return {"cpu_millis": of.cpu_millis, "memory_bytes": of.memory_bytes, "pids": of.pids, "hugepages": pages}
