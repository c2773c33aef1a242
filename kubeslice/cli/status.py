"""`kubeslice status`."""

from __future__ import annotations

import asyncio
import json
import posixpath
from collections.abc import Callable, Sequence

import click

from kubeslice.cli.options import input_options, output_option, read_inputs, target_options
from kubeslice.cli.output import (
    JSON_VERSION,
    files_line,
    has_unicode,
    print_lines,
    say,
    styled,
    table,
    tree_branches,
)
from kubeslice.cli.prometheus import metric_lines
from kubeslice.cli.target import Target
from kubeslice.errors import DeadlineError, UnavailableError
from kubeslice.findings import info, printable, warning
from kubeslice.inputs.discovery import Inputs
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.model.eviction import show_signal
from kubeslice.model.fit import raise_if_invalid
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import Summary
from kubeslice.usage.meter import Meter
from kubeslice.usage.status import Row, rows_of, thresholds_of

_BAR_WIDTH = 8
_HEADINGS = ("CPU", "of", "", "Memory", "of", "", "Swap", "Tasks", "OOM", "Throttled", "Stalled")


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
    tree = lay_out(settings, machine, inputs.capacity, None)
    raise_if_invalid(tree)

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
        meter, summary = asyncio.run(measure(Meter(tree, machine, Cgroups.of(machine), None)))

    files, rows = settings.provenance.files, rows_of(summary, meter.tree, meter.names.known)
    if output == "json":
        document = summary.as_dict()
        document["kubeslice"] = {"version": JSON_VERSION, "files": files, **document["kubeslice"]}
        click.echo(json.dumps(document, indent=2))
    elif output == "prometheus":
        lines = [f"# {files_line(files)}", *metric_lines(rows, summary, meter.tree)]
        click.echo("\n".join(lines).encode())  # UTF-8, whatever the locale
    else:
        print_lines([files_line(files), "", *status_lines(rows, summary, meter.tree)])
    if "pods" not in summary.system_containers:
        unit = tree.settings.kubepods.unit
        say([warning("slice-missing", f"{unit} does not exist", "run `kubeslice apply`", unit)])


def status_lines(rows: Sequence[Row], summary: Summary, tree: SliceTree) -> list[str]:
    by_path: dict[str, list[Row]] = {}
    for row in rows:
        by_path.setdefault(row.usage.path, []).append(row)
    lines = [[f"{printable(summary.node_name)} (cgroup v{tree.version})", *_HEADINGS]]
    for path, branches in {"/": "", **tree_branches(by_path)}.items():
        sharing = by_path.get(path, [])
        cells = _cells(sharing, tree) if sharing else [""] * len(_HEADINGS)
        lines.append([branches + printable(_title(path, sharing)), *cells])
    legend = (
        "Memory is the working set. Use is set against the limit, or else (*) the reservation or request."
    )
    return [*table(lines, left=(0, 3, 6)), legend, *_signals(summary, tree)]


def _title(path: str, sharing: Sequence[Row]) -> str:
    if pod := next((row.pod for row in sharing if row.pod), None):
        return f"{pod.namespace}/{pod.name}" if pod.name else f"pod {pod.uid}"
    name = posixpath.basename(path) or "-.slice"
    roles = [row.role for row in sharing if row.role != "tier" and row.role not in name]
    return f"{name} ({', '.join(roles)})" if roles else name


def _cells(sharing: Sequence[Row], tree: SliceTree) -> list[str]:
    usage = sharing[0].usage
    millis = None if usage.cpu_nanocores is None else usage.cpu_nanocores // 10**6
    cpu_limit = tree.capacity.cpu_millis if usage.path == "/" else usage.cpu_limit_millis
    reserved_millis = sum(row.reserved_millis or 0 for row in sharing)
    reserved_bytes = sum(row.reserved_bytes or 0 for row in sharing)
    throttled, periods = usage.cpu_throttled_periods, usage.cpu_periods
    stalled = usage.memory_psi["some"]["avg10"] if usage.memory_psi else 0
    return [
        *_against(millis, cpu_limit, reserved_millis, show_millis),
        *_against(usage.working_set_bytes, usage.memory_limit_bytes, reserved_bytes, show_bytes),
        show_bytes(usage.swap_bytes) if usage.swap_bytes else "",
        "" if usage.tasks is None else str(usage.tasks),
        styled(str(usage.oom_kills), fg="red") if usage.oom_kills else "",
        f"{throttled / periods:.0%}" if throttled and periods else "",
        f"{stalled:.1f}%" if stalled else "",
    ]


def _against(used: int | None, limit: int | None, reserved: int, show: Callable[[int], str]) -> list[str]:
    bound = limit or reserved
    shown = (show(bound) + ("" if limit else "*")) if bound else ""
    return [
        "" if used is None else show(used),
        shown,
        _bar(used / bound) if used is not None and bound else "",
    ]


def _bar(share: float) -> str:
    full, empty = "█░" if has_unicode() else "#."
    filled = min(_BAR_WIDTH, round(share * _BAR_WIDTH))
    colour = "red" if share >= 0.9 else "yellow" if share >= 0.75 else "green"
    return f"{styled(full * filled, fg=colour)}{empty * (_BAR_WIDTH - filled)} {share:4.0%}"


def _signals(summary: Summary, tree: SliceTree) -> list[str]:
    lines = [["Signal", "Available", "of", "Hard", "Soft", ""]]
    for signal, reading in summary.signals.items():
        levels = dict(thresholds_of(signal, summary, tree))
        amounts = (*reading, levels.get("hard"), levels.get("soft"))
        is_met = reading.available < max(levels.values(), default=0)
        cells = ("" if amount is None else show_signal(signal, amount) for amount in amounts)
        lines.append([signal, *cells, styled("under pressure", fg="red") if is_met else ""])
    return ["", *table(lines, left=(0, 5))] if summary.signals else []
