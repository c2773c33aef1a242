"""How soon `watch_pressure` sees a threshold crossed, and what it costs while nothing happens.

    scripts/benchmark pressure

The cgroup tree is a recorded one in plain files. Those never notify, so this measures polling alone, and
without the kernel's own work of writing out memory.stat.
"""

import asyncio
import contextlib
import os
import random
import statistics
import tempfile
import time
from unittest import mock

import kubeslice
from kubeslice.model.eviction import LONGEST_WAIT_SECONDS
from kubeslice.sandbox import Sandbox
from tests.recorded import KUBEPODS, RecordedNode

MI = 2**20
LIMIT, THRESHOLD = 2048 * MI, 100 * MI
CROSSINGS = 200
IDLE_SECONDS = 15
KUBELET_PERIOD_SECONDS = 10


async def next_of(events, kind):
    async for event in events:
        if event.kind == kind:
            return


async def latency(node, recorded, headroom):
    """Use jumps past the threshold at a random moment, so nothing warns the watcher."""
    events, delays, chance = node.watch_pressure(), [], random.Random(0)
    for _ in range(CROSSINGS):
        recorded.use_memory(KUBEPODS, LIMIT - THRESHOLD - headroom)
        if delays:
            await next_of(events, "cleared")
        seen = asyncio.ensure_future(next_of(events, "crossed"))
        await asyncio.sleep(chance.uniform(0, LONGEST_WAIT_SECONDS))
        crossed_at = time.monotonic()
        recorded.use_memory(KUBEPODS, LIMIT - THRESHOLD + MI)
        await seen
        delays.append(time.monotonic() - crossed_at)
    await events.aclose()
    p99 = statistics.quantiles(delays, n=100, method="inclusive")[98]
    print(
        f"crossing to event from {headroom // MI}Mi of headroom: "
        f"median {statistics.median(delays) * 1000:.0f} ms, "
        f"p99 {p99 * 1000:.0f} ms (target 250), 1/{KUBELET_PERIOD_SECONDS / p99:.0f} of the kubelet's period"
    )


async def share_of_a_core(work, seconds):
    start = time.process_time()
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(work, seconds)
    return (time.process_time() - start) / seconds


async def bare_loop(files):
    while True:
        for file in files:
            descriptor = os.open(file, os.O_RDONLY)
            os.read(descriptor, 65536)
            os.close(descriptor)
        await asyncio.sleep(LONGEST_WAIT_SECONDS)


async def idle(node):
    watching = asyncio.ensure_future(next_of(node.watch_pressure(), "crossed"))
    await asyncio.sleep(0.1)
    with mock.patch("os.open", wraps=os.open) as opening:
        await asyncio.sleep(2 * LONGEST_WAIT_SECONDS)
    files = {call.args[0] for call in opening.call_args_list if os.path.isfile(call.args[0])}
    ours = await share_of_a_core(watching, IDLE_SECONDS)
    bare = await share_of_a_core(bare_loop(files), IDLE_SECONDS)
    print(
        f"idle: {ours:.2%} of a core (target 0.5%); a bare loop that only reads the same {len(files)} files "
        f"{bare:.2%}, ratio {ours / bare:.1f}"
    )


async def measure(sandbox, root):
    recorded = RecordedNode(root, systemd_pid=sandbox.pid)
    config = kubeslice.NodeConfig(eviction_hard={"memory.available": str(THRESHOLD), "pid.available": "5%"})
    async with kubeslice.connect(config, bus_address=sandbox.address, root=root) as node:
        await idle(node)
        for headroom in (1024 * MI, 64 * MI):
            await latency(node, recorded, headroom)


if __name__ == "__main__":
    print(f"on a recorded cgroup v2 tree; {IDLE_SECONDS} s idle, {CROSSINGS} crossings")
    with Sandbox() as private, tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(private, folder))
