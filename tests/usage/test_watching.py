"""The stream of events, on a recorded cgroup tree. The guest tests have the kernel's notifications."""

import asyncio
import os
import shutil

import pytest

from kubeslice.model.oom import PlacedProcesses
from kubeslice.usage import watcher
from kubeslice.usage.oom_kills import OomKills

from ..helpers import GI, MI, eventually
from ..recorded import KUBEPODS, set_figures


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("kubeslice.model.eviction.LONGEST_WAIT_SECONDS", 0)
    monkeypatch.setattr("kubeslice.model.eviction.EVICT_AGAIN_SECONDS", 3600)
    monkeypatch.setattr("kubeslice.usage.oom_kills._PATIENCE_SECONDS", 0)


def watch(meter):
    return watcher.watch(meter, OomKills(meter, PlacedProcesses()))


async def next_line(events):
    return str(await asyncio.wait_for(events.__anext__(), 60))


def set_kills(recorded, on_node, in_pods):
    set_figures(recorded.root / "proc/vmstat", oom_kill=on_node)
    for path, count in in_pods.items():
        if recorded.version == 2:
            set_figures(recorded.file(path, "memory.events"), oom_kill=count)
        else:
            recorded.write(
                f"{path}/main.scope", "memory/memory.oom_control", f"under_oom 0\noom_kill {count}\n"
            )


async def test_a_threshold_is_followed_through_the_slice_being_made_anew(recorded, meter):
    events = watch(meter())
    news = "allocatableMemory.available is 40Mi, against a hard threshold of 100Mi"
    for _ in range(2):
        recorded.add(KUBEPODS)
        recorded.use_memory(KUBEPODS, GI - 40 * MI, limit=GI)
        assert [await next_line(events), await next_line(events)] == [f"crossed: {news}", f"evict: {news}"]
        shutil.rmtree(recorded.file(KUBEPODS, "memory/x" if recorded.version == 1 else "x").parent)
        assert await next_line(events) == "cleared: allocatableMemory.available cannot be read"
    await events.aclose()


async def test_a_kill_is_an_event_and_cancelling_closes_every_descriptor(recorded, meter):
    pod, before = recorded.add_pod("a"), os.listdir("/proc/self/fd")
    events = watch(meter())
    first = asyncio.ensure_future(events.__anext__())
    await asyncio.sleep(0)
    set_kills(recorded, 1, {pod: 1})
    assert str(await asyncio.wait_for(first, 60)).startswith("oom-kill: 1 in pod a")

    second = asyncio.ensure_future(events.__anext__())
    await asyncio.sleep(0)
    assert os.listdir("/proc/self/fd") != before
    second.cancel()
    await asyncio.wait([second])
    assert os.listdir("/proc/self/fd") == before


def test_each_kill_is_told_once_and_earlier_ones_never(recorded, meter):
    a, b = recorded.add_pod("a"), recorded.add_pod("b")
    set_kills(recorded, 5, {a: 3})
    kills = OomKills(meter(), PlacedProcesses())

    def news():
        kills.ready.clear()
        kills.collect()
        return {kill.pod_uid: kill.kills for kill in kills.ready}

    assert news() == {}
    set_kills(recorded, 9, {a: 4, b: 2})
    assert news() == {"a": 1, "b": 2, None: 1}
    # A kill can come between the reading of the machine's counter and of the pod's.
    set_kills(recorded, 10, {b: 4})
    assert news() == {"b": 2}
    set_kills(recorded, 11, {})
    assert news() == {}


async def test_cancelling_a_caller_that_is_handling_an_event_closes_them_too(recorded, meter):
    recorded.use_memory(KUBEPODS, GI, limit=GI)
    before, handling = os.listdir("/proc/self/fd"), asyncio.Event()

    async def handle_events():
        async for _ in watch(meter()):
            handling.set()
            await asyncio.Event().wait()

    caller = asyncio.ensure_future(handle_events())
    await asyncio.wait_for(handling.wait(), 60)
    assert os.listdir("/proc/self/fd") != before
    caller.cancel()
    await eventually(lambda: os.listdir("/proc/self/fd") == before)
