"""How far one node's history can be trusted. A long history may still say little about the node's load."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from kubeslice.findings import Finding, quoted, warning
from kubeslice.inputs.desired import Desired
from kubeslice.model.capacity import Capacity
from kubeslice.model.headroom import Estimate, confidence_after, estimate
from kubeslice.model.protection import pods_that_fit
from kubeslice.model.quantity import show_bytes
from kubeslice.model.samples import DAY_SECONDS, KINDS, ReservationKind, Sample, observed_seconds
from kubeslice.sizing.history import HISTORY, NodeHistory, read_node_history_with_times

_OLDEST_DAYS = 90  # By then the node is likely to run another kubelet, and other pods.
_SIZE_FACTOR = 3  # The daemons' use follows the pods, so a history stays valid after a small resize.
_PEAK_FACTOR = 3
_FEWEST_TO_CALL_A_PEAK_RARE = 96


class Evidence(NamedTuple):
    samples: Sequence[Sample]
    """The samples from which the amounts are worked out."""
    seconds: float
    """The time that counts: when the node ran a kubelet and pods, in recent months."""
    shortfall: list[Finding]
    """Why `seconds` is less than the time that was observed, if that lowers the confidence."""
    rare_peaks: dict[ReservationKind, Finding]

    def pods_to_size_for(self, pod_limit: int) -> int:
        """As many pods as the node's memory can hold, or as it has run, but no more than `pod_limit`."""
        fit = pods_that_fit(capacity_of(self.samples[-1]), pod_limit)
        return min(pod_limit, max(fit, *(sample.pods for sample in self.samples)))

    def estimate(self, kind: ReservationKind, resource: str, pods: int) -> Estimate:
        return estimate(self.samples, kind, resource, pods, self.seconds)


def capacity_of(sample: Sample) -> Capacity:
    # A sample does not have the node's limit on PIDs, so the kernel's usual one stands in.
    return Capacity(cpu_millis=sample.cpu_millis, memory_bytes=sample.memory_bytes, pids=2**22)


def read_history_of_this_machine(desired: Desired) -> tuple[NodeHistory, list[Finding]]:
    """The node's history, without samples that its image brought from a machine of a very different size."""
    (samples, times), findings = read_node_history_with_times(desired.machine)
    memory, kept = desired.capacity.memory_bytes, NodeHistory([], [])
    for sample, taken in zip(samples, times):
        if memory / _SIZE_FACTOR <= sample.memory_bytes <= memory * _SIZE_FACTOR:
            kept.samples.append(sample)
            kept.times.append(taken)
    if count := len(samples) - len(kept.samples):
        cause = f"{HISTORY}: passed over {count} samples from a machine of a very different size"
        findings.append(_misleading(cause, "leave that file out of the node's image"))
    return kept, findings


def weigh(history: NodeHistory) -> Evidence:
    samples, name = history.samples, quoted(history.samples[-1].node)
    oldest = time.time() - _OLDEST_DAYS * DAY_SECONDS
    lost = dict.fromkeys((f"are over {_OLDEST_DAYS} days old", "show no kubelet or no pods"), 0.0)
    too_old, idle = lost
    seconds = 0.0
    for earlier, sample, taken in zip(samples, samples[1:], history.times[1:]):
        step = sample.observed_since(earlier)
        if taken is not None and taken < oldest:
            lost[too_old] += step
        elif not (sample.pods and sample.kube.memory):
            lost[idle] += step
        else:
            seconds += step
    shortfall = []
    if confidence_after(seconds) != confidence_after(observed_seconds(samples)):
        reasons = " or ".join(reason for reason, lost_seconds in lost.items() if lost_seconds)
        cause = f"samples of {name} {reasons}, so their time does not count"
        shortfall.append(_misleading(cause, "record a week on a node that runs its usual pods"))
    rare_peaks = {}
    for kind in KINDS:
        samples, finding = _without_lone_peak(samples, kind, name)
        if finding:
            rare_peaks[kind] = finding
    return Evidence(samples, seconds, shortfall, rare_peaks)


def _without_lone_peak(
    samples: list[Sample], kind: ReservationKind, name: str
) -> tuple[list[Sample], Finding | None]:
    """A peak that was seen twice may come again. One that was seen once must not cost most of the node."""
    if len(samples) < _FEWEST_TO_CALL_A_PEAK_RARE:
        return samples, None
    values = sorted((sample.use(kind).memory for sample in samples), reverse=True)
    peak, usual = values[0], values[max(1, len(values) // 100)]
    is_costly = peak - usual > samples[-1].memory_bytes // 20
    if not (usual and is_costly and peak > _PEAK_FACTOR * usual):
        return samples, None
    cause = f"{kind}Reserved.memory of {name} peaked at {show_bytes(peak)}, but is nearly always"
    cause += f" {show_bytes(usual)} or less"
    fix = "find the cause in `journalctl`, and reserve for the peak only if it can come again"
    # The newest sample may be the start of a new level.
    if peak <= _PEAK_FACTOR * values[1] or peak == samples[-1].use(kind).memory:
        return samples, _misleading(f"{cause}, and the amount covers that peak", fix)
    others = [sample for sample in samples if sample.use(kind).memory != peak]
    return others, _misleading(f"{cause}, and the amount leaves out that one sample", fix)


def _misleading(cause: str, fix: str) -> Finding:
    return warning("history-misleading", cause, fix)
