"""Eviction settings that the kubelet accepts, and that then end pods."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from kubeslice.findings import Finding, warning
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.usage import NodeGauges
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.parsed_settings import MEMORY, PIDS


def check_eviction(kubelet: NodeKubelet, kubelet_input: Desired) -> Iterator[Finding]:
    settings, levels = kubelet_input.settings, _levels(kubelet_input)
    for threshold in settings.thresholds:
        if threshold.signal not in levels:
            continue
        available, capacity = levels[threshold.signal]
        if available < threshold.level.of(capacity).value:
            place = settings.provenance.place(
                "evictionSoft" if threshold.grace_seconds else "evictionHard", threshold.signal
            )
            cause = (
                f"{place}: less than {threshold.level} is available now, so the kubelet evicts pod after pod"
            )
            yield warning("threshold-crossed", cause, "lower the threshold, or make room on the node")
    grace = kubelet.given("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period")
    has_soft_threshold = any(threshold.grace_seconds for threshold in settings.thresholds)
    if grace and grace.text.startswith("-") and has_soft_threshold:
        cause = f"{grace.place}: evictionMaxPodGracePeriod is negative, so evicted pods are killed at once"
        yield warning("amount-suspect", cause, "give it the longest grace period of your pods, in seconds")


def _levels(kubelet_input: Desired) -> dict[str, tuple[int, int]]:
    """What is available for each signal, and out of how much. An image shows nothing."""
    machine, capacity = kubelet_input.machine, kubelet_input.capacity
    if machine.is_image:
        return {}
    gauges = NodeGauges(machine)
    levels = {
        MEMORY: (capacity.memory_bytes - (gauges.working_set() or 0), capacity.memory_bytes),
        PIDS: (capacity.pids - (gauges.tasks() or 0), capacity.pids),
    }
    with contextlib.suppress(OSError):
        disk = os.statvfs(machine.nearest_existing(kubelet_input.settings.root_dir))
        levels["nodefs.available"] = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
        if disk.f_files:  # Btrfs has no fixed number of inodes.
            levels["nodefs.inodesFree"] = disk.f_ffree, disk.f_files
    return levels
