"""OOM kills in the kernel's log, which is the only record that outlives the victim's cgroup.

For one kill the kernel writes up to three kinds of line, in this order:

    oom-kill:constraint=...,oom_memcg=LIMITED,task_memcg=VICTIMS,task=...,pid=PID   at most 10 in 5 s
    Memory cgroup out of memory: Killed process PID ...                             always
    Tasks in GROUP are going to be killed due to memory.oom.group set               for an OOM group

After the third, each process of the group gets a "Killed process" line, and the victim usually a second one.
"""

from __future__ import annotations

import io
import os
import re

import attrs

from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import memory_cgroup_of
from kubeslice.model.limits import CgroupVersion

# The first number is the facility and level. Only the kernel itself can write one below 8.
_RECORD = re.compile(r"^[0-7],[^;\n]*;(.*)", re.MULTILINE)
SUMMARY = re.compile(
    r"oom-kill:.*?,(?:oom_memcg=(/[^,]*)|global_oom),task_memcg=(/[^,]*),.*,pid=(\d+),uid=\d+"
)
KILLED = re.compile(r"(Memory cgroup out|Out) of memory[^:]*: Killed process (\d+) ")
_GROUP = re.compile(r"Tasks in (/.*) are going to be killed due to memory\.oom\.group set")
_RSS = re.compile(r"-rss:(\d+)kB")
_LONGEST_RECORD = 8192


def rss_bytes(killed_line: str) -> int:
    return 1024 * sum(map(int, _RSS.findall(killed_line)))


@attrs.define(eq=False)
class LoggedKill:
    pid: int
    rss_bytes: int
    cgroup: str | None = None
    limited_cgroup: str | None = None
    """The cgroup that was out of memory. It is "/" for the machine."""
    seen_in: str | None = None
    """The cgroup of the process with this ID, if there still was one when the line was read."""
    after_group: LoggedKill | None = None
    """The victim whose OOM group was killed just before. This process may have been in that group."""


class OomLog:
    """Follows the kernel's log from its present end. Without root or CAP_SYSLOG, it sees no kills."""

    def __init__(self, machine: Machine, version: CgroupVersion) -> None:
        self._machine = machine
        self._version = version
        self.file: io.FileIO | None = None
        self.kills: list[LoggedKill] = []
        self._summary: re.Match[str] | None = None
        self._last: LoggedKill | None = None
        self._group: LoggedKill | None = None
        # In some containers, this name is a link to the console.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
        try:
            self.file = io.FileIO(os.open(f"{machine.locate('/dev')}/kmsg", flags))
            self.file.seek(0, os.SEEK_END)
        except OSError:
            self.close()

    def read(self) -> None:
        """Add the new kills to `kills`."""
        while self.file:
            try:
                data = self.file.read(_LONGEST_RECORD)
            except BrokenPipeError:  # The kernel has overwritten unread lines, and goes on with the oldest.
                self._last = self._group = None
                continue
            if not data:
                return
            for text in _RECORD.findall(data.decode(errors="replace")):
                self._parse(text)

    def close(self) -> None:
        if self.file:
            self.file.close()
            self.file = None

    def _parse(self, text: str) -> None:
        if summary := SUMMARY.match(text):
            self._summary, self._group = summary, None
        elif killed := KILLED.match(text):
            kill = self._last = LoggedKill(int(killed[2]), rss_bytes(text), after_group=self._group)
            if self._summary and self._summary[3] == killed[2]:
                kill.limited_cgroup, kill.cgroup = self._summary[1] or "/", self._summary[2]
            elif killed[1] == "Out":
                kill.limited_cgroup = "/"
            kill.seen_in = kill.cgroup or memory_cgroup_of(self._machine, kill.pid, self._version)
            self._summary = None
            self.kills.append(kill)
        elif (group := _GROUP.match(text)) and self._last:
            self._last.cgroup, self._last.after_group = self._last.cgroup or group[1], None
            self._group = self._last
