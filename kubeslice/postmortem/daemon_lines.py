"""Incidents in the lines of the kubelet and the runtime, and in systemd's about them."""

from __future__ import annotations

import re

from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.program import last_error
from kubeslice.model.daemons import CONTAINERD
from kubeslice.model.protection import PROTECT
from kubeslice.postmortem.incident import Cause, Incident
from kubeslice.postmortem.journal import SYSTEMD, Entry
from kubeslice.postmortem.owners import Owners

# The kubelet repeats what pods say, such as a probe's output, but never at the start of a line.
_START = r'^(?:[IWEF]\d{4} [\d:.]+ +\d+ [\w.]+:\d+\] |\{"ts":[\d.]+,"caller":"[^"]*","msg":)'
_RECLAIM = re.compile(_START + r'"Eviction manager: attempting to reclaim".*?resourceName\W+([\w-]+)')
_EVICTED = re.compile(_START + r'"Eviction manager: pod is evicted successfully"')
_POD = re.compile(r'pod="([a-z0-9/.-]+)"|"name":"([a-z0-9.-]+)","namespace":"([a-z0-9-]+)"')
# A refused connection is the API server's fault, and a PLEG that has not run yet is part of each start.
_NO_LEASE = re.compile(_START + r'"Failed to update lease".*(?:Timeout exceeded|deadline exceeded)')
_NO_RUNTIME = re.compile(
    _START
    + r'"Skipping pod synchronization".*?(pleg was last seen active [\w.]+ ago|container runtime is down)'
)
_GAVE_UP = re.compile(_START + r'"(?:command failed|Failed to start )')
_NO_THREAD = re.compile(r"^runtime(?:/cgo: pthread_create failed|: failed to create new OS thread)")
_OF_SYSTEMD = re.compile(
    r"^Stopping |^Start(?:ed|ing) |^\S+: (Main process exited.*|Failed with result.*|Scheduled restart job)"
)
# journalctl tries these on each of the kubelet's lines, so the start that they share stands only once.
_MESSAGES = [
    each.pattern.removeprefix(_START) for each in (_RECLAIM, _EVICTED, _NO_LEASE, _NO_RUNTIME, _GAVE_UP)
]
PATTERNS = [f"{_START}(?:{'|'.join(_MESSAGES)})", _NO_THREAD.pattern, _OF_SYSTEMD.pattern]
_LONGEST_EVIDENCE = 400


class DaemonLines:
    """The lines of one boot."""

    def __init__(self, owners: Owners, kubelet: NodeKubelet) -> None:
        self._owners, self._kubelet = owners, kubelet
        self._short_of = ""
        self._accounted_for: set[str] = set()
        """The units whose present end was asked for, or has been reported."""
        self._last_words: dict[str, list[str]] = {}
        self.incidents: list[Incident] = []

    def note(self, entry: Entry) -> None:
        text = entry.text
        if entry.source == SYSTEMD:
            self._note_of_systemd(entry)
        elif reclaim := _RECLAIM.match(text):
            self._short_of = reclaim[1]
        elif _EVICTED.match(text) and (pod := _POD.search(text)):
            resource, self._short_of = self._short_of, ""
            why = (
                f"was short of {resource}, and ranked this pod first" if resource else "found it over a limit"
            )
            fix = (
                f"give that pod a request and a limit for {resource or 'ephemeral-storage'} that fit its use"
            )
            fix = "bound each pod with --pod-max-pids" if resource == "pids" else fix
            self._add(
                entry,
                "eviction",
                self._owners.of_name(pod[1] or f"{pod[3]}/{pod[2]}"),
                f"the kubelet {why}",
                fix,
            )
        elif _NO_LEASE.match(text):
            evidence = (
                "the kubelet could not renew its lease in time; the API server or the network may be why"
            )
            self._add(entry, "stall", None, evidence, PROTECT)
        elif silence := _NO_RUNTIME.match(text):
            runtime = next(
                iter(self._kubelet.runtimes or ()), None if self._kubelet.runtimes == () else CONTAINERD
            )
            self._add(
                entry, "stall", runtime, f"the runtime did not answer the kubelet: {silence[1]}", PROTECT
            )
        elif _NO_THREAD.match(text):
            self._add(entry, "pids", None, f"{entry.unit} could not start a thread", PROTECT)
        elif _GAVE_UP.match(text):
            self._last_words[entry.unit] = [last_error(text) or text]

    def _note_of_systemd(self, entry: Entry) -> None:
        unit, said = entry.unit, _OF_SYSTEMD.match(entry.text)
        if not said:
            return
        if entry.text.startswith("Start"):
            self._accounted_for.discard(unit)
            self._last_words.pop(unit, None)
        elif entry.text.startswith("Stopping"):
            self._accounted_for.add(unit)
        elif said[1].startswith("Main process"):
            self._last_words.setdefault(unit, []).insert(0, said[1])
        elif unit not in self._accounted_for:
            # A daemon that ends cleanly without being asked shows only by its restart.
            self._accounted_for.add(unit)
            result = said[1].rstrip(".") if said[1].startswith("Failed") else "It ended, and was restarted"
            evidence = self._kubelet.hide_secrets("; ".join([result, *self._last_words.get(unit, ())]))
            fix = (
                PROTECT if "oom-kill" in result else f"run `kubeslice check`, and see `journalctl -u {unit}`"
            )
            self._add(entry, "daemon-exit", unit, evidence[:_LONGEST_EVIDENCE], fix)

    def _add(self, entry: Entry, cause: Cause, culprit: str | None, evidence: str, fix: str) -> None:
        self.incidents.append(
            Incident(time=entry.time, cause=cause, culprit=culprit, evidence=evidence, fix=fix)
        )
