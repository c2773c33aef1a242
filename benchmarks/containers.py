"""Starting containers: `spawn` beside `systemd-run --scope` with the same properties, in turns.

Each side starts 110 `cat`s in pods that exist, on a fresh sandbox. A start ends when `cat` has answered.
The floor starts them with no scope at all.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
from asyncio.subprocess import PIPE

import kubeslice
from benchmarks.common import LIBRARIES, environment_for, manifest
from kubeslice.sandbox import Sandbox

CONTAINERS = 110
PROPERTIES = (
    "CPUAccounting=yes MemoryAccounting=yes TasksAccounting=yes CPUWeight=17 CPUQuota=50% "
    "CPUQuotaPeriodSec=100ms MemoryMax=128M MemorySwapMax=0 TasksMax=infinity Delegate= "
    "OOMPolicy=kill DefaultDependencies=no CollectMode=inactive-or-failed"
)


async def start_all(side: str, at_once: int) -> float:
    manifests, slots = [manifest(number) for number in range(CONTAINERS)], asyncio.Semaphore(at_once)

    async def start(pod: object, pod_slice: kubeslice.PodSlice) -> asyncio.subprocess.Process:
        async with slots:
            if side == "spawn":
                process = await node.spawn(pod, "web", ["cat"], stdin=PIPE, stdout=PIPE)
            elif side == "floor":
                process = await asyncio.create_subprocess_exec("cat", stdin=PIPE, stdout=PIPE)
            else:
                properties = (f"--property={assignment}" for assignment in PROPERTIES.split())
                command = (
                    "systemd-run",
                    "--user",
                    "--quiet",
                    "--scope",
                    f"--slice={pod_slice.unit}",
                    *properties,
                )
                process = await asyncio.create_subprocess_exec(*command, "cat", stdin=PIPE, stdout=PIPE)
            process.stdin.write(b"up\n")
            assert await process.stdout.readline() == b"up\n"
            return process

    with Sandbox() as sandbox:
        os.environ.update(sandbox.environment)
        async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=sandbox.address) as node:
            slices = await asyncio.gather(*map(node.ensure_pod, manifests))
            began = time.perf_counter()
            processes = await asyncio.gather(*map(start, manifests, slices))
            seconds = time.perf_counter() - began
            placed = [await node.pod_processes(pod.uid) for pod in slices]
            assert side == "floor" or placed == [[process.pid] for process in processes]
            for process in processes:
                process.stdin.close()
                await process.wait()
    return seconds


def compare(at_once: int, library: str, rounds: int) -> None:
    samples: dict[str, list[float]] = {"spawn": [], "systemd-run": [], "floor": []}
    for _ in range(rounds):
        for side, seconds in samples.items():
            command = [sys.executable, "-m", "benchmarks.containers", "--only", side, str(at_once)]
            seconds.append(float(subprocess.check_output(command, env=environment_for(library))))
    ours, theirs, floor = map(statistics.median, samples.values())
    print(
        f"{at_once:3} at once, {library}: {ours:.3f} s = {ours / theirs:.2f} x systemd-run ({theirs:.3f} s);"
        f" the floor is {floor / theirs:.2f} x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("at_once", type=int, nargs="*", default=[1, 8, 32])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(asyncio.run(start_all(options.only, options.at_once[0])))
        return
    for at_once in options.at_once:
        for library in LIBRARIES:
            compare(at_once, library, options.rounds)


if __name__ == "__main__":
    main()
