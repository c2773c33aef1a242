"""Start 2,000 containers at once with 1,024 descriptors. Then show that 10,000 pods leave nothing behind."""

from __future__ import annotations

import asyncio
import gc
import os
import re
import resource
import sys
from pathlib import Path

import kubeslice
from benchmarks.common import manifest
from kubeslice.sandbox import Sandbox


def resident_mebibytes(pid: int) -> str:
    match = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert match
    return f"{int(match[1]) / 1024:.1f}"


async def start_at_once(sandbox: Sandbox, count: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=sandbox.address) as node:
        for start in (node.start_container, node.spawn):
            await asyncio.gather(
                *(start(manifest(number), "web", ["sleep", "9999"]) for number in range(count))
            )
            print(f"{start.__name__}: {len(await node.list_containers())} of {count} run", flush=True)
            report = await node.sync_pods([], prune=True, stop=True, allow_empty=True)
            assert not report.failures


async def soak(sandbox: Sandbox, cycles: int) -> None:
    print("cycles", "descriptors", "tasks", "MiB", "units", "systemd's MiB", sep="\t")
    async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=sandbox.address) as node:
        for number in range(1, cycles + 1):
            await node.start_container(manifest(number), "web", ["true"])
            assert (await node.wait_container(str(number), "web")).exit_code == 0
            await node.remove_pod(str(number))
            if number % (cycles // 10) == 0:
                gc.collect()
                ours = (
                    len(os.listdir("/proc/self/fd")),
                    len(asyncio.all_tasks()),
                    resident_mebibytes(os.getpid()),
                )
                units = await node._host.manager.units_matching(["*.slice", "kubeslice-*"])
                print(number, *ours, len(units), resident_mebibytes(sandbox.pid), sep="\t", flush=True)


if __name__ == "__main__":
    with Sandbox() as private:
        asyncio.run(soak(private, int(sys.argv[1]) if sys.argv[1:] else 10_000))
    with Sandbox() as private:
        asyncio.run(start_at_once(private, 2000))
