"""Incidents in the lines of the kubelet's eviction manager."""

from __future__ import annotations

import re
from collections.abc import Iterator

import attrs

from kubeslice.postmortem import advice
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, SECOND, Event
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.owners import is_pod
from kubeslice.postmortem.suspects import Suspects
from kubeslice.postmortem.wordings import POD_FORMS

# The kubelet looks every 10 s. After an eviction, it first waits up to 30 s for the pod to be cleaned up.
_LONGEST_PAUSE = 45 * SECOND
_LONGEST_EVICTION = 10 * MINUTE
_FIT = "give that pod a request and a limit for {} that fit its use"


@attrs.define
class Shortage:
    """The kubelet's attempts, one after another, to reclaim one resource."""

    resource: str
    """Empty if the node lacked nothing, and a pod was evicted for exceeding its storage limit."""
    period: Event
    evictions: list[Event] = attrs.Factory(list)

    @property
    def has_lasted(self) -> bool:
        """Two evictions do not count as lasting: the kubelet's figures lag, so it may evict one too many."""
        first = self.evictions[0] if self.evictions else self.period
        return len(self.evictions) > 2 or self.period.end - first.start >= MINUTE


def find_shortages(boot: Boot) -> list[Shortage]:
    shortages: list[Shortage] = []
    previous = None
    for event in boot.events("reclaim", "reclaimed", "evicted"):
        if event.sign != "reclaimed":
            if not (previous and _continues(shortages[-1], previous, event)):
                shortages.append(Shortage(event.values.get("resource", ""), attrs.evolve(event)))
            shortages[-1].period.end = event.end
            shortages[-1].evictions += [event] if event.sign == "evicted" else []
        previous = None if event.sign == "reclaimed" else event
    return [shortage for shortage in shortages if shortage.evictions or shortage.has_lasted]


def _continues(shortage: Shortage, previous: Event, event: Event) -> bool:
    pause = event.start - previous.start
    if event.sign == "evicted":
        return previous.sign == "reclaim" and pause <= _LONGEST_EVICTION
    return event.values["resource"] == shortage.resource and pause <= _LONGEST_PAUSE


def judge_shortage(boot: Boot, shortage: Shortage, suspects: Suspects) -> Incident:
    """The first pod is to blame only if its eviction soon ended the shortage."""
    resource, period, pods = shortage.resource, shortage.period, list(_evicted_pods(boot, shortage))
    culprit = pods[0] if pods and not shortage.has_lasted else None
    if not resource:
        evidence = "the kubelet found the pod over a limit"
        return period.incident("eviction", culprit, evidence, _FIT.format("ephemeral-storage"))

    # A unit that started later can make a shortage last, but cannot have caused the first eviction.
    until = period.start if culprit else period.end
    suspect = suspects.during(period.start, until, "memory") if resource == "memory" else None
    # The kubelet knows the pods' requests, so among pods its ranking is better evidence than a peak.
    if suspect and not (culprit and is_pod(suspect.owner)):
        culprit, evidence = suspect.owner, f"the kubelet was short of memory, and {_outcome(pods)}; {suspect}"
    elif culprit:
        evidence = f"the kubelet was short of {resource}, and ranked this pod first"
        evidence += f"; it then {_outcome(pods[1:])}" if pods[1:] else ""
    else:
        evidence = f"the kubelet stayed short of {resource}, and {_outcome(pods)}"

    if resource == "pids":
        fix = advice.for_pids(boot.setup)
    elif resource == "memory":
        fix = _FIT.format(resource) if culprit and is_pod(culprit) else advice.for_memory(boot.setup, culprit)
    elif culprit:
        fix = _FIT.format("ephemeral-storage")
    else:
        return period.incident("disk-full", None, evidence, advice.for_full_disk(resource))
    return period.incident("eviction", culprit, evidence, fix)


def _evicted_pods(boot: Boot, shortage: Shortage) -> Iterator[str]:
    for event in shortage.evictions:
        if pod := next(filter(None, (re.search(form, event.entry.text) for form in POD_FORMS)), None):
            yield boot.owners.of_name(f"{pod['namespace']}/{pod['name']}", event.start)


def _outcome(pods: list[str]) -> str:
    if not pods:
        return "found no pod to evict"
    names = list(dict.fromkeys(pod.split()[1] for pod in pods))
    return f"evicted {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
