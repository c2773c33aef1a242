"""Runs journalctl, with a deadline."""

from __future__ import annotations

import os
import re
import subprocess
import syslog
import tempfile
import threading
from collections.abc import Generator

from kubeslice.errors import UnavailableError, bad_argument
from kubeslice.findings import error

# journalctl tells only at the debug level that it has given up on a corrupt file. The prefix gives each
# line's level. The caller's settings must neither colour nor translate the output.
_ENVIRONMENT = {
    "SYSTEMD_LOG_LEVEL": "debug",
    "SYSTEMD_LOG_TARGET": "console-prefixed",
    "SYSTEMD_COLORS": "0",
    "LC_ALL": "C",
}
_DAMAGE = re.compile(r"ignoring file|Failed to (?:iterate|get)")
_DAMAGE_AT_DEBUG_LEVEL = "Can't iterate through "


class Journalctl:
    def __init__(self, root: str, deadline_seconds: float) -> None:
        """`root` is empty for this machine's journal. The deadline holds for each run."""
        self._root, self._deadline_seconds = root, deadline_seconds
        self.damage: list[str] = []
        """What journalctl has said about the files that it could not read."""

    def lines(self, *arguments: str) -> Generator[str, None, None]:
        """Yields the output. Raises `UnavailableError` if journalctl cannot run, fails or is too slow."""
        command = ["journalctl", "--quiet", *([f"--root={self._root}"] if self._root else []), *arguments]
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                process = subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=complaints, env={**os.environ, **_ENVIRONMENT}
                )
            except OSError as failure:
                raise no_journal(f"journalctl: {failure.strerror}", "run it on a node with systemd") from None
            deadline = threading.Timer(self._deadline_seconds, process.kill)
            deadline.daemon = True
            with process:
                assert process.stdout
                deadline.start()
                try:
                    # A journalctl that is killed may leave half a line.
                    whole_lines = (line for line in process.stdout if line.endswith(b"\n"))
                    yield from (line.decode(errors="replace") for line in whole_lines)
                    process.wait()
                finally:
                    deadline.cancel()
                    process.kill()
            complaints.seek(0)
            self._judge(process.returncode, complaints.read().splitlines())

    def _judge(self, status: int, complaints: list[str]) -> None:
        faults = []
        for level, text in map(_level_and_text, complaints):
            if text.startswith(_DAMAGE_AT_DEBUG_LEVEL) or (
                level <= syslog.LOG_WARNING and _DAMAGE.search(text)
            ):
                self.damage += [] if text in self.damage else [text]
            elif level <= syslog.LOG_ERR:
                faults.append(text)
        if status < 0:
            cause = f"journalctl crashed, or did not finish in {self._deadline_seconds:g} s"
            raise no_journal(cause, "read less of the journal, as with --since 12h")
        if not (status and faults):  # A search with no match exits 1 too.
            return
        if "timestamp" in faults[-1]:
            raise bad_argument(f"--since: {faults[-1]}", "write it like 12h, yesterday or '2026-03-01 04:00'")
        if "pattern matching" in faults[-1]:
            raise no_journal(faults[-1], "copy /var/log/journal to another machine, and use --root there")
        raise no_journal(faults[-1], "run it as root, on the node")


def _level_and_text(complaint: str) -> tuple[int, str]:
    """The prefix is a priority of syslog, whose lowest three bits are the level."""
    prefixed = re.fullmatch(r"<(\d+)>(.*?)\.?", complaint)
    return (int(prefixed[1]) % 8, prefixed[2]) if prefixed else (syslog.LOG_ERR, complaint)


def no_journal(cause: str, fix: str) -> UnavailableError:
    return UnavailableError(error("no-journal", f"cannot read the journal: {cause}", fix))
