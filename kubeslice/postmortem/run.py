"""`incidents`: hand each of the journal's matching lines to its reader, boot by boot."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.node_kubelet import NodeKubelet, find_node_kubelet
from kubeslice.model.daemons import DAEMONS
from kubeslice.postmortem import daemon_lines, kernel_lines
from kubeslice.postmortem.incident import Incident, folded
from kubeslice.postmortem.journal import KERNEL, first_time, read_entries, since_argument
from kubeslice.postmortem.owners import SANDBOX, Owners
from kubeslice.tasks import running_loop

PATTERN = "|".join([SANDBOX, *kernel_lines.PATTERNS, *daemon_lines.PATTERNS])


class Postmortem(NamedTuple):
    incidents: list[Incident]
    seen_from: datetime
    """The time of the journal's oldest entry."""
    outlasts_reboot: bool


async def incidents(
    since: str | datetime | None = None, *, root: str | os.PathLike[str] = ""
) -> list[Incident]:
    """What went wrong on this node, oldest first, as far back as its journal goes. It changes nothing.

    `since` is a `datetime`, a span such as `"12h"`, or any time that journalctl takes.
    """
    running_loop()
    return (await asyncio.to_thread(examine, since, root)).incidents


def examine(since: str | datetime | None, root: str | os.PathLike[str]) -> Postmortem:
    machine, start = Machine.at(root), since_argument(since)
    seen_from = first_time(machine)
    is_kept = os.path.isdir(machine.locate("/var/log/journal"))
    return Postmortem(folded(_find(machine, start)), seen_from, is_kept)


def _find(machine: Machine, since: str | None) -> Iterator[Incident]:
    kubelet, owners = find_node_kubelet(machine) or NodeKubelet(machine, None), Owners(machine)
    units = list(dict.fromkeys(filter(None, [*DAEMONS, kubelet.unit])))
    for _, entries in itertools.groupby(
        read_entries(machine, units, PATTERN, since), lambda entry: entry.boot
    ):
        kernel = kernel_lines.KernelLines(owners, machine.page_size)
        daemons = daemon_lines.DaemonLines(owners, kubelet)
        for entry in entries:
            if entry.source == KERNEL:
                kernel.note(entry)
            else:
                owners.note(entry.text)
                daemons.note(entry)
        yield from (*kernel.incidents(), *daemons.incidents)
