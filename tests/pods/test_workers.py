"""Calls about one pod keep their order, and no pod waits for another."""

import asyncio
import os
import signal

import pytest

import kubeslice
from kubeslice import NodeConfig, RefusedError

from ..helpers import CAPACITY, burstable, codes, eventually, guaranteed, is_running

SLEEP = ["sleep", "600"]
# It says nothing when it is ready, so the tests look for its child.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600; :"]
SERVICE = "org.freedesktop.systemd1.Service"


async def start_stubborn(node, pod, start="start_container"):
    await getattr(node, start)(pod, "main", STUBBORN)
    while len(pids := await node.pod_processes(pod["metadata"]["uid"])) < 2:
        await asyncio.sleep(0.01)
    return pids


@pytest.mark.parametrize(
    ("script", "code", "number"), [("exit 0", 0, None), ("exit 7", 7, None), ("kill -KILL $$", None, 9)]
)
async def test_an_exit_is_there_for_an_agent_that_was_away(systemd, script, code, number):
    async with kubeslice.connect(NodeConfig()) as node:
        await node.start_container(burstable("a"), "main", ["sh", "-c", f"sleep 0.1; {script}"])
    async with kubeslice.connect(NodeConfig()) as node:
        ended = await node.wait_container("a", "main")
        assert (ended.exit_code, ended.signal, ended.oom_killed) == (code, number, False)
        assert await node.wait_container("a", "main") == ended
        await node.start_container(burstable("a"), "main", ["true"])
        assert (await node.wait_container("a", "main")).run_id != ended.run_id


async def test_a_kill_never_hits_the_replacement(node):
    pod = burstable("a")
    for _ in range(10):
        old = await node.spawn(pod, "main", SLEEP)
        killing = asyncio.ensure_future(node.kill_container("a", "main", grace_seconds=5))
        await old.wait()
        new = await node.spawn(pod, "main", SLEEP)
        await killing
        assert is_running(new.pid)
        await node.kill_container("a", "main")


async def test_a_grace_period_holds_up_no_other_pod_and_a_later_call_shortens_it(node):
    pids = await start_stubborn(node, burstable("a"))
    removing = asyncio.ensure_future(node.remove_pod("a", stop=True, grace_seconds=600))
    await asyncio.sleep(0)
    assert not (await node.sync_pods([burstable("b")])).failures
    assert (removing.done(), all(map(is_running, pids))) == (False, True)
    await node.remove_pod("a", stop=True, grace_seconds=0)
    await removing
    assert not any(map(is_running, pids))


async def test_a_container_that_someone_else_is_stopping_holds_up_only_its_own_start(node, systemd):
    await start_stubborn(node, burstable("a"), "spawn")
    systemd.systemctl("stop", "--no-block", "kubeslice-a-main.scope")
    again = asyncio.ensure_future(node.spawn(burstable("a"), "main", SLEEP))
    await node.spawn(burstable("b"), "main", SLEEP)
    assert not again.done()
    systemd.systemctl("kill", "--signal=KILL", "kubeslice-a-main.scope")
    assert is_running((await again).pid)


async def test_sigkill_follows_although_systemd_stalled_at_the_deadline(node, systemd):
    pids = await start_stubborn(node, burstable("a"))
    killing = asyncio.ensure_future(node.kill_container("a", "main", grace_seconds=0.3))
    await asyncio.sleep(0.1)
    os.kill(systemd.sandbox.pid, signal.SIGSTOP)
    await asyncio.sleep(6)
    os.kill(systemd.sandbox.pid, signal.SIGCONT)
    await killing
    assert not any(map(is_running, pids))


async def test_a_pod_that_still_runs_counts_for_admission(node):
    large = [burstable(uid, memory="10Gi", memory_limit="10Gi") for uid in "ab"]
    await node.start_container(large[0], "main", SLEEP)
    await node.sync_pods([])
    assert codes(await node.admit(large[1])) == ["OutOfmemory"]
    await node.kill_container("a", "main")
    assert await node.admit(large[1]) == []


async def test_a_start_never_resizes_a_pod_past_admission(node):
    await node.ensure_pod(burstable("a", cpu="1"), admit=True)
    with pytest.raises(RefusedError):
        await node.ensure_pod(burstable("a", cpu="99"), admit=True)
    await node.start_container(burstable("a", cpu="99"), "main", SLEEP)
    assert [pod.cpu_request_millis for pod in await node.list_pods()] == [1000]


async def test_under_the_static_policy_a_container_that_nobody_pins_keeps_its_quota(systemd):
    config, pod = (
        NodeConfig(cpu_manager_policy="static", kube_reserved={"cpu": "1"}),
        guaranteed("a", cpu="1"),
    )
    async with kubeslice.connect(config, capacity=CAPACITY) as node:
        unit = (await node.start_container(pod, "main", SLEEP)).unit
        assert systemd.get(unit, "CPUQuotaPerSecUSec", SERVICE) == 10**6
        assert node.container_resources(pod, "main").as_cri()["cpu_quota"] == -1
        assert node.container_resources(pod, "main", pinned=False).cpu_quota_us == 10**5


async def test_waiting_starts_cost_no_descriptor(node, systemd):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before, pods = descriptors(), [burstable(str(number), cpu="1m", memory="1Mi") for number in range(150)]
    starts = asyncio.gather(*(node.spawn(pod, "main", SLEEP) for pod in pods))
    counts = []
    await eventually(lambda: counts.append(descriptors()) or starts.done())
    assert max(counts) - before < 100
    await asyncio.gather(*(node.kill_container(pod["metadata"]["uid"], "main") for pod in pods))
    assert {await process.wait() for process in await starts} == {-9}
