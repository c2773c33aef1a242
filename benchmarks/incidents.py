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
from kubeslice.model.daemons import DAEMONS
from kubeslice.postmortem.run import filters
from tests.postmortem.journals import daemon, kernel, write_journal

LINES, ROUNDS = 1_000_000, 5
FORK = "cgroup: fork rejected by pids controller in /system.slice/busy.service"
CHATTER = 'I0301 04:00:00.000001 700 kubelet.go:2449] "SyncLoop (PLEG): event for pod" pod="shop/web-%d"'
PEERS = {
    "that looks for the same lines": filters(DAEMONS),
    "that looks only for the one kind in this journal": [
        "--grep=fork rejected",
        "_TRANSPORT=kernel",
        "+",
        "_SYSTEMD_UNIT=kubelet.service",
    ],
}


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
        commands = [ours, *(["journalctl", f"--root={root}", *arguments] for arguments in PEERS.values())]
        rounds = [[seconds_of(command) for command in commands] for _ in range(ROUNDS)]
    print(f"incidents: {statistics.median(seconds[0] for seconds in rounds):.1f} s")
    for number, peer in enumerate(PEERS, 1):
        print(spread([seconds[0] / seconds[number] for seconds in rounds], "{:.2f}"), "x a journalctl", peer)


if __name__ == "__main__":
    main()
