"""Make and remove 10,000 pods, one after another, and show that nothing piles up."""

from __future__ import annotations

import asyncio
import gc
import os
import re
import sys
from pathlib import Path

import kubeslice
from benchmarks.common import manifest
from kubeslice.sandbox import Sandbox


def resident_mebibytes(pid: int) -> str:
    match = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert match
    return f"{int(match[1]) / 1024:.1f}"


async def soak(sandbox: Sandbox, cycles: int) -> None:
    print("cycles", "descriptors", "tasks", "MiB", "units", "systemd's MiB", sep="\t")
    async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=sandbox.address) as node:
        for number in range(1, cycles + 1):
            await node.ensure_pod(manifest(number))
            await node.remove_pod(str(number))
            if number % (cycles // 10) == 0:
                gc.collect()
                ours = (
                    len(os.listdir("/proc/self/fd")),
                    len(asyncio.all_tasks()),
                    resident_mebibytes(os.getpid()),
                )
                units = await node._host.manager.units_matching(["*.slice"])
                print(number, *ours, len(units), resident_mebibytes(sandbox.pid), sep="\t", flush=True)


if __name__ == "__main__":
    with Sandbox() as private:
        asyncio.run(soak(private, int(sys.argv[1]) if sys.argv[1:] else 10_000))
