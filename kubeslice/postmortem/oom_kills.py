"""Incidents in the kernel's reports of OOM kills."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeslice.kernel.oom_log import rss_bytes
from kubeslice.model.quantity import show_bytes
from kubeslice.postmortem import advice
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, Event
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.owners import is_pod, pod_of
from kubeslice.postmortem.suspects import Suspects


class LoggedProcess(NamedTuple):
    size: int
    pid: str
    name: str


class Kill(NamedTuple):
    event: Event
    victim: LoggedProcess
    owner: str | None
    """The victim's pod or unit. Before Linux 5.0, it is not logged when the whole machine runs out."""
    full: str
    """The cgroup that ran out of memory. Empty if the whole machine did."""
    largest: LoggedProcess | None
    """The largest process, if it held over a quarter of the memory."""
    within_request: str | None
    """The victim's request in words, if the victim held much of the memory but no more than it requested."""


def find_kills(boot: Boot) -> list[Kill]:
    kills: list[Kill] = []
    processes: list[LoggedProcess] = []
    used, place = 0, None
    for event in boot.events("oom-use", "oom-reserved", "oom-task", "oom-place", "oom-kill"):
        values = event.values
        size = int(values.get("pages", 0)) * boot.setup.machine.page_size + int(values.get("kib", 0)) * 1024
        if event.sign == "oom-use":
            used, processes = size, []
        elif event.sign == "oom-reserved":
            used -= size
        elif event.sign == "oom-task":
            processes.append(LoggedProcess(size, values["pid"], values.get("name", "")))
        elif event.sign == "oom-place":
            place = values
        else:
            # The other processes of an OOM group have no report, and belong to the kill just before.
            is_alone = not kills or event.start - kills[-1].event.start > MINUTE
            if place is not None or (is_alone and event.entry.text.startswith("Out")):
                cgroup, full = (place or {}).get("cgroup", ""), (place or {}).get("full", "")
                victim = LoggedProcess(
                    rss_bytes(event.entry.text), values["pid"], values.get("name", "a process")
                )
                large = (process for process in processes or [victim] if process.size * 4 > used > 0)
                largest = max(large, default=None)
                # A small process proves nothing, since its pod may hold the memory as files.
                total = max(boot.memory_bytes, used) if full else used
                request = _within_request(event, cgroup, total) if victim.size * 4 > used else None
                kills.append(Kill(event, victim, boot.owners.of_cgroup(cgroup), full, largest, request))
            used, processes, place = 0, [], None
    return kills


def _within_request(kill: Event, cgroup: str, machine_bytes: int) -> str | None:
    score = re.search(r"oom_score_adj:(-?\d+)", kill.entry.text)
    if not (score and pod_of(cgroup)):
        return None
    if not re.search("burstable|besteffort", cgroup):
        return "the request of its Guaranteed pod"
    # A Burstable container's score is 1000, less its request in whole thousandths of the machine's memory.
    thousandths = 1000 - int(score[1])
    if 1 < thousandths < 1000 and rss_bytes(kill.entry.text) <= (thousandths + 1) * machine_bytes / 1000:
        return f"its request of about {show_bytes(thousandths * machine_bytes / 1000)}"
    return None


def judge_kills(boot: Boot, kills: Sequence[Kill], suspects: Suspects) -> Iterator[Incident]:
    owners_by_pid = {kill.victim.pid: kill.owner for kill in kills if not kill.within_request}
    for kill in kills:
        event, victim, full = kill.event, kill.victim, kill.full
        killed = f"the kernel killed {victim.name}, of {show_bytes(victim.size)}"
        killed += f", in {kill.owner}" if kill.owner else ""
        if pod_of(full):
            fix = "raise that pod's memory limit, or find its leak"
            yield event.incident("container-oom", kill.owner, f"at its own memory limit, {killed}", fix)
        elif reservation := boot.setup.reservations.get(full):
            evidence = f"{full} met the cap of its reservation, and {killed}"
            fix = f"take {reservation} out of enforceNodeAllocatable, or raise the memory limit of {full}"
            yield event.incident("reserved-oom", None, evidence, fix)
        elif "kubepods" in full:
            culprit, why = _blame(kill, owners_by_pid, suspects)
            evidence = f"the pods together met the limit of {full}, and {killed}{why}"
            limits = "that pod a memory limit" if culprit else "the pods memory limits, or move some away"
            yield event.incident("pods-oom", culprit, evidence, f"give {limits}")
        elif not full:  # A kill at a service's limit is no incident. `find_exits` reports a daemon's exit.
            culprit, why = _blame(kill, owners_by_pid, suspects)
            # Protection does not help a pod that was promised memory which the machine did not have.
            is_overpromised = kill.within_request and not culprit
            fix = advice.RESERVE_MORE if is_overpromised else advice.for_memory(boot.setup, culprit)
            yield event.incident(
                "node-oom", culprit, f"the machine ran out of memory, and {killed}{why}", fix
            )


def _blame(kill: Kill, owners_by_pid: dict[str, str | None], suspects: Suspects) -> tuple[str | None, str]:
    """The culprit and the reason. The kernel chooses by QoS class too, so its victim need not be to blame."""
    largest, time = kill.largest, kill.event.start
    why = f"; that was within {kill.within_request}, so the pod is a victim" if kill.within_request else ""
    if largest and largest.pid != kill.victim.pid:
        why += f"; the largest was {largest.name}, with {show_bytes(largest.size)}"
    # The kernel gives a process's cgroup only when it kills that process.
    if largest and (owner := owners_by_pid.get(largest.pid)):
        return owner, why
    suspect = suspects.during(time, time, "memory")
    if suspect and (not kill.full or is_pod(suspect.owner)):
        return suspect.owner, f"{why}; {suspect}"
    return (
        None,
        why if why or largest else "; no one process held much of the memory, so only the victim is known",
    )
