"""Whether the kernel's log names a process as the victim of an OOM kill."""

from __future__ import annotations

import contextlib
import re

from kubeslice.kernel.machine import Machine
from kubeslice.kernel.oom_log import OomLog

# The log's clock is not adjusted as the monotonic one is, and may drift from it by this share.
_DRIFT = 0.001
_LONGEST_RECORD = 8192


def was_oom_killed(machine: Machine, pid: int, started_usec: int) -> bool:
    """`started_usec` tells the process from earlier ones with its ID. False if the log cannot be read."""
    line = re.compile(rb"^[0-7],\d+,(\d+),[^;\n]*;[^\n]*Killed process %d " % pid, re.MULTILINE)
    with contextlib.closing(OomLog(machine, 2)) as log:
        if log.file:
            log.file.seek(0)
        while log.file:
            try:
                record = log.file.read(_LONGEST_RECORD)
            except BrokenPipeError:  # The kernel has overwritten unread lines, and goes on with the oldest.
                continue
            if not record:
                break
            if any(int(time) >= started_usec * (1 - _DRIFT) for time in line.findall(record)):
                return True
    return False
