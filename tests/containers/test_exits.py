"""An exit is reported as it happened, and stays readable until the next start or the pod's removal."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import zlib

import pytest

import kubeslice
from kubeslice import ApplyError, DeadlineError, NodeConfig, RefusedError
from kubeslice.containers.exit_log import ExitLog

from ..helpers import burstable, codes, eventually, is_running

POD, UNIT, SLICE = burstable("p"), "kubeslice-p-main.service", "kubepods-burstable-podp.slice"
SERVICE = "org.freedesktop.systemd1.Service"
SLEEP = ["sleep", "600"]


def exiting(status):
    return ["sh", "-c", f"exit {status}"]


def loaded(systemd):
    listed = systemd.systemctl("list-units", "--all", "--plain", "--no-legend", "kubeslice-*", "*-pod*")
    return [line.split()[0] for line in listed.splitlines()]


async def test_a_program_that_exits_at_once_gives_its_status_whatever_that_is(systemd, node):
    async def run(uid, statuses):
        for status in statuses:
            started = await node.start_container(burstable(uid), "main", exiting(status))
            ended = await node.wait_container(uid, "main")
            assert (ended.exit_code, ended.run_id) == (status, started.run_id)

    await asyncio.gather(*(run(uid, range(first, 256, 4)) for first, uid in enumerate("abcd")))
    assert systemd.systemctl("is-system-running") == "running\n"


@pytest.mark.parametrize(
    ("script", "how"), [("exit 0", (0, None)), ("exit 3", (3, None)), ("kill -KILL $$", (None, 9))]
)
async def test_an_exit_outlasts_what_an_operator_does_and_goes_with_the_pod(systemd, node, script, how):
    await node.start_container(POD, "main", ["sh", "-c", script])
    ended = await node.wait_container("p", "main")
    assert (ended.exit_code, ended.signal, ended.oom_killed) == (*how, False)
    assert systemd.systemctl("is-system-running") == "running\n"
    for command in (["reset-failed"], ["stop", UNIT], ["daemon-reload"], ["daemon-reexec"]):
        systemd.systemctl(*command)
        assert await node.wait_container("p", "main") == ended
    await node.remove_pod("p")
    assert loaded(systemd) == []
    with pytest.raises(RefusedError, match="no run of container"):
        await node.wait_container("p", "main")


async def test_a_container_that_an_operator_stops_has_an_exit(systemd, node):
    started = await node.start_container(POD, "main", SLEEP)
    systemd.systemctl("stop", UNIT)
    ended = await node.wait_container("p", "main")
    assert (ended.signal, ended.run_id) == (signal.SIGTERM, started.run_id)


async def test_a_container_that_systemd_kills_neither_fails_nor_restarts(systemd, node):
    """systemd treats this kill like an OOM kill, which needs a guest."""
    systemd.add_file(f"{UNIT}.d/kill.conf", "[Service]\nRuntimeMaxSec=1ms\nKillSignal=KILL\n")
    for _ in range(2):
        started = await node.start_container(POD, "main", SLEEP)
        ended = await node.wait_container("p", "main")
        assert (ended.signal, ended.run_id) == (signal.SIGKILL, started.run_id)
        systemd.systemctl("daemon-reload")
        assert systemd.systemctl("is-system-running") == "running\n"
        assert await node.wait_container("p", "main") == ended
    assert systemd.get(UNIT, "RestartUSec", SERVICE) == 2**64 - 1
    assert not (await node.remove()).failures
    assert loaded(systemd) == []


@pytest.mark.parametrize("status", [0, 3])
async def test_the_other_processes_end_with_the_main_one_while_no_agent_waits(node, tmp_path, status):
    script = f"sleep 600 & echo $! >draft; mv draft pid; exit {status}"
    await node.start_container(POD, "main", ["sh", "-c", script], cwd=tmp_path)
    await eventually((tmp_path / "pid").exists)
    await eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))
    assert (await node.wait_container("p", "main")).exit_code == status


WAITER = """
import asyncio, kubeslice
async def main():
    async with kubeslice.connect() as node:
        waiting = asyncio.ensure_future(node.wait_container("p", "main"))
        while not node._pods.runs._watcher._watches:
            await asyncio.sleep(0.01)
        print("waiting", flush=True)
        ended = await waiting
        print(ended.signal, ended.run_id)
asyncio.run(main())
"""


@pytest.mark.parametrize("discard", ["remove", "restart"])
async def test_a_slow_waiter_in_another_agent_gets_the_exit_that_was_discarded(node, discard):
    started = await node.start_container(POD, "main", SLEEP)
    with subprocess.Popen([sys.executable, "-c", WAITER], stdout=subprocess.PIPE, text=True) as waiter:
        assert waiter.stdout.readline() == "waiting\n"
        waiter.send_signal(signal.SIGSTOP)
        try:
            if discard == "remove":
                await node.remove_pod("p", stop=True)
            else:
                await node.kill_container("p", "main", grace_seconds=60)
                await node.start_container(POD, "main", SLEEP)
        finally:
            waiter.send_signal(signal.SIGCONT)
        assert waiter.stdout.read() == f"15 {started.run_id}\n"


def test_the_log_of_discarded_exits_keeps_the_newest_and_stays_small(tmp_path):
    log = ExitLog(tmp_path)
    exits = [
        kubeslice.ContainerExit(exit_code=None, signal=9, oom_killed=True, run_id=f"{number:032x}")
        for number in range(14_000)
    ]
    for ended in exits:
        log.add(ended)
    assert [log.find(exits[index].run_id) for index in (0, -6000, -1)] == [None, exits[-6000], exits[-1]]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2**19


async def test_two_agents_that_restart_one_container_get_one_run_and_its_exit(node):
    async with kubeslice.connect(NodeConfig()) as other:
        for _ in range(15):
            starts = await asyncio.gather(
                *(each.start_container(POD, "main", SLEEP) for each in (node, other))
            )
            await node.kill_container("p", "main")
            ended = await other.wait_container("p", "main")
            assert [started.run_id for started in starts] == [ended.run_id] * 2


async def test_a_start_spares_the_run_that_another_agent_began_while_it_looked(node, monkeypatch):
    await node.start_container(POD, "main", exiting(0))
    await node.wait_container("p", "main")
    async with kubeslice.connect(NodeConfig()) as slow:
        runs, begun = slow._pods.runs, []
        has_processes = runs.has_processes

        async def after_the_other_start(unit, path):
            if unit == UNIT and not begun:
                begun.append(await node.start_container(POD, "main", SLEEP))
            return await has_processes(unit, path)

        monkeypatch.setattr(runs, "has_processes", after_the_other_start)
        assert (await slow.start_container(POD, "main", SLEEP)).run_id == begun[0].run_id


async def test_after_a_deadline_the_run_id_shows_that_the_exit_is_the_earlier_one(systemd):
    async with kubeslice.connect(NodeConfig(), timeout=2) as node:
        first = await node.start_container(POD, "main", exiting(1))
        await node.wait_container("p", "main")
        os.kill(systemd.sandbox.pid, signal.SIGSTOP)
        try:
            with pytest.raises(DeadlineError):
                await node.start_container(POD, "main", exiting(2))
        finally:
            os.kill(systemd.sandbox.pid, signal.SIGCONT)
        assert (await node.wait_container("p", "main")).run_id == first.run_id
        assert (await node.start_container(POD, "main", exiting(2))).run_id != first.run_id


async def test_a_start_in_which_systemd_never_forks_is_an_error_and_no_exit(systemd, node):
    drop_in = systemd.add_file(f"{UNIT}.d/fail.conf", "[Service]\nEnvironmentFile=/no/such/file\n")
    with pytest.raises(ApplyError) as failure:
        await node.start_container(POD, "main", SLEEP)
    assert codes(failure.value.findings) == ["job-failed"]
    with pytest.raises(RefusedError, match="no run of container"):
        await node.wait_container("p", "main")
    drop_in.unlink()
    systemd.systemctl("daemon-reload")
    await node.start_container(POD, "main", exiting(4))
    assert (await node.wait_container("p", "main")).exit_code == 4


@pytest.mark.parametrize("status", [0, 3])
async def test_a_service_from_release_0_3_0_is_taken_over(systemd, node, status):
    argv = ["sh", "-c", f"trap 'exit {status}' TERM; sleep 600 & wait"]
    identity = json.dumps([shutil.which("sh"), argv, {}, None, None, None])
    description = f"kubeslice v1 container in {SLICE} command={zlib.crc32(identity.encode()):08x} start=01"
    await node.ensure_pod(POD)
    options = ["--remain-after-exit", "-pKillMode=mixed", "-pDefaultDependencies=no", f"--slice={SLICE}"]
    run = ["systemd-run", "--user", f"--unit={UNIT}", f"--description={description}", *options, *argv]
    subprocess.run(run, check=True, capture_output=True)
    while len(pids := await node.pod_processes("p", "main")) < 2:
        await asyncio.sleep(0.01)

    started = await node.start_container(POD, "main", argv, env={"NOT": "recorded"})
    assert await node.list_containers() == [started]
    with pytest.raises(RefusedError, match="older release.*restart it"):
        await node.spawn(POD, "main", ["true"])
    await node.kill_container("p", "main", grace_seconds=600)
    ended = await node.wait_container("p", "main")
    assert (ended.exit_code, ended.run_id, any(map(is_running, pids))) == (status, started.run_id, False)
    await node.start_container(POD, "main", exiting(5))
    assert (await node.wait_container("p", "main")).exit_code == 5
