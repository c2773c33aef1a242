"""`kubeslice status`."""

from __future__ import annotations

import asyncio
import json

import click

from kubeslice.cli.options import input_options, output_option, read_inputs, target_options
from kubeslice.cli.output import JSON_VERSION, files_line, print_lines, say
from kubeslice.cli.prometheus import metric_lines
from kubeslice.cli.status_text import status_lines
from kubeslice.cli.target import Target
from kubeslice.config.inputs import Inputs
from kubeslice.errors import DeadlineError, UnavailableError
from kubeslice.findings import info, warning
from kubeslice.host.host import lay_out
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.model.plan import require_sound
from kubeslice.model.usage import Summary
from kubeslice.usage.meter import Meter
from kubeslice.usage.status import rows_of


@click.command()
@click.option(
    "--interval",
    type=click.FloatRange(0, 3600),
    default=0.5,
    metavar="SECONDS",
    help="Measure CPU use over this long (default 0.5); 0 leaves it out.",
)
@output_option("prometheus")
@target_options
@input_options
def status(inputs: Inputs, target: Target, interval: float, output: str) -> None:
    """Show use beside limit and reservation.

    It changes nothing, and needs no root. Without a bus it reads cgroupfs alone.
    """
    inputs, settings = read_inputs(inputs)
    machine = Machine()
    layout = lay_out(settings, machine, inputs.capacity, None)
    require_sound(layout)

    async def measure(meter: Meter) -> tuple[Meter, Summary]:
        if interval > 0 and output != "prometheus":  # which takes rates from the counters itself
            await meter.summary()
            await asyncio.sleep(interval)
        return meter, await meter.summary()

    try:
        meter, summary = target.run(settings, inputs.capacity, lambda node: measure(node._meter))
    except (UnavailableError, DeadlineError) as failure:
        if target.user or target.sandbox:
            raise
        say([info("cgroupfs-only", f"{failure.findings[0].message}, so pods may be shown by UID alone")])
        meter, summary = asyncio.run(measure(Meter(layout, machine, Cgroups.of(machine), None)))

    files, rows = settings.provenance.files, rows_of(summary, meter.layout, meter.names.known)
    if output == "json":
        document = summary.as_dict()
        document["kubeslice"] = {"version": JSON_VERSION, "files": files, **document["kubeslice"]}
        click.echo(json.dumps(document, indent=2))
    elif output == "prometheus":
        lines = [f"# {files_line(files)}", *metric_lines(rows, summary, meter.layout)]
        click.echo("\n".join(lines).encode())  # UTF-8, whatever the locale
    else:
        print_lines([files_line(files), "", *status_lines(rows, summary, meter.layout)])
    if "pods" not in summary.system_containers:
        unit = layout.policy.kubepods.unit
        say([warning("slice-missing", f"{unit} does not exist", "run `kubeslice apply`", unit)])
