"""A container with several processes: its workers, and the probes and hooks that join it."""

import asyncio
import subprocess
from asyncio.subprocess import PIPE

import pytest

from kubeslice import RefusedError

from ..helpers import burstable, codes, eventually, is_running

POD, SLEEP = burstable("p"), ["sleep", "600"]
# On SIGTERM, the server tells its worker to finish the job, waits for it, and exits.
SERVER = """
(while ! test -e draining; do sleep 0.01; done; touch finished) &
trap 'touch draining; wait; exit 0' TERM
touch ready; wait
"""
STOPS = {
    "kill_container": lambda node, seconds: node.kill_container("p", "main", grace_seconds=seconds),
    "remove_pod": lambda node, seconds: node.remove_pod("p", stop=True, grace_seconds=seconds),
    "sync_pods": lambda node, seconds: node.sync_pods(
        [], prune=True, stop=True, allow_empty=True, grace_seconds=seconds
    ),
}


@pytest.fixture(params=["spawn", "start_container"])
def run_script(request, node, tmp_path):
    async def run(script):
        await getattr(node, request.param)(POD, "main", ["sh", "-c", script], cwd=tmp_path)
        await eventually((tmp_path / "ready").exists)

    return run


@pytest.mark.parametrize("stop", STOPS)
async def test_a_grace_period_lets_the_main_process_drain_its_worker(node, run_script, tmp_path, stop):
    await run_script(SERVER)
    await STOPS[stop](node, 60)
    assert (tmp_path / "finished").exists()


@pytest.mark.parametrize("stop", STOPS)
async def test_the_grace_period_ends_when_the_main_process_does(node, run_script, stop):
    await run_script("sleep 600 & touch ready; wait")
    pids = await node.pod_processes("p")
    await asyncio.wait_for(STOPS[stop](node, 600), 60)
    assert not any(map(is_running, pids))


async def test_the_main_process_gets_one_sigterm_from_many_calls(node, run_script, tmp_path):
    await run_script("trap 'echo term >>log' TERM; touch ready; while :; do sleep 0.01; done")
    calls = []
    for stop in ("kill_container", "remove_pod", "kill_container"):
        calls.append(asyncio.ensure_future(STOPS[stop](node, 600)))
        await eventually((tmp_path / "log").exists)
        await asyncio.sleep(0.05)
    await asyncio.gather(node.kill_container("p", "main"), *calls)
    assert (tmp_path / "log").read_text() == "term\n"


async def test_a_probe_runs_in_the_container_and_its_exit_is_not_the_containers(node):
    started = await node.start_container(POD, "main", SLEEP)
    main_pids = await node.pod_processes("p")
    script = "grep ^0:: /proc/self/cgroup; cat /proc/self/oom_score_adj; exit 3"
    probe = await node.spawn(POD, "main", ["sh", "-c", script], stdout=PIPE)
    cgroup, score = (await probe.communicate())[0].decode().splitlines()
    assert cgroup.endswith(started.path)
    assert (int(score), probe.returncode) == (node.container_resources(POD, "main").oom_score_adj, 3)
    assert (await node.list_containers(), await node.pod_processes("p")) == ([started], main_pids)
    assert (await node.start_container(POD, "main", SLEEP)).run_id == started.run_id


async def test_further_processes_end_with_the_main_one(systemd, node):
    started = await node.start_container(POD, "main", SLEEP)
    systemd.systemctl("daemon-reload")
    hook = await node.spawn(POD, "main", SLEEP)
    with subprocess.Popen(SLEEP) as attached:
        try:
            assert await node.attach_process(POD, "main", attached.pid) == started
            await node.kill_container("p", "main", grace_seconds=60)
            assert (await hook.wait(), attached.wait(60)) == (-9, -9)
        finally:
            attached.kill()
    assert (await node.wait_container("p", "main")).signal == 15


async def test_a_process_that_comes_after_the_exit_does_not_hide_it(node):
    await node.start_container(POD, "main", ["false"])
    ended = await node.wait_container("p", "main")
    await node.spawn(POD, "main", SLEEP)
    assert await node.wait_container("p", "main") == ended
    with pytest.raises(RefusedError, match="with a process from `spawn`") as refusal:
        await node.start_container(POD, "main", SLEEP)
    assert codes(refusal.value.findings) == ["scope-in-the-way"]
    await node.kill_container("p", "main")
    assert (await node.start_container(POD, "main", SLEEP)).run_id != ended.run_id
