"""Reads the journal's matching entries, of all boots, in one pass of journalctl."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from kubeslice.errors import UnavailableError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.kernel.machine import Machine

KERNEL, SYSTEMD = "kernel", "systemd"
# journald itself sets the fields that begin with "_", so no process can pass for one of these. A write to
# /dev/kmsg has the kernel's transport, but never its facility.
_FROM_KERNEL = ["_TRANSPORT=kernel", "SYSLOG_FACILITY=0"]
_FIELDS = "MESSAGE,_TRANSPORT,_PID,_SYSTEMD_UNIT,UNIT"


class Entry(NamedTuple):
    time: datetime
    boot: str
    source: str
    """KERNEL, SYSTEMD, or the unit that wrote it."""
    unit: str
    """The unit that it is about."""
    text: str


def read_entries(machine: Machine, units: Sequence[str], pattern: str, since: str | None) -> Iterator[Entry]:
    """The entries of the kernel, of these units and of systemd about them, whose text has the pattern."""
    return _entries(machine, [*([f"--since={since}"] if since else []), *filters(units, pattern)])


def filters(units: Sequence[str], pattern: str) -> list[str]:
    """The arguments with which journalctl finds those entries."""
    own, about = ([f"{field}={unit}" for unit in units] for field in ("_SYSTEMD_UNIT", "UNIT"))
    return [f"--grep={pattern}", "--case-sensitive=true", *_FROM_KERNEL, "+", *own, "+", "_PID=1", *about]


def first_time(machine: Machine) -> datetime:
    """Raises `UnavailableError` for a journal that is out of sight, which would pass for a quiet one."""
    with contextlib.closing(_entries(machine, [*_FROM_KERNEL, "+", "_PID=1"])) as entries:
        for entry in entries:
            return entry.time
    raise _unavailable("it shows no entry of the kernel's or of systemd's", "run it as root, on the node")


def since_argument(since: object) -> str | None:
    if isinstance(since, datetime):
        return f"@{since.timestamp():.6f}"
    if since is not None and not (isinstance(since, str) and since.isprintable() and since.strip()):
        raise bad_argument(f"since is {quoted(since)}", "give a datetime, or text such as 12h or yesterday")
    # journalctl wants a sign before a span of time.
    return f"-{since}" if since and re.fullmatch(r"\d+ ?[a-z]+", since) else since


def _entries(machine: Machine, arguments: Sequence[str]) -> Generator[Entry, None, None]:
    command = ["journalctl", "--quiet", "--all", "--output=json", f"--output-fields={_FIELDS}"]
    command += [f"--root={machine.root}"] if machine.root else []
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        try:
            process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, stderr=complaints)
        except OSError as failure:
            raise _unavailable(f"journalctl: {failure.strerror}", "run it on a node with systemd") from None
        with process:
            assert process.stdout
            try:
                yield from map(_entry, process.stdout)
            except BaseException:
                process.kill()
                raise
        complaints.seek(0)
        said = complaints.read().strip()
    if "timestamp" in said.lower() and process.returncode:
        raise bad_argument(f"--since: {said}", "write it like 12h, yesterday or '2026-03-01 04:00'")
    if said and process.returncode:  # With no match, it exits 1 and says nothing.
        raise _unavailable(said.splitlines()[-1], "run it as root, on the node")


def _entry(line: bytes) -> Entry:
    fields = json.loads(line)
    text = fields.get("MESSAGE") or ""
    # Text that is not printable comes as a list of bytes.
    if not isinstance(text, str):
        text = bytes(text).decode(errors="replace") if isinstance(text[0], int) else ""
    writer = str(fields.get("_SYSTEMD_UNIT"))
    source = (
        KERNEL if fields.get("_TRANSPORT") == KERNEL else SYSTEMD if fields.get("_PID") == "1" else writer
    )
    time = datetime.fromtimestamp(int(fields["__REALTIME_TIMESTAMP"]) / 10**6, timezone.utc)
    return Entry(
        time, fields["_BOOT_ID"], source, str(fields.get("UNIT")) if source == SYSTEMD else writer, text
    )


def _unavailable(cause: str, fix: str) -> UnavailableError:
    return UnavailableError(error("no-journal", f"cannot read the journal: {cause}", fix))
