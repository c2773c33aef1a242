"""The kubelet's order of eviction. The QoS class plays no part in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.model.pods import Pod
from kubeslice.model.pressure import CONDITIONS
from kubeslice.model.thresholds import PIDS
from kubeslice.model.usage import PodUsage


def rank(pods: Iterable[Pod], measured: Mapping[str, PodUsage], signal: str | None) -> list[Pod]:
    """First victim first. Critical pods are never evicted, and so are left out."""
    if signal not in CONDITIONS:
        cause = f"pods cannot be ranked by the signal {quoted(signal)}"
        raise InputError(error("bad-value", cause, f"give one of {', '.join(CONDITIONS)}"))
    key = _by_processes if signal == PIDS else _by_memory
    return sorted((pod for pod in pods if not pod.critical), key=lambda pod: key(pod, measured.get(pod.uid)))


def _by_memory(pod: Pod, measured: PodUsage | None) -> tuple[int, ...]:
    if measured is None or measured.usage.working_set_bytes is None:
        return (0, pod.priority)
    excess = measured.usage.working_set_bytes - pod.eviction_request_bytes
    return (1 if excess > 0 else 2, pod.priority, -excess)


def _by_processes(pod: Pod, measured: PodUsage | None) -> tuple[int, ...]:
    return (pod.priority, 1, -measured.processes) if measured else (pod.priority, 0)
