"""Short-lived OOM victims, whose scopes are gone before anything can read their counters."""

import asyncio
import contextlib
from collections import Counter
from pathlib import Path

import pytest

import kubeslice

from ...helpers import MI, eventually, pod_of
from .machine import V2

HOG = ["busybox", "dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]
CHILD_HOG = ["busybox", "sh", "-c", '"$@"; exit', "sh", *HOG]
ROUNDS = 50


@pytest.fixture(autouse=True)
def quiet_console():
    """Each line on the emulated serial port holds the kernel up."""
    levels = Path("/proc/sys/kernel/printk")
    earlier = levels.read_text()
    levels.write_text("1")
    yield
    levels.write_text(earlier)


@contextlib.asynccontextmanager
async def watched(config):
    events = []

    async def collect(stream):
        async for event in stream:
            if event.kind == "oom-kill":
                events.append((event.pod_uid, event.container, event.limit))

    async with kubeslice.connect(config) as node:
        await node.apply()
        watcher = asyncio.ensure_future(collect(node.watch_pressure()))
        try:
            yield node, events
        finally:
            watcher.cancel()
            await node.sync_pods([], prune=True, stop=True, allow_empty=True, grace_seconds=0)
            assert not (await node.remove()).failures


def pod_limited_by(level, uid, names):
    if level == "container":
        return pod_of(uid, **dict.fromkeys(names, ({}, {"memory": "4Mi"})))
    pod = pod_of(uid, **dict.fromkeys(names, ({}, {})))
    if level == "pod":
        pod["spec"]["resources"] = {"limits": {"memory": "8Mi"}}
    return pod


async def die(node, pod, name, argv=HOG):
    process = await node.spawn(pod, name, argv, stderr=asyncio.subprocess.DEVNULL)
    # After an OOM kill systemd sends the scope SIGTERM, which can reach a parent before the kernel's SIGKILL.
    assert await process.wait() in (-9, 137, -15)


async def assert_arrive(events, expected):
    with contextlib.suppress(AssertionError):
        await eventually(lambda: len(events) >= len(expected), 10)
    assert Counter(events) == Counter(expected)


async def test_200_victims_are_attributed_although_the_kernel_logs_only_some_in_full():
    names = [f"c{number}" for number in range(ROUNDS)]
    # On cgroup v1, nothing outlives a child's scope unless the kernel happens to log the kill in full.
    second = CHILD_HOG if V2 else HOG
    kinds = {"a": ("container", HOG), "b": ("pod", HOG), "c": ("container", second), "d": ("pod", second)}

    async def die_in_turn(uid, level, argv):
        pod = kubeslice.read_pod(pod_limited_by(level, uid, names))
        for name in names:
            await die(node, pod, name, argv)

    async with watched(kubeslice.NodeConfig()) as (node, events):
        await asyncio.gather(*(die_in_turn(uid, *kind) for uid, kind in kinds.items()))
        await assert_arrive(
            events, [(uid, name, level) for uid, (level, _) in kinds.items() for name in names]
        )


async def test_both_limits_of_one_pod_and_a_pod_that_is_removed_at_once():
    mixed = pod_of("mixed", small=({}, {"memory": "4Mi"}), free=({}, {}))
    mixed["spec"]["resources"] = {"limits": {"memory": "12Mi"}}
    async with watched(kubeslice.NodeConfig()) as (node, events):
        expected = []
        for number in range(8):
            for pod, name, level in (
                (mixed, "small", "container"),
                (mixed, "free", "pod"),
                (pod_limited_by("container", f"alone{number}", ["main"]), "main", "container"),
            ):
                await die(node, pod, name)
                expected.append((pod["metadata"]["uid"], name, level))
            await node.remove_pod(f"alone{number}")
        await assert_arrive(events, expected)


@pytest.mark.parametrize("has_log", [True, False] if V2 else [True])
async def test_the_nodes_limit_with_and_without_the_kernels_log(monkeypatch, has_log):
    if not has_log:
        monkeypatch.setattr("kubeslice.kernel.oom_log.OomLog._parse", lambda *_: None)
    capacity = kubeslice.plan(kubeslice.NodeConfig()).capacity.memory_bytes
    config = kubeslice.NodeConfig(
        kube_reserved={"memory": str(capacity - 24 * MI)}, eviction_hard={"memory.available": "1Mi"}
    )
    async with watched(config) as (node, events):
        expected = []
        # Without the log, a hit of the node's limit makes any pod's next kill ambiguous, so it comes last.
        for level in ("container", "pod", "node"):
            await die(node, pod_limited_by(level, level, "ab"), "a")
            expected.append((level, "a", level))
            await assert_arrive(events, expected)
