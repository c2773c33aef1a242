"""An agent with nothing to change: `admit` at 2,500 pods beside 25, and `ensure_pod` beside `sync_pods`."""

from __future__ import annotations

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable

import kubeslice
from benchmarks.common import LIBRARIES, environment_for, manifest
from kubeslice.sandbox import Sandbox

FEW, MANY = 25, 2500
CAPACITY = {"cpu": "1000", "memory": "4Ti"}


async def in_turns(rounds: int, *calls: Callable[[], Awaitable[object]]) -> list[float]:
    """The median seconds of each call."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, seconds in zip(calls, samples):
            began = time.perf_counter()
            await call()
            seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds) for seconds in samples]


async def measure(library: str) -> None:
    manifests, newcomer = [manifest(number) for number in range(MANY)], manifest(MANY)
    async with contextlib.AsyncExitStack() as stack:

        async def node_with(count: int) -> kubeslice.Node:
            config, bus = kubeslice.NodeConfig(max_pods=MANY + 1), stack.enter_context(Sandbox()).address
            node = await stack.enter_async_context(
                kubeslice.connect(config, bus_address=bus, capacity=CAPACITY)
            )
            assert not (await node.sync_pods(manifests[:count])).failures
            await node.apply()
            assert not await node.admit(newcomer)
            return node

        small, large = await node_with(FEW), await node_with(MANY)
        few, many = await in_turns(2001, lambda: small.admit(newcomer), lambda: large.admit(newcomer))
        print(f"{library}: admit at {MANY} pods {many * 1e6:.0f} us = {many / few:.2f} x at {FEW}")
        await compare_ensuring(library, small, manifests[:FEW])
        await compare_ensuring(library, large, manifests)


async def compare_ensuring(library: str, node: kubeslice.Node, pods: list[object]) -> None:
    sync, gathered = await in_turns(
        11, lambda: node.sync_pods(pods), lambda: asyncio.gather(*map(node.ensure_pod, pods))
    )
    print(f"{library}: {len(pods)} x ensure_pod = {gathered / sync:.2f} x a sync ({sync * 1e3:.1f} ms)")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(measure(sys.argv[1]))
    else:
        for name in LIBRARIES:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.steady", name], env=environment_for(name), check=True
            )
