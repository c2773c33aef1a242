"""The journal's entries, each with the source that journald ascribes to it."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from kubeslice.errors import bad_argument
from kubeslice.findings import quoted
from kubeslice.host.journalctl import Journalctl

KERNEL, SYSTEMD, JOURNALD = "kernel", "systemd", "journald"
# journald itself sets the fields that begin with "_", so no process can pose as one of these sources.
# A write to /dev/kmsg has the kernel's transport, but never its facility.
FROM_KERNEL, FROM_SYSTEMD = ["_TRANSPORT=kernel", "SYSLOG_FACILITY=0"], ["_PID=1"]
# journald writes its complaints to /dev/kmsg, and its other lines straight to the journal.
FROM_JOURNALD = ["_TRANSPORT=driver", "+", "_TRANSPORT=kernel", "SYSLOG_IDENTIFIER=systemd-journald"]
_FIELDS = "MESSAGE,PRIORITY,SYSLOG_FACILITY,SYSLOG_IDENTIFIER,UNIT,_TRANSPORT,_PID,_SYSTEMD_UNIT"


class Entry(NamedTuple):
    time: datetime
    uptime: float
    """Seconds since the boot. Unlike `time`, it does not jump when the clock is set."""
    boot: str
    source: str
    """KERNEL, SYSTEMD, JOURNALD, or the unit that wrote it."""
    unit: str
    """The unit that it is about."""
    text: str
    is_warning: bool
    """Whether its priority is that of a warning, or worse."""


class Journal(Journalctl):
    def entries(self, *arguments: str) -> Generator[Entry, None, None]:
        command = ["--all", "--output=json", f"--output-fields={_FIELDS}", *arguments]
        with contextlib.closing(self.lines(*command)) as lines:
            yield from map(_entry, lines)

    def first(self, *arguments: str) -> Entry | None:
        with contextlib.closing(self.entries(*arguments)) as entries:
            return next(entries, None)

    def last(self, count: int, *arguments: str) -> list[Entry]:
        """The newest matching entries, oldest first."""
        return list(self.entries("--reverse", f"--lines={count}", *arguments))[::-1]


def any_of(*sources: Sequence[str]) -> list[str]:
    return [word for source in sources for word in ("+", *source)][1:]


def from_units(units: Iterable[str]) -> list[str]:
    return [f"_SYSTEMD_UNIT={unit}" for unit in units]


def time_argument(time: datetime) -> str:
    return f"@{max(time.timestamp(), 0):.6f}"


def since_argument(since: object) -> str:
    """The caller's `since`, in a form that every journalctl takes."""
    if isinstance(since, str) and since.isprintable() and (text := since.strip()):
        if re.fullmatch(r"(?:\d[\d.]* ?[a-zA-Z]+ ?)+", text):
            return f"-{text}"  # journalctl wants a sign before a span of time.
        try:  # An older journalctl does not take ISO 8601, in which the JSON output gives its times.
            since = datetime.fromisoformat(re.sub("Z$", "+00:00", text))
        except ValueError:
            return text
    if not isinstance(since, datetime):
        raise bad_argument(f"since is {quoted(since)}", "give a datetime, or text such as 12h or yesterday")
    return time_argument(since) if since.year >= 1970 else "@0"


def _entry(line: str) -> Entry:
    fields = json.loads(line)
    text = fields.get("MESSAGE") or ""
    # Text that is not printable comes as a list of bytes.
    if not isinstance(text, str):
        text = bytes(text).decode(errors="replace") if isinstance(text[0], int) else ""
    transport, source = fields.get("_TRANSPORT"), str(fields.get("_SYSTEMD_UNIT"))
    is_kmsg = transport == "kernel"
    if is_kmsg and fields.get("SYSLOG_FACILITY") == "0":
        source = KERNEL
    elif transport == "driver" or (is_kmsg and fields.get("SYSLOG_IDENTIFIER") == "systemd-journald"):
        source = JOURNALD
    elif fields.get("_PID") == "1":
        source = SYSTEMD
    return Entry(
        time=datetime.fromtimestamp(int(fields["__REALTIME_TIMESTAMP"]) / 10**6, timezone.utc),
        uptime=int(fields["__MONOTONIC_TIMESTAMP"]) / 10**6,
        boot=sys.intern(str(fields["_BOOT_ID"])),
        source=sys.intern(source),
        unit=sys.intern(str(fields.get("UNIT", "")) if source == SYSTEMD else source),
        text=text,
        is_warning=fields.get("PRIORITY") in ("0", "1", "2", "3", "4"),
    )
