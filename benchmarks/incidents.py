"""`incidents` on a journal of a million lines, beside one pass of journalctl that finds the same lines."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import spread
from tests.postmortem.journals import daemon, kernel, write_journal

LINES, ROUNDS = 1_000_000, 5
FORK = "cgroup: fork rejected by pids controller in /system.slice/busy.service"
CHATTER = 'I0301 04:00:00.000001 700 kubelet.go:2449] "SyncLoop (PLEG): event for pod" pod="shop/web-%d"'


def entries() -> Iterator[dict[str, object]]:
    """Half of the lines are the kubelet's, and one in a thousand is an incident."""
    for number in range(LINES):
        unit = "kubelet.service" if number % 2 else "other.service"
        yield from kernel(FORK) if number % 1000 == 0 else daemon(unit, CHATTER % number)


def seconds_of(command: list[str]) -> float:
    began = time.perf_counter()
    assert b"fork" in subprocess.check_output(command)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        write_journal(Path(root), entries())
        ours = [sys.executable, "-m", "kubeslice", "incidents", f"--root={root}"]
        theirs = ["journalctl", f"--root={root}", "--grep=fork rejected", "_TRANSPORT=kernel", "+"]
        pairs = [
            (seconds_of(ours), seconds_of([*theirs, "_SYSTEMD_UNIT=kubelet.service"])) for _ in range(ROUNDS)
        ]
    ratios = [one / other for one, other in pairs]
    seconds = statistics.median(one for one, _ in pairs)
    print(f"incidents: {seconds:.1f} s = {spread(ratios, '{:.2f}')} x journalctl")


if __name__ == "__main__":
    main()
