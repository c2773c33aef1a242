"""The events of one boot."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from datetime import datetime

from kubeslice.postmortem.events import MINUTE, SECOND, Event
from kubeslice.postmortem.journal import Entry, Journal, time_argument
from kubeslice.postmortem.node_setup import NodeSetup
from kubeslice.postmortem.owners import Owners
from kubeslice.postmortem.wordings import REPEATED_SIGNS, without_header

REPEAT_PAUSE = 20 * SECOND
"""While its trouble lasts, the kubelet complains more often than this."""
_ERROR = re.compile(r"[EF]\d{4} |.*level=(?:error|fatal)")


class Boot:
    def __init__(self, first: Entry, journal: Journal, setup: NodeSetup, owners: Owners) -> None:
        self.first, self.journal, self.setup, self.owners = first, journal, setup, owners
        self._events: list[Event] = []
        self._by_sign: dict[str, list[Event]] = defaultdict(list)
        self.daemons_seen: set[str] = set()

    def add(self, event: Event) -> None:
        earlier, values = self._by_sign[event.sign], event.values
        if event.entry.unit in self.setup.daemons:
            self.daemons_seen.add(event.entry.unit)
        if "uid" in values:
            self.owners.add(f"{values['namespace']}/{values['name']}", values["uid"], event.start)
        if event.sign in REPEATED_SIGNS and earlier and abs(event.start - earlier[-1].end) <= REPEAT_PAUSE:
            earlier[-1].end, earlier[-1].count = event.end, earlier[-1].count + 1
        else:
            earlier.append(event)
            self._events.append(event)

    def events(self, *signs: str) -> list[Event]:
        """The events that have one of these signs, in the journal's order."""
        return [event for event in self._events if event.sign in signs]

    def during(self, start: datetime, end: datetime, *signs: str) -> Event | None:
        """An event of one of these signs that overlaps the period."""
        events = (event for sign in signs for event in self._by_sign[sign])
        return next((event for event in events if event.start <= end and event.end >= start), None)

    @property
    def memory_bytes(self) -> int:
        """The machine's memory in this boot, or else now. It is 0 if neither is known."""
        logged = self._by_sign["ram"]
        return int(logged[0].values["kib"]) * 1024 if logged else self.setup.machine.meminfo("MemTotal") or 0

    def last_entries(self, count: int, *matches: str, until: datetime | None = None) -> list[Entry]:
        """The boot's last entries. They are read from the journal, so they need not have a known wording."""
        limit = [f"--until={time_argument(until)}"] if until else []
        return self.journal.last(count, *limit, f"_BOOT_ID={self.first.boot}", *matches)

    def quote(self, text: str, longest: int = 250) -> str:
        """A line of the log as evidence: short, and without secrets."""
        text = self.setup.hide_secrets(without_header(text)).rstrip(". ")
        return text if len(text) <= longest else f"{text[:longest]}..."

    def journalctl(self, *options: str) -> str:
        """The command that shows a part of this boot's log."""
        root = [f"--root={self.setup.machine.root}"] if self.setup.machine.root else []
        return f"`{shlex.join(['journalctl', *root, '-b', self.first.boot, *options])}`"


def last_errors(entries: list[Entry], end: datetime) -> list[Entry]:
    """The errors and warnings among these entries that came in the last minute before the end."""
    recent = (entry for entry in entries if entry.time >= end - MINUTE)
    return [entry for entry in recent if entry.is_warning or _ERROR.match(entry.text)]
