"""`incidents`: sorts the journal's matching lines into boots, and looks for each kind of incident in each."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from kubeslice.findings import Finding, warning
from kubeslice.host.journalctl import no_journal
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.daemons import Outage, find_absences, find_exits, find_outages, was_needed
from kubeslice.postmortem.evictions import find_shortages, judge_shortage
from kubeslice.postmortem.forks import find_lack_of_pids, find_refused_forks
from kubeslice.postmortem.gaps import find_gaps, gap
from kubeslice.postmortem.incident import Incident, folded
from kubeslice.postmortem.journal import (
    FROM_JOURNALD,
    FROM_KERNEL,
    FROM_SYSTEMD,
    Entry,
    Journal,
    any_of,
    from_units,
    since_argument,
    time_argument,
)
from kubeslice.postmortem.node_setup import NodeSetup
from kubeslice.postmortem.oom_kills import find_kills, judge_kills
from kubeslice.postmortem.owners import Owners
from kubeslice.postmortem.plain_signs import find_plain_incidents
from kubeslice.postmortem.reboots import shutdown_of, unclean_reboot
from kubeslice.postmortem.stalls import find_stalls
from kubeslice.postmortem.suspects import Suspects
from kubeslice.postmortem.wordings import GREP, recognise
from kubeslice.tasks import running_loop

log = logging.getLogger(__name__)

_DEADLINE_SECONDS = 600
_TAIL_ENTRIES = 200


class Postmortem(NamedTuple):
    incidents: list[Incident]
    seen_from: datetime
    """The time of the journal's oldest entry."""
    seen_until: datetime
    daemons: list[str]
    """The units of the kubelet and the runtime that appear in the journal."""
    findings: list[Finding]
    """What could not be read, and any daemon that stopped too recently to count as an incident."""


async def incidents(
    since: str | datetime | None = None, *, root: str | os.PathLike[str] = ""
) -> list[Incident]:
    """What went wrong on this node, oldest first, as far back as its journal goes. It changes nothing.

    `since` is a `datetime`, a span such as `"12h"`, or any time that journalctl takes. What could not be read
    is logged as a warning.
    """
    running_loop()
    postmortem = await asyncio.to_thread(examine, since, root)
    for finding in postmortem.findings:
        log.warning("%s", finding)
    return postmortem.incidents


def examine(since: str | datetime | None, root: str | os.PathLike[str]) -> Postmortem:
    machine, findings = Machine.at(root), []
    journal, setup = Journal(machine.root, _DEADLINE_SECONDS), NodeSetup(machine)
    oldest = _oldest_entry(journal, machine)
    newest = (journal.last(1) or [oldest])[0]
    start = None
    if since is not None:
        first = journal.first(f"--since={since_argument(since)}")
        start = first.time if first else newest.time + datetime.resolution
        findings += [] if first else [gap("the journal has no entry in that time", "give an earlier --since")]
    boots = _read_boots(journal, setup, oldest, newest, start)

    all_incidents: list[Incident] = []
    seen: set[str] = set()
    for boot, next_boot in itertools.zip_longest(boots, boots[1:]):
        if not (start and next_boot and next_boot.first.time < start):
            shutdown = shutdown_of(boot)
            tail = [shutdown] if shutdown else boot.last_entries(_TAIL_ENTRIES) or [boot.first]
            outages = list(find_outages(boot, _end_of_boot(tail[-1], machine), setup.kubelet_unit in seen))
            of_boot = [*_find_incidents(boot, outages), *find_absences(boot, outages, not next_boot)]
            if not shutdown and next_boot:
                of_boot.append(unclean_reboot(boot, tail, of_boot, next_boot.first.time))
            elif not shutdown:
                findings += _fresh_outages(boot, outages)
            all_incidents += folded(
                incident for incident in of_boot if not start or incident.last_time >= start
            )
        seen |= boot.daemons_seen
    return Postmortem(
        all_incidents, oldest.time, newest.time, sorted(seen), [*findings, *find_gaps(journal, setup)]
    )


def filters(daemons: Sequence[str]) -> list[str]:
    """The arguments with which journalctl finds every line that has one of the wordings."""
    return [*GREP, *any_of(FROM_KERNEL, FROM_SYSTEMD, FROM_JOURNALD, from_units(daemons))]


def _oldest_entry(journal: Journal, machine: Machine) -> Entry:
    """Raises `UnavailableError` for a journal that cannot be seen, which would look like a quiet one."""
    if entry := journal.first(*any_of(FROM_KERNEL, FROM_SYSTEMD)):
        return entry
    if journal.damage:
        raise no_journal(journal.damage[0], "see `journalctl --verify`")
    fix = "give a --root that holds var/log/journal" if machine.root else "run it as root, on the node"
    raise no_journal("it shows no entry from the kernel or from systemd", fix)


def _read_boots(
    journal: Journal, setup: NodeSetup, oldest: Entry, newest: Entry, start: datetime | None
) -> list[Boot]:
    owners = Owners(setup.machine)
    boots = {oldest.boot: Boot(oldest, journal, setup, owners)}
    for entry in itertools.chain(_matching_entries(journal, setup, start), [newest]):
        if entry.boot not in boots:
            boots[entry.boot] = Boot(entry, journal, setup, owners)
        if entry is not newest and (event := recognise(entry)):
            boots[entry.boot].add(event)
    # A clock that was wrong can put the boots out of order.
    last = boots.pop(_running_boot(setup.machine), None) or boots.pop(newest.boot)
    return [*boots.values(), last]


def _matching_entries(journal: Journal, setup: NodeSetup, start: datetime | None) -> Iterator[Entry]:
    if start:
        # A daemon that stopped earlier, or a boot that broke off earlier, may have kept the node down since.
        about = [f"UNIT={unit}" for unit in (*setup.daemons, "multi-user.target", "shutdown.target")]
        sources = any_of([*FROM_SYSTEMD, *about], FROM_JOURNALD)
        yield from journal.entries(f"--until={time_argument(start - datetime.resolution)}", *GREP, *sources)
    period = [f"--since={time_argument(start)}"] if start else []
    yield from journal.entries(*period, *filters(setup.daemons))


def _find_incidents(boot: Boot, outages: Sequence[Outage]) -> Iterator[Incident]:
    kills = find_kills(boot)
    suspects = Suspects(boot, innocent={kill.owner for kill in kills if kill.within_request})
    of_memory = []
    for incident in judge_kills(boot, kills, suspects):
        of_memory += [incident] if incident.cause in ("node-oom", "pods-oom") else []
        yield incident
    for shortage in find_shortages(boot):
        incident = judge_shortage(boot, shortage, suspects)
        of_memory += [incident] if shortage.resource == "memory" else []
        yield incident
    yield from find_stalls(boot, outages, of_memory, suspects)
    yield from (*find_refused_forks(boot), *find_lack_of_pids(boot, suspects))
    yield from (*find_exits(boot), *find_plain_incidents(boot))


def _fresh_outages(boot: Boot, outages: Sequence[Outage]) -> Iterator[Finding]:
    for outage in outages:
        if not (outage.has_ended or outage.is_long) and was_needed(boot, outage):
            cause = f"{outage.unit} was not running when the journal ended"
            yield warning("daemon-down", cause, f"see `systemctl status {outage.unit}`", outage.unit)


def _running_boot(machine: Machine) -> str:
    return (read(f"{machine.root}/proc/sys/kernel/random/boot_id") or "").replace("-", "")


def _end_of_boot(last_entry: Entry, machine: Machine) -> Entry:
    """The end of a boot: its last entry, or the present moment if that boot is still running."""
    if machine.root or last_entry.boot != _running_boot(machine):
        return last_entry
    return last_entry._replace(time=datetime.now(timezone.utc), uptime=time.monotonic())
