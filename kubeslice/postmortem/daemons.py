"""Incidents in what systemd says about the kubelet and the runtime: their exits, and long absences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from kubeslice.postmortem import advice
from kubeslice.postmortem.boot import Boot, last_errors
from kubeslice.postmortem.events import MINUTE, Event, grouped, merged
from kubeslice.postmortem.incident import LONGEST_PAUSE, Incident
from kubeslice.postmortem.journal import Entry, from_units
from kubeslice.postmortem.node_setup import RUNTIME_UNITS

_LONGEST_RESTART_SECONDS = 600
_FIXES_BY_LAST_WORDS = {
    "inotify_init: too many open files": "raise the sysctl fs.inotify.max_user_instances",
    "inotify_add_watch": "raise the sysctl fs.inotify.max_user_watches",
    "no space left on device": "free space on the disk",
}
_REASONS_OF_ABSENCE = {
    "stopping": "it was stopped",
    "ended": "it ended",
    "failed": "it failed",
    "starting": "its start did not finish",
    "unstartable": "a unit that it depends on failed",
    "multi-user": "it was not started at this boot",
}
_FIXES_OF_ABSENCE = {"stopping": "start", "ended": "start", "multi-user": "enable --now"}


def find_exits(boot: Boot) -> Iterator[Incident]:
    """A crash loop is one incident, with the evidence of its first exit."""
    for_pids = advice.for_pids(boot.setup)
    known_fixes = {**_FIXES_BY_LAST_WORDS, "pthread_create failed": for_pids, "new OS thread": for_pids}
    for unit in sorted(boot.daemons_seen):
        for exits in grouped(_unasked_exits(boot, unit), LONGEST_PAUSE):
            first = exits[0]
            words = first.values["words"] or _last_error(boot, first.entry)
            evidence = "; ".join(filter(None, [first.values["how"], words and boot.quote(words)]))
            look = f"see {boot.journalctl('-u', unit)}"
            fix = look if unit in RUNTIME_UNITS else f"run `kubeslice check`, and {look}"
            fix = next((known for part, known in known_fixes.items() if part in words), fix)
            yield merged(exits).incident("daemon-exit", unit, evidence, fix)


def _unasked_exits(boot: Boot, unit: str) -> Iterator[Event]:
    """The daemon's unrequested exits. The value `how` is from systemd, and `words` is from the daemon."""
    this_run: dict[str, Event] = {}
    signs = ("starting", "started", "stopping", "no-thread", "last-words", "exited", "failed", "child-exited")
    for event in (event for event in boot.events(*signs) if event.entry.unit == unit):
        if event.sign in ("starting", "started"):
            this_run = {}
        elif event.sign == "child-exited":
            yield attrs.evolve(event, values={"how": "Its kubelet ended", "words": event.entry.text})
        elif event.sign == "failed" and not this_run.keys() & {"stopping", "failed"}:
            how = [event.values.get("how", "It ended, and was restarted")]
            how += [this_run["exited"].values["how"]] if "exited" in this_run else []
            # A shim's panic appears in containerd's log too, while containerd lives on.
            last = this_run.get("no-thread") or this_run.get("last-words")
            words = last.entry.text if last and event.start - last.start <= MINUTE else ""
            yield attrs.evolve(event, values={"how": "; ".join(how), "words": words})
        this_run[event.sign] = event


def _last_error(boot: Boot, end: Entry) -> str:
    """The last error of a daemon that exited by itself. A killed daemon's last line explains nothing."""
    if "'exit-code'" not in end.text:
        return ""
    entries = boot.last_entries(30, *from_units([end.unit]), until=end.time)
    recent = last_errors(entries, end.time) or [entry for entry in entries if entry.time >= end.time - MINUTE]
    return recent[-1].text if recent else ""


class Outage(NamedTuple):
    """A time in which a daemon did not run."""

    unit: str
    reason: Event
    end: Entry
    has_ended: bool

    @property
    def period(self) -> Event:
        return attrs.evolve(self.reason, end=self.end.time)

    @property
    def is_long(self) -> bool:
        return self.end.uptime - self.reason.entry.uptime >= _LONGEST_RESTART_SECONDS


def find_outages(boot: Boot, boot_end: Entry, has_kubelet_run_before: bool) -> Iterator[Outage]:
    down: dict[str, Event] = {}
    for event in boot.events("started", "starting", "unstartable", "stopping", "ended", "failed"):
        unit = event.entry.unit
        if unit not in boot.daemons_seen or (event.sign == "ended" and unit in down):
            continue
        if reason := down.pop(unit, None):
            yield Outage(unit, reason, event.entry, has_ended=True)
        if event.sign != "started":
            down[unit] = event
    kubelet, booted = boot.setup.kubelet_unit, boot.events("multi-user")
    if kubelet and booted and has_kubelet_run_before and kubelet not in boot.daemons_seen:
        down[kubelet] = booted[0]
    yield from (Outage(unit, reason, boot_end, has_ended=False) for unit, reason in down.items())


def was_needed(boot: Boot, outage: Outage) -> bool:
    """Whether the node needed this daemon. A node may have a runtime that its kubelet does not use."""
    setup = boot.setup
    if outage.unit not in RUNTIME_UNITS:
        return setup.kubelet_unit in (None, outage.unit)
    if setup.runtimes:
        return outage.unit in setup.runtimes
    return bool(boot.during(outage.reason.start, outage.reason.start + 5 * MINUTE, "runtime-silent"))


def find_absences(boot: Boot, outages: Sequence[Outage], is_last_boot: bool) -> Iterator[Incident]:
    for outage in (outage for outage in outages if outage.is_long and was_needed(boot, outage)):
        unit, reason = outage.unit, outage.reason
        fix = f"see {boot.journalctl('-u', unit)}"
        if is_last_boot and not outage.has_ended and reason.sign in _FIXES_OF_ABSENCE:
            fix = f"run `systemctl {_FIXES_OF_ABSENCE[reason.sign]} {unit}`"
        evidence = f"{_REASONS_OF_ABSENCE[reason.sign]}, and the machine ran on without it"
        yield outage.period.incident("daemon-stopped", unit, evidence, fix)
