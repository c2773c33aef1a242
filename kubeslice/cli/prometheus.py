"""Results in Prometheus's text format. Samples have no timestamps, which the textfile collector refuses."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from kubeslice.findings import printable

if TYPE_CHECKING:
    from kubeslice.checks.run import CheckResult
    from kubeslice.node_status import CgroupStatus, Status

# The metric, its attribute of `Usage`, how many of those make a base unit, and its help.
_OF_USAGE = (
    ("cpu_usage_seconds_total", "cpu_nanoseconds", 10**9, "CPU time used."),
    ("cpu_limit_cores", "cpu_limit_millis", 1000, "CPU quota."),
    ("cpu_periods_total", "cpu_periods", 1, "Quota periods in which it ran."),
    ("cpu_throttled_periods_total", "cpu_throttled_periods", 1, "Quota periods in which it was throttled."),
    ("cpu_throttled_seconds_total", "cpu_throttled_nanoseconds", 10**9, "Time spent throttled."),
    ("memory_usage_bytes", "memory_bytes", 1, "Memory charged, with the page cache."),
    ("memory_working_set_bytes", "working_set_bytes", 1, "Memory charged, less inactive file pages."),
    ("memory_rss_bytes", "rss_bytes", 1, "Anonymous memory."),
    ("memory_available_bytes", "available_bytes", 1, "The limit less the working set."),
    ("memory_limit_bytes", "memory_limit_bytes", 1, "Memory limit."),
    ("memory_peak_bytes", "peak_bytes", 1, "The most memory ever charged."),
    ("page_faults_total", "page_faults", 1, "Page faults."),
    ("major_page_faults_total", "major_page_faults", 1, "Page faults that read from disk."),
    ("oom_kills_total", "oom_kills", 1, "Processes ended by the OOM killer."),
    ("swap_usage_bytes", "swap_bytes", 1, "Swap used."),
    ("swap_limit_bytes", "swap_limit_bytes", 1, "Swap limit."),
    ("tasks", "tasks", 1, "Processes and threads."),
    ("tasks_limit", "tasks_limit", 1, "Limit on processes and threads."),
)


def exposition(lines: Iterable[str]) -> bytes:
    """The format is UTF-8, whatever the locale."""
    return "".join(f"{line}\n" for line in lines).encode()


def check_lines(result: CheckResult) -> Iterator[str]:
    """Messages and subjects are left out, because they would make a new series for each value and pod."""
    yield from _outcome_lines(is_success=True)
    codes = Counter(_labels(code=finding.code, severity=finding.severity) for finding in result.findings)
    yield from _family("check_findings", "How many findings have this code and severity.", codes.items())
    verdicts = (
        (_labels(resource=verdict.resource.lower()), int(verdict.is_protected))
        for verdict in result.protection
    )
    yield from _family("protected", "Whether pods cannot take this resource from the daemons.", verdicts)


def failed_check_lines() -> Iterator[str]:
    return _outcome_lines(is_success=False)


def _outcome_lines(*, is_success: bool) -> Iterator[str]:
    yield from _family("check_success", "Whether the check ran to its end.", [("", int(is_success))])
    yield from _family("check_timestamp_seconds", "When the check ran.", [("", int(time.time()))])


def metric_lines(status: Status) -> Iterator[str]:
    summary = status.summary
    labelled = [(_labels_of(row), row) for row in status.cgroups]
    for name, attribute, per_unit, text in _OF_USAGE:
        yield from _family(
            name, text, ((at, getattr(row.usage, attribute)) for at, row in labelled), per_unit
        )
    text = "The reservation, what is allocatable, or the pod's request."
    yield from _family("cpu_reserved_cores", text, ((at, row.reserved_millis) for at, row in labelled), 1000)
    yield from _family("memory_reserved_bytes", text, ((at, row.reserved_bytes) for at, row in labelled))
    stalls = (
        (f"{at},{_labels(resource=resource, extent=extent)}", figures["total"])
        for at, row in labelled
        for resource in ("cpu", "memory", "io")
        for extent, figures in (getattr(row.usage, f"{resource}_psi") or {}).items()
    )
    yield from _family("pressure_stalled_seconds_total", "Time that some or all tasks waited.", stalls, 10**6)
    available = ((_labels(signal=signal), reading.available) for signal, reading in summary.signals.items())
    yield from _family("signal_available", "An eviction signal, in bytes or PIDs.", available)
    levels = (
        (_labels(signal=signal, threshold=hardness), level)
        for signal in summary.signals
        for hardness, level in status.thresholds[signal].items()
    )
    yield from _family("signal_threshold", "The level below which the signal is under pressure.", levels)


def _family(name: str, text: str, samples: Iterable[tuple[str, int | None]], per_unit: int = 1) -> list[str]:
    lines = [
        f"kubeslice_{name}{labels and f'{{{labels}}}'} {value if per_unit == 1 else value / per_unit}"
        for labels, value in samples
        if value is not None
    ]
    kind = "counter" if name.endswith("_total") else "gauge"
    return [f"# HELP kubeslice_{name} {text}", f"# TYPE kubeslice_{name} {kind}", *lines] if lines else []


def _labels_of(row: CgroupStatus) -> str:
    pod = row.pod
    of_pod = {"namespace": pod.namespace, "pod": pod.name, "uid": pod.uid} if pod else {}
    return _labels(role=row.role, cgroup=row.usage.path, **of_pod)


def _labels(**values: str | None) -> str:
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items() if value)


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"')
