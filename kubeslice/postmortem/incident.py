"""An incident, and the folding of its repeats."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

import attrs

from kubeslice.findings import printable

Cause = Literal[
    "container-oom",
    "pods-oom",
    "node-oom",
    "reserved-oom",
    "eviction",
    "disk-full",
    "pids",
    "stall",
    "daemon-exit",
    "daemon-stopped",
    "api-server",
    "network-plugin",
    "disk-error",
    "kernel-bug",
    "unclean-reboot",
]

LONGEST_PAUSE = timedelta(hours=1)


@attrs.frozen(kw_only=True)
class Incident:
    """Something that went wrong on a node, together with its repeats."""

    time: datetime
    cause: Cause
    culprit: str | None
    """A pod with its UID, or a unit. None if the journal does not show who did it."""
    evidence: str = attrs.field(converter=printable)
    fix: str = attrs.field(converter=printable)
    count: int = 1
    last_time: datetime = attrs.Factory(lambda self: self.time, takes_self=True)
    """The time of the last repeat, or the end of an incident that lasted."""


def folded(incidents: Iterable[Incident]) -> list[Incident]:
    """Repeats with less than an hour between them become one incident, with the first one's evidence."""
    result: list[Incident] = []
    newest: dict[tuple[str, str | None, str], int] = {}
    for incident in sorted(incidents, key=lambda incident: incident.time):
        key = incident.cause, incident.culprit, incident.fix
        index = newest.get(key)
        if index is not None and incident.time - (earlier := result[index]).last_time < LONGEST_PAUSE:
            last_time = max(earlier.last_time, incident.last_time)
            result[index] = attrs.evolve(earlier, count=earlier.count + incident.count, last_time=last_time)
        else:
            newest[key] = len(result)
            result.append(incident)
    return result
