"""Starting containers beside `systemd-run` with the same properties, in turns; and killing many at once.

Each side starts 110 programs in pods that exist, on a fresh sandbox. With `spawn` and `systemd-run --scope`,
a start ends when `cat` has answered. With `start_container` and `systemd-run`, it ends when `sleep` runs.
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
    "OOMPolicy=kill DefaultDependencies=no"
)
SLEEP = ["sleep", "9999"]


async def start(side: str, node: kubeslice.Node, pod: object, pod_slice: kubeslice.PodSlice) -> None:
    properties = (f"--property={assignment}" for assignment in PROPERTIES.split())
    run = ["systemd-run", "--user", "--quiet", f"--slice={pod_slice.unit}", *properties]
    if side == "start_container":
        await node.start_container(pod, "web", SLEEP)
    elif side == "systemd-run":
        await (
            await asyncio.create_subprocess_exec(*run, "--service-type=exec", "--remain-after-exit", *SLEEP)
        ).wait()
    else:
        if side == "spawn":
            process = await node.spawn(pod, "web", ["cat"], stdin=PIPE, stdout=PIPE)
        else:
            process = await asyncio.create_subprocess_exec(
                *run, "--scope", "--collect", "cat", stdin=PIPE, stdout=PIPE
            )
        assert process.stdin and process.stdout
        process.stdin.write(b"up\n")
        assert await process.stdout.readline() == b"up\n"


async def measure(side: str, number: int) -> float:
    """`number` is how many start at a time, or how many are killed. A kill's time is for each container."""
    is_kill = side == "kill"
    manifests, slots = (
        [manifest(each) for each in range(number if is_kill else CONTAINERS)],
        asyncio.Semaphore(number),
    )

    async def start_in_turn(pod: object, pod_slice: kubeslice.PodSlice) -> None:
        async with slots:
            await start("start_container" if is_kill else side, node, pod, pod_slice)

    with Sandbox() as sandbox:
        os.environ.update(sandbox.environment)
        async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=sandbox.address) as node:
            slices = await asyncio.gather(*map(node.ensure_pod, manifests))
            began = time.perf_counter()
            await asyncio.gather(*map(start_in_turn, manifests, slices))
            seconds = time.perf_counter() - began
            assert [len(await node.pod_processes(pod.uid)) for pod in slices] == [1] * len(slices)
            if is_kill:
                began = time.perf_counter()
                await asyncio.gather(*(node.kill_container(pod, "web") for pod in slices))
                seconds = (time.perf_counter() - began) / number
            await node.sync_pods([], prune=True, stop=True, allow_empty=True, grace_seconds=0)
    return seconds


def compare(ours: tuple[str, int], theirs: tuple[str, int], library: str, rounds: int) -> None:
    def run(side: str, number: int) -> float:
        command = [sys.executable, "-m", "benchmarks.containers", "--only", side, str(number)]
        return float(subprocess.check_output(command, env=environment_for(library)))

    pairs = [(run(*ours), run(*theirs)) for _ in range(rounds)]
    ratios, seconds = [one / other for one, other in pairs], statistics.median(one for one, _ in pairs)
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{ours[0]} {ours[1]}, {library}: {seconds:.3g} s = {spread} x {theirs[0]} {theirs[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("at_once", type=int, nargs="*", default=[1, 8, 32])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(asyncio.run(measure(options.only, options.at_once[0])))
        return
    for library in LIBRARIES:
        for ours, theirs in (("spawn", "systemd-run --scope"), ("start_container", "systemd-run")):
            for at_once in options.at_once:
                compare((ours, at_once), (theirs, at_once), library, options.rounds)
        compare(("kill", 1000), ("kill", 100), library, min(3, options.rounds))


if __name__ == "__main__":
    main()
