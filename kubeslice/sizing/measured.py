"""`recommend --measured` and `sample`: reservations from what the node really uses."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from kubeslice.config.settings import Settings
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, error, info, quoted, warning
from kubeslice.formats.text import files_below, not_understood
from kubeslice.inputs.arguments import Inputs, StrPath
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import on_machine, resolve
from kubeslice.kernel.machine import Machine
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults
from kubeslice.model.headroom import RESOURCES, Estimate, confidence_after, estimate
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.presets import PRESETS
from kubeslice.model.samples import DAY_SECONDS, KINDS, Sample, observed_seconds
from kubeslice.usage.history import HISTORY, append_sample, read_history, read_own_history
from kubeslice.usage.sampling import Sampler

_BRIEF_SECONDS = 10
_MOST_PODS = 2**31 - 1


@attrs.frozen(kw_only=True)
class Sizing:
    """The result of `recommend_measured`."""

    config: NodeConfig
    """It has `kube_reserved`, `system_reserved` and `max_pods`."""
    estimates: tuple[Estimate, ...]
    """How each amount came about. In a pool, each is that of the node that needs most."""
    nodes: int
    samples: int
    seconds: float
    """How long the node was observed. In a pool, this is the least among the nodes that need most."""
    confidence: Literal["low", "medium", "high"]
    most_pods_seen: int
    max_pods: int
    capacity: Capacity
    """In a pool, this is that of the node with the least memory."""
    allocatable: Allocatable
    alternatives: Mapping[str, Allocatable]
    """What is allocatable with each preset, and under `now` with the node's present reservations."""
    findings: tuple[Finding, ...]


class _Observed(NamedTuple):
    nodes: list[list[Sample]]
    findings: list[Finding]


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
    history, and without one it measures briefly. `config` and `max_pods` default to the node's own.
    """
    _check_arguments(seconds, histories, max_pods)
    present = None if histories else _resolve_node(config, root)
    nodes, findings = await _observe(present, seconds, progress) if present else _read_pool(histories)
    pods = max_pods or max(samples[-1].max_pods for samples in nodes)
    neediest = [
        max(
            ((estimate(samples, kind, resource, pods), observed_seconds(samples)) for samples in nodes),
            key=_need,
        )
        for kind in KINDS
        for resource in RESOURCES
    ]
    base, observed = present or _smallest_of(nodes), min(seconds for _, seconds in neediest)
    estimates = tuple(_limit_cpu(found, base.capacity) for found, _ in neediest)
    most_pods_seen = max(sample.pods for samples in nodes for sample in samples)
    if most_pods_seen > pods:
        cause = (
            f"up to {most_pods_seen} pods ran, so the amounts cover those, and a limit of {pods} refuses some"
        )
        findings.append(warning("pods-at-risk", cause, "give a higher --max-pods"))
    kube, system = (
        {found.resource: found.quantity for found in estimates if found.reservation == f"{kind}Reserved"}
        for kind in KINDS
    )
    # With podsPerCore, the node may run fewer pods than its maxPods, which must not change for that.
    limit = max_pods or (present.settings.max_pods if present else pods)
    sized = _with_reservations(base, limit, kube, system)
    if too_large := [fault for fault in sized.errors if fault.code == "reservation-exceeds-capacity"]:
        fix = f"it is sized for {pods} pods, so give a lower --max-pods"
        raise InputError(*(attrs.evolve(fault, fix=fix) for fault in too_large))
    alternatives = {"now": allocatable(present.tree())} if present else {}
    for name, preset in PRESETS.items():
        amounts = preset.amounts(base.capacity, pods)
        alternatives[name] = allocatable(_with_reservations(base, limit, amounts, {}).tree())
    return Sizing(
        config=NodeConfig(kube_reserved=kube, system_reserved=system, max_pods=limit),
        estimates=estimates,
        nodes=len(nodes),
        samples=sum(map(len, nodes)),
        seconds=observed,
        confidence=confidence_after(observed),
        most_pods_seen=most_pods_seen,
        max_pods=pods,
        capacity=base.capacity,
        allocatable=allocatable(sized.tree()),
        alternatives=alternatives,
        findings=(*findings, *_remarks(estimates, observed, sized)),
    )


def record_sample(config: NodeConfig | None = None, *, root: str | os.PathLike[str] = "") -> str:
    """Add the node's present use to its history, and return the path of that file."""
    desired = _resolve_node(config, root)
    return append_sample(desired.machine, Sampler(desired).take())


def _need(candidate: tuple[Estimate, float]) -> tuple[int, float]:
    """Of nodes that need the same, the one that was observed longest is taken."""
    return candidate[0].amount, candidate[1]


def _limit_cpu(found: Estimate, capacity: Capacity) -> Estimate:
    """Daemons can use more CPU than is reserved, so a busy spell must not leave the pods none."""
    most = capacity.cpu_millis // 4
    return found._replace(amount=min(found.amount, most)) if found.resource == "cpu" else found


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
        cause = "histories are of other nodes, so nothing can be measured for them now"
        raise bad_argument(cause, "give either the histories or the time to measure")


def _resolve_node(config: NodeConfig | None, root: StrPath) -> Desired:
    """A faulty config does not stop the measuring, since a new reservation may be its cure."""
    desired = resolve(Inputs() if config is None else config, root=root, allow_image=True)
    desired.raise_if_invalid(keep_going=True)
    return desired


async def _observe(
    desired: Desired, seconds: float | None, progress: Callable[[float], None] | None
) -> _Observed:
    sampler = Sampler(desired)
    samples, findings = ([], []) if seconds else read_own_history(desired.machine)
    findings += (fault.with_severity("warning") for fault in desired.errors)
    if not sampler.sees_kubelet:
        cause = "no kubelet runs, so what is measured now leaves it out"
        findings.append(warning("kubelet-not-measured", cause, "measure on a node that runs its usual pods"))
    if not seconds and observed_seconds(samples) >= _BRIEF_SECONDS:
        return _Observed([[*samples, sampler.take()]], findings)
    if not seconds:
        cause = f"{HISTORY} has no history yet, so use was measured for {_BRIEF_SECONDS} s"
        findings.append(info("history-short", cause))
    return _Observed([samples + await sampler.take_for(seconds or _BRIEF_SECONDS, progress)], findings)


def _read_pool(histories: Sequence[StrPath]) -> _Observed:
    observed = _Observed([], [])
    paths = [os.fspath(path) for path in histories]
    for named in paths:
        files = files_below(named, ".jsonl") if os.path.isdir(named) else [named]
        if not files:
            raise not_understood(
                named, "it has no file that ends in .jsonl", f"copy each node's {HISTORY} there"
            )
        for file in files:
            history = read_history(file)
            if not history.by_node:
                # Passing over a node's file could leave out the very node that needs most.
                cause = "it holds no sample, which is one line of JSON as `kubeslice sample` writes it"
                raise not_understood(file, cause, f"give an unchanged copy of a node's {HISTORY}")
            observed.nodes.extend(history.by_node.values())
            observed.findings.extend(history.findings)
    if not any(map(observed_seconds, observed.nodes)):
        cause = f"{', '.join(map(quoted, paths))}: no two samples of one boot were found"
        fix = f"give copies of {HISTORY} from nodes on which `kubeslice install --timer` has run for a while"
        raise InputError(*observed.findings, error("not-understood", cause, fix))
    return observed


def _smallest_of(nodes: Sequence[Sequence[Sample]]) -> Desired:
    last = min((samples[-1] for samples in nodes), key=lambda sample: sample.memory_bytes)
    # A sample does not have the node's limit on PIDs, so the kernel's usual one stands in.
    capacity = Capacity(cpu_millis=last.cpu_millis, memory_bytes=last.memory_bytes, pids=2**22)
    return on_machine(Settings(), Machine(), capacity)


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
    return on_machine(settings, base.machine, base.capacity)


def _remarks(estimates: Sequence[Estimate], seconds: float, sized: Desired) -> Iterator[Finding]:
    if confidence_after(seconds) != "high":
        cause = "less than a week was observed, so the margin is wider, and a peak may have been missed"
        yield info("history-short", cause, "let `kubeslice install --timer` record a week, and ask again")
    for found in (found for found in estimates if found.amount < found.projected):
        cause = (
            f"{found.reservation}.cpu is held at a quarter of the node, though {found.projected}m is needed"
        )
        yield warning("cpu-held", cause, "see what is busy with `kubeslice status`, or use a larger node")
    for found in (found for found in estimates if found.resource == "memory"):
        place = f"{found.reservation}.memory"
        if found.was_oom_killed:
            cause = f"a process was killed for lack of memory, so {place} was raised"
            yield warning("oom-killed", cause, "see `journalctl -k -g oom-kill`")
        if found.growth * 10 > found.measured:
            cause = f"the use of {place} grows from day to day, and the figure covers only the next week"
            yield warning("use-growing", cause, "look for a leak")
    yield from (fault for fault in find_faults(sized.tree()) if fault.code == "little-left")
