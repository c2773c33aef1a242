"""Incidents in the kernel's lines: OOM kills, refused forks and hung tasks."""

from __future__ import annotations

import re
from collections.abc import Iterator

import attrs

from kubeslice.kernel.oom_log import KILLED, SUMMARY, rss_bytes
from kubeslice.model.protection import PROTECT
from kubeslice.model.quantity import show_bytes
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.journal import Entry
from kubeslice.postmortem.owners import Owners, pod_of

# A process chooses its own name, but that is too short to begin a line with any of these.
_USE = re.compile(r"memory: usage (\d+)kB, limit \d+kB|(\d+) pages RAM$")
_TASK = re.compile(r"\[ *(\d+)\] +\d+ +\d+ +\d+ +(\d+) [-\d ]+ (.*)")
_FORK = re.compile(r"cgroup: fork rejected by pids controller in (/.*)")
_HUNG = re.compile(
    r"INFO: task .+ blocked (?:in I/O wait )?for more than \d+ seconds|watchdog: BUG: soft lockup .*"
)
PATTERNS = [f"^(?:{each.pattern})" for each in (SUMMARY, KILLED, _USE, _TASK, _FORK, _HUNG)]


@attrs.define
class _Dump:
    """What the kernel lists before one kill."""

    used_bytes: int = 0
    largest: tuple[int, int, str] = (0, 0, "")
    """The largest process's bytes, ID and name."""
    summary: re.Match[str] | None = None


class KernelLines:
    """The lines of one boot."""

    def __init__(self, owners: Owners, page_size: int) -> None:
        self._owners, self._page_size = owners, page_size
        self._dump = _Dump()
        self._kills: list[tuple[Entry, _Dump]] = []
        self._victims: dict[int, str] = {}
        """The cgroup of each process that was killed."""
        self._others: list[Incident] = []

    def note(self, entry: Entry) -> None:
        text, dump = entry.text, self._dump
        if use := _USE.match(text):
            self._dump = _Dump(int(use[1]) * 1024 if use[1] else int(use[2]) * self._page_size)
        elif task := _TASK.match(text):
            dump.largest = max(dump.largest, (int(task[2]) * self._page_size, int(task[1]), task[3]))
        elif summary := SUMMARY.match(text):
            dump.summary = summary
            self._victims[int(summary[3])] = summary[2]
        elif KILLED.match(text):
            # The other processes of an OOM group have no summary, and belong to the same incident.
            self._kills += [(entry, dump)] if dump.summary else []
            self._dump = _Dump()
        elif fork := _FORK.match(text):
            bound = "bound each pod with --pod-max-pids" if pod_of(fork[1]) else "raise its TasksMax"
            evidence = f"the kernel refused a fork in {fork[1]}, which may not be what used up the limit"
            culprit, fix = self._owners.of_cgroup(fork[1]), f"see why it forks so much, or {bound}"
            self._others.append(
                Incident(time=entry.time, cause="pids", culprit=culprit, evidence=evidence, fix=fix)
            )
        elif hung := _HUNG.match(text):
            fix = "see in `journalctl -k` what it waited for; for a busy disk, install with --disk-limits"
            self._others.append(
                Incident(time=entry.time, cause="stall", culprit=None, evidence=hung[0], fix=fix)
            )

    def incidents(self) -> Iterator[Incident]:
        yield from self._others
        yield from filter(None, (self._of_kill(entry, dump) for entry, dump in self._kills))

    def _of_kill(self, entry: Entry, dump: _Dump) -> Incident | None:
        assert dump.summary
        full, victims = dump.summary[1], dump.summary[2]
        victim = self._owners.of_cgroup(victims) or victims
        killed = f"the kernel killed a process of {show_bytes(rss_bytes(entry.text))} in {victim}"
        if full and pod_of(full):
            evidence, fix = (
                f"at its own memory limit, {killed}",
                "raise that pod's memory limit, or find its leak",
            )
            return Incident(
                time=entry.time, cause="container-oom", culprit=victim, evidence=evidence, fix=fix
            )
        if full and "kubepods" not in full:
            return (
                None  # A service's own limit is not the node's affair. If it is a daemon, systemd reports it.
            )

        # The victim is chosen by its QoS class too, so it need not be the one that took the memory.
        size, pid, name = dump.largest
        is_to_blame = size * 4 > dump.used_bytes > 0
        cgroup = self._victims.get(pid) if is_to_blame else None
        culprit = self._owners.of_cgroup(cgroup) if cgroup else None
        if not is_to_blame:
            killed += "; no one process is seen to hold much of the memory, so only the victim is known"
        elif cgroup != victims:
            killed += f"; the largest was {name}, with {show_bytes(size)}"
        if full:
            fix = (
                "give that pod a memory limit"
                if culprit
                else "give the pods memory limits, or move some away"
            )
            evidence = f"the pods together met the limit of {full}, and {killed}"
            return Incident(time=entry.time, cause="pods-oom", culprit=culprit, evidence=evidence, fix=fix)
        is_service = cgroup and not pod_of(cgroup)
        fix = (
            "find its leak, or reserve more with `kubeslice recommend --measured`" if is_service else PROTECT
        )
        evidence = f"the machine ran out of memory, and {killed}"
        return Incident(time=entry.time, cause="node-oom", culprit=culprit, evidence=evidence, fix=fix)
