"""Times at which the kubelet or the runtime could not keep up, and what explains them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from kubeslice.model.daemons import CONTAINERD, KUBELET
from kubeslice.postmortem import advice
from kubeslice.postmortem.api_server import find_lost_contact
from kubeslice.postmortem.boot import REPEAT_PAUSE, Boot
from kubeslice.postmortem.daemons import Outage
from kubeslice.postmortem.events import MINUTE, SECOND, Event, grouped, merged
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.node_setup import RUNTIME_UNITS
from kubeslice.postmortem.owners import is_pod
from kubeslice.postmortem.suspects import Suspects
from kubeslice.postmortem.wordings import seconds_in

_SYMPTOMS = {
    "lease-timeout": "the kubelet could not renew its lease in time",
    "runtime-silent": "the runtime did not answer the kubelet ({how})",
    "slow-loop": "the kubelet's main loop hung for {seconds:.0f} s",
    "sandbox-done": "a new pod's sandbox took {seconds:.0f} s",
    "shim-timeout": "containerd's calls to its shims timed out",
    "hung-task": "{line}",
    "memory-pressure": "journald waited for memory",
}
_MOST_OF_MEMORY = 0.75
_LEAST_SHIM_TIMEOUTS = 3
_SLOW_SECONDS = 30
"""A sandbox, or a round of the kubelet's main loop, takes a few seconds at most on a healthy node."""


class _Explanation(NamedTuple):
    culprit: str | None
    reason: str
    fix: str


def find_stalls(
    boot: Boot, outages: Sequence[Outage], memory_incidents: Sequence[Incident], suspects: Suspects
) -> list[Incident]:
    unexplained_timeouts, stalls = [], []
    for symptoms in grouped(_symptoms(boot, outages, suspects), REPEAT_PAUSE):
        period, signs = merged(symptoms), {symptom.sign for symptom in symptoms}
        explanation = _lack_of_memory(boot, period, memory_incidents, suspects)
        if not explanation and signs == {"lease-timeout"}:
            unexplained_timeouts += symptoms  # Nothing shows that the trouble was on this node.
            continue
        explanation = explanation or _kernel_fault(boot, period) or _busy_unit(boot, period, suspects)
        # A sandbox also waits for its network and its image, and one container's shim can hang by itself.
        if explanation or signs not in ({"sandbox-done"}, {"shim-timeout"}):
            culprit, reason, fix = explanation or _no_known_cause(boot, signs)
            evidence = "; ".join(filter(None, [_described(boot, symptoms), reason]))
            stalls.append(period.incident("stall", culprit, evidence, fix))
    # A stalled kubelet also fails in other ways, which say nothing about the API server.
    failures = [
        event
        for event in boot.events("api-failure")
        if not any(
            stall.time - MINUTE <= event.start and event.end <= stall.last_time + MINUTE for stall in stalls
        )
    ]
    return [*stalls, *find_lost_contact(boot, [*unexplained_timeouts, *failures])]


def _symptoms(boot: Boot, outages: Sequence[Outage], suspects: Suspects) -> Iterator[Event]:
    yield from boot.events("lease-timeout", "hung-task")
    yield from (event for event in boot.events("shim-timeout") if event.count >= _LEAST_SHIM_TIMEOUTS)
    # A protected kubelet does not complain when a service fills the machine, but journald does.
    for event in boot.events("memory-pressure"):
        suspect = suspects.during(event.start, event.end, "memory")
        is_service = suspect and not (is_pod(suspect.owner) or suspect.may_be_cache)
        if suspect and is_service and suspect.amount >= _MOST_OF_MEMORY * boot.memory_bytes:
            yield event
    # A runtime that does not run is another kind of incident. The kubelet is slow to notice its return.
    periods = (outage.period for outage in outages if outage.unit in RUNTIME_UNITS)
    stopped = [merged(group) for group in grouped(periods, 30 * SECOND)]
    for event in (*boot.events("runtime-silent"), *_slow_steps(boot)):
        if not any(down.start <= event.entry.time <= down.end + 30 * SECOND for down in stopped):
            yield event


def _slow_steps(boot: Boot) -> Iterator[Event]:
    """Slow loops and sandboxes. Each event starts when the step began, though it was logged at its end."""
    sandboxes_begun: dict[tuple[str, str], float] = {}
    for event in boot.events("slow-loop", "sandbox-begun", "sandbox-done"):
        uptime, pod = event.entry.uptime, (event.values.get("namespace", ""), event.values.get("name", ""))
        if event.sign == "sandbox-begun":
            sandboxes_begun[pod] = uptime
            continue
        is_loop = event.sign == "slow-loop"
        seconds = seconds_in(event.values["span"]) if is_loop else uptime - sandboxes_begun.pop(pod, uptime)
        if seconds >= _SLOW_SECONDS and "failed to setup network" not in event.entry.text:
            yield attrs.evolve(event, start=event.end - min(seconds, uptime) * SECOND)


def _described(boot: Boot, symptoms: Sequence[Event]) -> str:
    """The two most telling symptoms, in words."""
    first_of = {symptom.sign: symptom for symptom in reversed(symptoms)}
    return " and ".join(
        _SYMPTOMS[event.sign].format(
            seconds=(event.end - event.start).total_seconds(),
            line=boot.quote(event.entry.text),
            **event.values,
        )
        for event in [first_of[sign] for sign in _SYMPTOMS if sign in first_of][:2]
    )


def _lack_of_memory(
    boot: Boot, period: Event, memory_incidents: Sequence[Incident], suspects: Suspects
) -> _Explanation | None:
    start, end = period.start - 30 * SECOND, period.end + 30 * SECOND
    if period.sign == "lease-timeout" and boot.during(start - MINUTE, period.end, "network-fault"):
        return None
    # A shortage in the middle of a long outage neither began nor ended it.
    onset = min(end, start + 5 * MINUTE)
    during = [
        incident for incident in memory_incidents if incident.time <= end and incident.last_time >= start
    ]
    near = [
        incident for incident in during if incident.time <= onset or incident.last_time >= end - 2 * MINUTE
    ]
    suspect = suspects.during(period.start, period.end, "memory")
    if culprit := next((incident.culprit for incident in near if incident.culprit), None):
        reason = f"memory was short, likely because of {culprit}"
    elif suspect:
        culprit, reason = suspect.owner, str(suspect)
    elif near or boot.during(start, min(onset, period.end), "memory-pressure"):
        reason = "memory was short"
    else:
        return None
    # Protection keeps the kubelet running, whoever takes the memory.
    fix = advice.protect_or(boot.setup, advice.for_memory(boot.setup, culprit))
    return _Explanation(culprit, reason, fix)


def _kernel_fault(boot: Boot, period: Event) -> _Explanation | None:
    signs = ("file-system-lost", "stuck-device", "lockup", "oops")
    if not (fault := boot.during(period.start - 5 * MINUTE, period.end, *signs)):
        return None
    reason = f"the kernel said: {boot.quote(fault.entry.text)}"
    return _Explanation(None, reason, f"see {boot.journalctl('-k')}")


def _busy_unit(boot: Boot, period: Event, suspects: Suspects) -> _Explanation | None:
    if suspect := suspects.during(period.start, period.end, "disk"):
        fix = advice.LIMIT_DISK if boot.setup.may_add_disk_limits else "move its data to a disk of its own"
    elif suspect := suspects.during(period.start, period.end, "cpu"):
        limit = "give that pod a CPU limit" if is_pod(suspect.owner) else "give that unit a CPUQuota"
        fix = advice.protect_or(boot.setup, limit)
    else:
        return None
    return _Explanation(suspect.owner, str(suspect), fix)


def _no_known_cause(boot: Boot, signs: set[str]) -> _Explanation:
    setup = boot.setup
    if "hung-task" in signs:
        busy = f"; if that was a busy disk, {advice.LIMIT_DISK}" if setup.may_add_disk_limits else ""
        return _Explanation(None, "", f"see in {boot.journalctl('-k')} what it waited for{busy}")
    runtimes = [*(setup.runtimes or ()), *(unit for unit in RUNTIME_UNITS if unit in boot.daemons_seen)]
    runtime = next(iter(runtimes), None if setup.runtimes == () else CONTAINERD)
    fix = f"see {boot.journalctl('-u', runtime or setup.kubelet_unit or KUBELET)}"
    return _Explanation(runtime if "runtime-silent" in signs else None, "", fix)
