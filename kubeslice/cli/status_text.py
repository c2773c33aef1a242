"""A summary for people: the tree with bars of use, and the eviction signals."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Sequence

from kubeslice.cli.output import has_unicode, styled, table, tree
from kubeslice.findings import printable
from kubeslice.model.pressure import show_signal
from kubeslice.model.quantity import show_bytes, show_millis
from kubeslice.model.slices import Layout
from kubeslice.model.usage import Summary
from kubeslice.usage.status import Row, thresholds_of

_BAR_WIDTH = 8
_HEADINGS = ("CPU", "of", "", "Memory", "of", "", "Swap", "Tasks", "OOM", "Throttled", "Stalled")


def status_lines(rows: Sequence[Row], summary: Summary, layout: Layout) -> list[str]:
    by_path: dict[str, list[Row]] = {}
    for row in rows:
        by_path.setdefault(row.usage.path, []).append(row)
    lines = [[f"{printable(summary.node_name)} (cgroup v{layout.version})", *_HEADINGS]]
    for path, branches in {"/": "", **tree(by_path)}.items():
        sharing = by_path.get(path, [])
        cells = _cells(sharing, layout) if sharing else [""] * len(_HEADINGS)
        lines.append([branches + printable(_title(path, sharing)), *cells])
    legend = (
        "Memory is the working set. Use is set against the limit, or else (*) the reservation or request."
    )
    return [*table(lines, left=(0, 3, 6)), legend, *_signals(summary, layout)]


def _title(path: str, sharing: Sequence[Row]) -> str:
    if pod := next((row.pod for row in sharing if row.pod), None):
        return f"{pod.namespace}/{pod.name}" if pod.name else f"pod {pod.uid}"
    name = posixpath.basename(path) or "-.slice"
    roles = [row.role for row in sharing if row.role != "tier" and row.role not in name]
    return f"{name} ({', '.join(roles)})" if roles else name


def _cells(sharing: Sequence[Row], layout: Layout) -> list[str]:
    usage = sharing[0].usage
    millis = None if usage.cpu_nanocores is None else usage.cpu_nanocores // 10**6
    cpu_limit = layout.capacity.cpu_millis if usage.path == "/" else usage.cpu_limit_millis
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


def _signals(summary: Summary, layout: Layout) -> list[str]:
    lines = [["Signal", "Available", "of", "Hard", "Soft", ""]]
    for signal, reading in summary.signals.items():
        levels = dict(thresholds_of(signal, summary, layout))
        amounts = (*reading, levels.get("hard"), levels.get("soft"))
        is_met = reading.available < max(levels.values(), default=0)
        cells = ("" if amount is None else show_signal(signal, amount) for amount in amounts)
        lines.append([signal, *cells, styled("under pressure", fg="red") if is_met else ""])
    return ["", *table(lines, left=(0, 5))] if summary.signals else []
