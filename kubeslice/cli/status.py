"""`kubeslice status`."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable, Sequence

import click

from kubeslice.cli.options import input_options, output_option, root_option
from kubeslice.cli.output import (
    files_line,
    has_unicode,
    print_lines,
    say,
    show_duration,
    styled,
    table,
    tree_branches,
    verdict_lines,
)
from kubeslice.cli.prometheus import exposition, metric_lines
from kubeslice.cli.target import TargetOptions, target_options
from kubeslice.config.arguments import Inputs
from kubeslice.findings import errors_in, printable
from kubeslice.inputs.resolve import resolve
from kubeslice.model.capacity import Capacity
from kubeslice.model.eviction import show_signal
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.node_status import CgroupStatus, Status, Trend, measure_status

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
@root_option
@output_option("prometheus")
@target_options
@input_options
def status(inputs: Inputs, target: TargetOptions, interval: float, root: str, output: str) -> None:
    """Show use beside limit and reservation.

    It changes nothing, and needs no root. Without a bus it reads cgroupfs alone.
    """
    desired = resolve(inputs, root=root, allow_image=True)
    # Prometheus works out rates from the counters by itself.
    result = target.run(lambda on: measure_status(desired, on, 0 if output == "prometheus" else interval))
    if output == "json":
        click.echo(json.dumps(result.as_dict(), indent=2))
    elif output == "prometheus":
        click.echo(exposition([f"# {files_line(result.files)}", *metric_lines(result)]), nl=False)
    else:
        print_lines([files_line(result.files), "", *_lines(result)])
    say(result.findings)
    if errors_in(result.findings):
        raise SystemExit(2)


def _lines(result: Status) -> list[str]:
    by_path: dict[str, list[CgroupStatus]] = {}
    for row in result.cgroups:
        by_path.setdefault(row.usage.path, []).append(row)
    lines = [[f"{printable(result.summary.node_name)} (cgroup v{result.cgroup_version})", *_HEADINGS]]
    for path, branches in {"/": "", **tree_branches(by_path)}.items():
        sharing = by_path.get(path, [])
        cells = _cells(sharing, result.capacity) if sharing else [""] * len(_HEADINGS)
        lines.append([branches + printable(_title(path, sharing)), *cells])
    legend = (
        "Memory is the working set. Use is set against the limit, or else (*) the reservation or request."
    )
    use = [*table(lines, left=(0, 3, 6)), legend, *_signals(result), *_trends(result.trends)]
    return [*use, "", *verdict_lines(result.protection)]


def _title(path: str, sharing: Sequence[CgroupStatus]) -> str:
    if pod := next((row.pod for row in sharing if row.pod), None):
        return f"{pod.namespace}/{pod.name}" if pod.name else f"pod {pod.uid}"
    name = posixpath.basename(path) or "-.slice"
    roles = [row.role for row in sharing if row.role != "tier" and row.role not in name]
    return f"{name} ({', '.join(roles)})" if roles else name


def _cells(sharing: Sequence[CgroupStatus], capacity: Capacity) -> list[str]:
    usage = sharing[0].usage
    millis = None if usage.cpu_nanocores is None else usage.cpu_nanocores // 10**6
    cpu_limit = capacity.cpu_millis if usage.path == "/" else usage.cpu_limit_millis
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


def _signals(result: Status) -> list[str]:
    lines = [["Signal", "Available", "of", "Hard", "Soft", ""]]
    for signal, reading in result.summary.signals.items():
        levels = result.thresholds[signal]
        amounts = (*reading, levels.get("hard"), levels.get("soft"))
        is_met = reading.available < max(levels.values(), default=0)
        cells = ("" if amount is None else show_signal(signal, amount) for amount in amounts)
        lines.append([signal, *cells, styled("under pressure", fg="red") if is_met else ""])
    return ["", *table(lines, left=(0, 5))] if result.summary.signals else []


def _trends(trends: Sequence[Trend]) -> list[str]:
    if not trends:
        return []
    heights = "▁▂▃▄▅▆▇█" if has_unicode() else "_.-~=+*#"
    lines = [["Memory needed", f"Last {show_duration(trends[0].seconds)}", "Peak", "of", ""]]
    for role, _, peaks, reserved in trends:
        top = max(*peaks, reserved, 1)
        drawn = "".join(heights[peak * (len(heights) - 1) // top] for peak in peaks)
        lines.append([role, drawn, *_against(max(peaks), None, reserved, show_bytes)])
    return ["", *table(lines, left=(0, 1, 4))]
