"""An event is a journal line that matches a pattern in wordings.py, together with its close repeats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from kubeslice.postmortem.incident import Cause, Incident
from kubeslice.postmortem.journal import Entry

SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)


@attrs.define
class Event:
    sign: str
    """The kind of line, as wordings.py names it, such as `oom-kill`."""
    entry: Entry
    """The first line."""
    values: Mapping[str, str]
    """The named groups of its wording."""
    start: datetime = attrs.Factory(lambda self: self.entry.time, takes_self=True)
    end: datetime = attrs.Factory(lambda self: self.entry.time, takes_self=True)
    count: int = 1

    def incident(self, cause: Cause, culprit: str | None, evidence: str, fix: str) -> Incident:
        when = {"time": self.start, "last_time": self.end}
        return Incident(cause=cause, culprit=culprit, evidence=evidence, fix=fix, count=self.count, **when)


def grouped(events: Iterable[Event], longest_pause: timedelta) -> Iterator[list[Event]]:
    """Groups of events that overlap, or that follow each other closely."""
    group: list[Event] = []
    end = None
    for event in sorted(events, key=lambda event: event.start):
        if end and event.start - end > longest_pause:
            yield group
            group = []
        group.append(event)
        end = max(end or event.end, event.end)
    if group:
        yield group


def merged(group: Sequence[Event]) -> Event:
    """The group's first event, stretched over all of them."""
    end, count = max(event.end for event in group), sum(event.count for event in group)
    return attrs.evolve(group[0], end=end, count=count)
