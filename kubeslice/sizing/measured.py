"""`recommend --measured` and `sample`: reservations from what the node really uses."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.config.settings import Settings
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, error, info, quoted, warning
from kubeslice.formats.text import files_below, not_understood
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import on_node
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.node_state import NodeState
from kubeslice.inputs.resolve import resolve
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults
from kubeslice.model.headroom import MEASURED_RESOURCES, Estimate, confidence_after
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.presets import PRESETS
from kubeslice.model.samples import DAY_SECONDS, KINDS, observed_seconds
from kubeslice.sizing.evidence import capacity_of, read_history_of_this_machine, weigh
from kubeslice.sizing.history import HISTORY, NodeHistory, append_sample, read_history
from kubeslice.sizing.sampling import Sampler

_BRIEF_SECONDS = 10
_MOST_PODS = 2**31 - 1


@attrs.frozen(kw_only=True)
class Sizing:
    """The result of `recommend_measured`."""

    config: NodeConfig
    """The recommended `kube_reserved`, `system_reserved` and `max_pods`."""
    estimates: tuple[Estimate, ...]
    """How each amount came about. In a pool, each estimate is from the node that needs most."""
    nodes: int
    samples: int
    seconds: float
    """How long the node was observed. In a pool, this is the least among the nodes that need most."""
    confidence: Literal["low", "medium", "high"]
    most_pods_seen: int
    max_pods: int
    """The number of pods that the amounts cover: as asked for, or else the most that the node can hold."""
    capacity: Capacity
    """In a pool, this is the capacity of the node with the least memory."""
    allocatable: Allocatable
    alternatives: Mapping[str, Allocatable]
    """What is allocatable with each preset, and under `now` with the node's present reservations."""
    findings: tuple[Finding, ...]


class _Need(NamedTuple):
    """What one node needs of one resource."""

    estimate: Estimate
    trusted_seconds: float
    observed_seconds: float
    shortfall: list[Finding]


class _Pool:
    """Running totals of the nodes so far. No samples are kept, since a pool may have thousands of nodes."""

    def __init__(self, max_pods: int | None) -> None:
        self._max_pods = max_pods
        self.nodes = self.samples = self.pod_limit = self.pods = self.most_pods_seen = 0
        self.has_duration = self.has_rare_peak = False
        self.neediest: dict[tuple[str, str], _Need] = {}
        self.smallest: Capacity | None = None
        self._findings: dict[str, tuple[Finding, int]] = {}

    def add(self, history: NodeHistory) -> None:
        evidence, last, observed = weigh(history), history.samples[-1], observed_seconds(history.samples)
        pod_limit = self._max_pods or last.max_pods
        pods = self._max_pods or evidence.pods_to_size_for(pod_limit)
        for key in itertools.product(KINDS, MEASURED_RESOURCES):
            need = _Need(evidence.estimate(*key, pods), evidence.seconds, observed, evidence.shortfall)
            self.neediest[key] = max(self.neediest.get(key, need), need, key=_rank)
        self.nodes += 1
        self.samples += len(history.samples)
        self.pod_limit, self.pods = max(self.pod_limit, pod_limit), max(self.pods, pods)
        self.most_pods_seen = max(self.most_pods_seen, *(sample.pods for sample in history.samples))
        self.has_duration |= observed > 0
        self.has_rare_peak |= bool(evidence.rare_peaks)
        if not self.smallest or last.memory_bytes < self.smallest.memory_bytes:
            self.smallest = capacity_of(last)
        self.note(evidence.rare_peaks.values())

    def note(self, findings: Iterable[Finding]) -> None:
        """Of the findings that have the same fix, the first is kept and the others are counted."""
        for finding in findings:
            first, others = self._findings.get(finding.fix, (finding, -1))
            self._findings[finding.fix] = first, others + 1

    @property
    def findings(self) -> list[Finding]:
        return [
            attrs.evolve(first, message=f"{first.message} (and {others} more like it)") if others else first
            for first, others in self._findings.values()
        ]


async def recommend_measured(
    config: NodeConfig | None = None,
    *,
    seconds: float | None = None,
    histories: Sequence[str | os.PathLike[str]] = (),
    max_pods: int | None = None,
    root: str | os.PathLike[str] = "",
    progress: Callable[[float], None] | None = None,
) -> Sizing:
    """Reservations that cover what the daemons and the system would use with `max_pods` pods.

    With `seconds`, it measures for that long, and calls `progress` with the share of it that has passed. With
    `histories`, which are files or folders, it sizes for all of their nodes. Otherwise it uses this node's
    history, and without one it measures briefly. `config` and `max_pods` default to this node's.
    """
    _check_arguments(seconds, histories, max_pods)
    present = None if histories else _resolve_node(config, root)
    pool = _Pool(max_pods)
    if present:
        history, findings = await _observe(present, seconds, progress)
        pool.add(history)
    else:
        findings = []
        _read_pool(histories, pool)
    assert pool.smallest
    base, pods = present or on_node(Settings(), NodeState(), Inputs(), pool.smallest), pool.pods
    neediest = list(pool.neediest.values())
    estimates = tuple(_limit_cpu(need.estimate, base.capacity) for need in neediest)
    trusted = min(need.trusted_seconds for need in neediest)
    confidence = confidence_after(trusted)
    findings += (*pool.findings, *dict.fromkeys(finding for need in neediest for finding in need.shortfall))
    if pool.most_pods_seen > pool.pod_limit:
        cause = f"up to {pool.most_pods_seen} pods ran, so the amounts cover those"
        cause += f", and a limit of {pool.pod_limit} refuses some"
        findings.append(warning("pods-at-risk", cause, "give a higher --max-pods"))
    kube, system = (
        {
            estimate.resource: estimate.quantity
            for estimate in estimates
            if estimate.reservation == f"{kind}Reserved"
        }
        for kind in KINDS
    )
    # With podsPerCore, the node may run fewer pods than its maxPods, which must not change for that.
    limit = max_pods or (present.settings.max_pods if present else pool.pod_limit)
    sized = _with_reservations(base, limit, kube, system)
    if too_large := [fault for fault in sized.errors if fault.code == "reservation-exceeds-capacity"]:
        fix = f"it is sized for {pods} pods, so give a lower --max-pods"
        raise InputError(*(attrs.evolve(fault, fix=fix) for fault in too_large))
    alternatives = {"now": allocatable(present.tree)} if present else {}
    for name, preset in PRESETS.items():
        amounts = preset.amounts(base.capacity, pool.pod_limit)
        alternatives[name] = allocatable(_with_reservations(base, limit, amounts, {}).tree)
    return Sizing(
        config=NodeConfig(kube_reserved=kube, system_reserved=system, max_pods=limit),
        estimates=estimates,
        nodes=pool.nodes,
        samples=pool.samples,
        seconds=min(need.observed_seconds for need in neediest),
        confidence="medium" if pool.has_rare_peak and confidence == "high" else confidence,
        most_pods_seen=pool.most_pods_seen,
        max_pods=pods,
        capacity=base.capacity,
        allocatable=allocatable(sized.tree),
        alternatives=alternatives,
        findings=(*findings, *_remarks(estimates, trusted, sized)),
    )


def record_sample(config: NodeConfig | None = None, *, root: str | os.PathLike[str] = "") -> str:
    """Add the node's present use to its history, and return the path of that file."""
    desired = _resolve_node(config, root)
    return append_sample(desired.machine, Sampler(desired).take())


def memory_from_history(desired: Desired) -> int | None:
    """The memory for all that runs outside the pods. None unless the history shows a day of usual load."""
    history, _ = read_history_of_this_machine(desired)
    if not history.samples:
        return None
    evidence = weigh(history)
    if confidence_after(evidence.seconds) == "low" or evidence.rare_peaks:
        return None
    pods = evidence.pods_to_size_for(allocatable(desired.tree).pods)
    return sum(evidence.estimate(kind, "memory", pods).amount for kind in KINDS)


def _rank(need: _Need) -> tuple[int, float]:
    """Of nodes that need the same, the one that was observed longest is taken."""
    return need.estimate.amount, need.trusted_seconds


def _limit_cpu(estimate: Estimate, capacity: Capacity) -> Estimate:
    """Daemons can use more CPU than is reserved, so a busy spell must not leave the pods none."""
    most = capacity.cpu_millis // 4
    return estimate._replace(amount=min(estimate.amount, most)) if estimate.resource == "cpu" else estimate


def _check_arguments(seconds: object, histories: object, max_pods: object) -> None:
    if seconds is not None and not (isinstance(seconds, (int, float)) and 0 < seconds <= DAY_SECONDS):
        raise wrong_argument(
            "the time to measure", seconds, f"give more than 0 and up to {DAY_SECONDS} seconds"
        )
    if max_pods is not None and not (type(max_pods) is int and 0 <= max_pods <= _MOST_PODS):
        raise wrong_argument("max_pods", max_pods, "give a number of pods")
    if isinstance(histories, (str, os.PathLike)):
        raise wrong_argument("histories", os.fspath(histories), "pass a list of paths")
    if histories and seconds:
        cause = "histories come from other nodes, which cannot be measured from here"
        raise bad_argument(cause, "give either the histories or the time to measure")


def _resolve_node(config: NodeConfig | None, root: StrPath) -> Desired:
    """A faulty config does not stop the measuring, since a new reservation may fix it."""
    desired = resolve(Inputs() if config is None else config, root=root, allow_image=True)
    desired.raise_if_invalid(keep_going=True)
    return desired


async def _observe(
    desired: Desired, seconds: float | None, progress: Callable[[float], None] | None
) -> tuple[NodeHistory, list[Finding]]:
    sampler = Sampler(desired)
    history, findings = (NodeHistory([], []), []) if seconds else read_history_of_this_machine(desired)
    findings += (fault.with_severity("warning") for fault in desired.errors)
    if not sampler.sees_kubelet:
        cause = "no kubelet runs, so what is measured now leaves it out"
        findings.append(warning("kubelet-not-measured", cause, "measure on a node that runs its usual pods"))
    if not seconds and observed_seconds(history.samples) >= _BRIEF_SECONDS:
        new = [sampler.take()]
    else:
        if not seconds:
            cause = f"{HISTORY} has no history yet, so use was measured for {_BRIEF_SECONDS} s"
            findings.append(info("history-short", cause))
        new = await sampler.take_for(seconds or _BRIEF_SECONDS, progress)
    return NodeHistory(history.samples + new, history.times + [time.time()] * len(new)), findings


def _read_pool(histories: Sequence[StrPath], pool: _Pool) -> None:
    paths = [os.fspath(path) for path in histories]
    for named in paths:
        files = files_below(named, ".jsonl") if os.path.isdir(named) else [named]
        if not files:
            raise not_understood(
                named, "it has no file that ends in .jsonl", f"copy each node's {HISTORY} there"
            )
        for file in files:
            nodes, findings = read_history(file)
            if not nodes:
                # Skipping a node's file could leave out the node that needs most.
                cause = "it holds no sample, which is one line of JSON as `kubeslice sample` writes it"
                raise not_understood(file, cause, f"give an unchanged copy of a node's {HISTORY}")
            pool.note(findings)
            while nodes:
                pool.add(nodes.pop())
    if not pool.has_duration:
        cause = f"{', '.join(map(quoted, paths))}: no two samples of one boot were found"
        fix = f"give copies of {HISTORY} from nodes on which `kubeslice install --timer` has run for a while"
        raise InputError(*pool.findings, error("not-understood", cause, fix))


def _with_reservations(
    base: Desired, max_pods: int, kube: Mapping[str, str], system: Mapping[str, str]
) -> Desired:
    """The same node with other reservations. Its thresholds and reserved CPUs still decide allocatable."""
    settings = Settings(
        kube_reserved=kube,
        system_reserved=system,
        max_pods=max_pods,
        eviction_hard=base.written.eviction_hard,
        reserved_system_cpus=base.written.reserved_system_cpus,
    )
    return on_node(settings, base.node, Inputs(), base.capacity)


def _remarks(estimates: Sequence[Estimate], seconds: float, sized: Desired) -> Iterator[Finding]:
    if confidence_after(seconds) != "high":
        cause = "less than a week was observed, so the margin is wider, and a peak may have been missed"
        yield info(
            "history-short", cause, "let `kubeslice install --timer` record a week, then run this again"
        )
    for held in (estimate for estimate in estimates if estimate.amount < estimate.projected):
        cause = f"{held.reservation}.cpu is held at a quarter of the node, though {held.projected}m is needed"
        yield warning("cpu-held", cause, "see what is busy with `kubeslice status`, or use a larger node")
    for estimate in (estimate for estimate in estimates if estimate.resource == "memory"):
        place = f"{estimate.reservation}.memory"
        if estimate.was_oom_killed:
            cause = f"a process was killed for lack of memory, so {place} was raised"
            yield warning("oom-killed", cause, "see `journalctl -k -g oom-kill`")
        if estimate.growth * 10 > estimate.measured:
            cause = f"the use of {place} grows from day to day, and the figure covers only the next week"
            yield warning("use-growing", cause, "look for a leak")
    yield from (fault for fault in find_faults(sized.tree) if fault.code == "little-left")
