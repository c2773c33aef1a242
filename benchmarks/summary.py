"""A summary of 250 pods, beside a bare loop that reads the same files and parses their numbers.

    scripts/benchmark summary

The cgroup tree is a recorded one in plain files, so neither side pays for the kernel's own work.
"""

import asyncio
import itertools
import os
import statistics
import tempfile
import time
from unittest import mock

import kubeslice
from kubeslice.sandbox import Sandbox
from tests.recorded import RecordedNode

PODS = 250
ROUNDS = 40


def bare_loop(files):
    figures = {}
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        data = os.read(descriptor, 65536)
        os.close(descriptor)
        if file.endswith(".pressure"):
            figures[file] = [float(word.partition(b"=")[2]) for word in data.split() if b"=" in word]
        else:
            figures[file] = [int(word) for word in data.split() if word.isdigit()]
    return figures


async def measure(version, sandbox, root, containers):
    recorded = RecordedNode(root, version, sandbox.pid)
    for number in range(PODS):
        path = recorded.add_pod(f"{number:08x}-0000-4000-8000-000000000000")
        for scope in ("pause", "main") if containers else ():
            recorded.add(f"{path}/{scope}.scope", processes=1)
        (recorded.root / f"var/log/pods/default_pod-{number}_{number:08x}-0000-4000-8000-000000000000").mkdir(
            parents=True
        )
    async with kubeslice.connect(bus_address=sandbox.address, root=root) as node:
        with mock.patch("os.open", wraps=os.open) as opening:
            assert len((await node.summary(containers=containers)).pods) == PODS
        files = [call.args[0] for call in opening.call_args_list if os.path.isfile(call.args[0])]
        ours, bare = [], []
        for _ in range(ROUNDS):
            start = time.process_time()
            await node.summary(containers=containers)
            middle = time.process_time()
            bare_loop(files)
            ours.append(middle - start)
            bare.append(time.process_time() - middle)
    ours, bare = statistics.median(ours) * 1000, statistics.median(bare) * 1000
    print(
        f"cgroup v{version}, {containers=}, {len(files)} files: summary {ours:.1f} ms, "
        f"bare loop {bare:.1f} ms, ratio {ours / bare:.2f} (target 1.5)"
    )


if __name__ == "__main__":
    print(f"{PODS} pods on a recorded cgroup tree; CPU time, median of {ROUNDS}")
    for cgroup_version, with_containers in itertools.product((2, 1), (False, True)):
        with Sandbox() as private, tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(cgroup_version, private, folder, with_containers))
