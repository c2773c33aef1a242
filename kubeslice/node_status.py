"""`status`: what each cgroup uses, beside what is set aside for it."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.errors import DeadlineError, UnavailableError, bad_argument
from kubeslice.findings import Finding, info, quoted, warning
from kubeslice.host.host import Host
from kubeslice.host.observe import find_cgroupfs_pods
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.model.capacity import Capacity
from kubeslice.model.parsed_settings import ParsedSettings, Reservation
from kubeslice.model.plan import allocatable
from kubeslice.model.pods import PodSlice
from kubeslice.model.quantity import ceil_div
from kubeslice.model.samples import DAY_SECONDS, Sample, observed_seconds
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.model.tree import SliceTree
from kubeslice.model.usage import PodUsage, Summary, Usage
from kubeslice.protection.verdict import Verdict, judge_protection
from kubeslice.sizing.history import read_node_history
from kubeslice.usage.meter import Meter

_TREND_SECONDS, _TREND_SPANS = 7 * DAY_SECONDS, 28


class CgroupStatus(NamedTuple):
    """One cgroup's use, beside the reservation, the allocatable amount or the pod's request."""

    role: str
    """`node`, `kube-reserved`, `system-reserved`, `pods`, `kubelet`, `runtime`, `misc`, `tier` or `pod`."""
    usage: Usage
    reserved_millis: int | None = None
    reserved_bytes: int | None = None
    pod: PodUsage | None = None


class Trend(NamedTuple):
    """The memory that one reservation had to cover, in the last week of the node's history."""

    role: str
    """`kube-reserved` or `system-reserved`."""
    seconds: float
    peak_bytes: tuple[int, ...]
    """The peak of each of up to 28 equal spans, oldest first."""
    reserved_bytes: int


@attrs.frozen(kw_only=True)
class Status:
    """The result of `status`."""

    summary: Summary
    cgroups: tuple[CgroupStatus, ...]
    thresholds: Mapping[str, Mapping[str, int]]
    """For each signal in the summary, its `hard` and `soft` levels, where those are set."""
    protection: tuple[Verdict, ...]
    """For each resource, whether the daemons are protected from the pods."""
    trends: tuple[Trend, ...]
    """Empty until the node has a history."""
    capacity: Capacity
    cgroup_version: Literal[1, 2]
    files: tuple[str, ...]
    findings: tuple[Finding, ...]
    """An error here is a fault in the config. The use is still right, but a reservation may be wrong."""

    def as_dict(self) -> dict[str, Any]:
        """What `kubeslice status --output json` prints: the kubelet's Summary API, with additions."""
        document = self.summary.as_dict()
        findings = [finding.as_dict() for finding in self.findings]
        additions = {"version": 1, "files": list(self.files), **document["kubeslice"], "findings": findings}
        additions["protection"] = [verdict._asdict() for verdict in self.protection]
        additions["trends"] = [trend._asdict() for trend in self.trends]
        return {**document, "kubeslice": additions}


async def status(
    config: NodeConfig | None = None,
    *,
    interval: float = 0.5,
    user: bool = False,
    bus_address: str | None = None,
    capacity: Mapping[str, object] | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    root: str | os.PathLike[str] = "",
) -> Status:
    """Use beside limit and reservation. It changes nothing, and needs neither root nor the system bus.

    With no `config`, it reads the node's config. CPU use is measured over `interval` seconds, and 0 leaves it
    out. The other arguments are those of `connect`.
    """
    desired = resolve(Inputs() if config is None else config, root=root, capacity=capacity, allow_image=True)
    return await measure_status(desired, Target(user, bus_address, timeout), interval)


async def measure_status(desired: Desired, target: Target, interval: float) -> Status:
    if not isinstance(interval, (int, float)) or not 0 <= interval <= 3600:
        raise bad_argument(f"interval is {quoted(interval)}", "give 0 to 3600 seconds")
    machine, findings = desired.machine, list(desired.errors)
    if machine.is_image:
        findings.append(
            warning("no-cgroupfs", f"{machine.root} is an image, so nothing runs in it", "use plan or check")
        )
    with contextlib.ExitStack() as cleanup:
        try:
            host = await Host.open(target, machine)
            cleanup.callback(host.bus.close)
            cgroups, manager = host.cgroups, host.manager
        except (UnavailableError, DeadlineError) as failure:
            # Reading cgroupfs without a bus is valid only for the system's systemd, PID 1.
            if target.user or target.bus_address:
                raise
            cause = f"{failure.findings[0].message}, so pods may be shown by UID alone"
            findings.append(info("cgroupfs-only", cause))
            cgroups, manager = Cgroups.of(machine), None
        meter = Meter(desired.tree_for(cgroups.version), machine, cgroups, manager)
        if interval:
            await meter.summary()
            await asyncio.sleep(interval)
        summary = await meter.summary()
    if elsewhere := find_cgroupfs_pods(cgroups, desired.settings):
        findings += (finding.with_severity("warning") for finding in elsewhere)
    elif "pods" not in summary.system_containers:
        unit, fix = desired.settings.kubepods.unit, f"run `{target.kubeslice('apply', *desired.arguments)}`"
        findings.append(warning("slice-missing", f"{unit} does not exist", fix, unit))
    samples, damage = read_node_history(machine, _TREND_SECONDS)
    return Status(
        summary=summary,
        cgroups=tuple(_cgroups_of(summary, meter.tree, meter.names.known.values())),
        thresholds={
            signal: _levels_of(signal, reading.capacity, desired.settings)
            for signal, reading in summary.signals.items()
        },
        protection=judge_protection(desired, cgroups),
        trends=tuple(_trend(samples, reserved) for reserved in desired.settings.reservations if samples[1:]),
        capacity=desired.capacity,
        cgroup_version=meter.tree.version,
        files=desired.files,
        findings=(*findings, *damage),
    )


def _cgroups_of(summary: Summary, tree: SliceTree, pod_slices: Iterable[PodSlice]) -> Iterator[CgroupStatus]:
    yield CgroupStatus("node", summary.node)
    tiers = dict(summary.slices)
    for reservation in tree.settings.reservations:
        if usage := summary.slices.get(reservation.slice.unit):
            cpu, memory = reservation.amount("cpu").millis, reservation.amount("memory").value
            yield CgroupStatus(reservation.title, usage, cpu, memory)
            tiers.pop(reservation.slice.unit, None)
    for_pods = allocatable(tree)
    for name, usage in summary.system_containers.items():
        yield CgroupStatus(
            name, usage, *((for_pods.cpu_millis, for_pods.memory_bytes) if name == "pods" else ())
        )
    yield from (CgroupStatus("tier", usage) for usage in tiers.values())
    requests = {pod.uid: (pod.cpu_request_millis, pod.memory_request_bytes) for pod in pod_slices}
    for uid, pod in summary.pods.items():
        yield CgroupStatus("pod", pod.usage, *requests.get(uid, (None, None)), pod)


def _trend(samples: Sequence[Sample], reservation: Reservation) -> Trend:
    used = [sample.use(reservation.kind).memory for sample in samples]
    width = ceil_div(len(used), _TREND_SPANS)
    peaks = tuple(max(used[start : start + width]) for start in range(0, len(used), width))
    return Trend(reservation.title, observed_seconds(samples), peaks, reservation.amount("memory").value)


def _levels_of(signal: str, capacity: int, settings: ParsedSettings) -> dict[str, int]:
    levels: dict[str, int] = {}
    for threshold in sorted(settings.thresholds, key=lambda threshold: threshold.grace_seconds):
        if threshold.signal == signal:
            hardness = "soft" if threshold.grace_seconds else "hard"
            levels[hardness] = max(threshold.level.of(capacity).value, levels.get(hardness, 0))
    return levels
