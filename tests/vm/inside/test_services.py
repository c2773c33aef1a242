"""Containers that PID 1 runs: OOM kills, the journal, and the kernel's view of a probe."""

import asyncio
from pathlib import Path

import pytest

import kubeslice

from ...helpers import burstable, eventually, is_running
from .machine import V2, run

POD, SLEEP = burstable("p", memory="8Mi", memory_limit="32Mi"), ["sleep", "600"]


@pytest.fixture
async def node():
    async with kubeslice.connect(kubeslice.NodeConfig()) as connected:
        yield connected
        await connected.sync_pods([], prune=True, stop=True, allow_empty=True, grace_seconds=0)
        assert not (await connected.remove()).failures
    assert listed("--all") == ""


def listed(option):
    return run("systemctl", "list-units", "--plain", "--no-legend", option, "kubeslice-p-*").strip()


@pytest.mark.parametrize(
    ("script", "how"),
    [
        ("exit 0", (0, None, False)),
        ("exit 203", (203, None, False)),
        ("exit 255", (255, None, False)),
        ("kill -KILL $$", (None, 9, False)),
        ("exec tail /dev/zero", (None, 9, True)),
    ],
)
async def test_no_exit_fails_a_unit_or_is_lost(node, script, how):
    for _ in range(2):
        started = await node.start_container(POD, "main", ["sh", "-c", script])
        ended = await node.wait_container("p", "main")
        assert (ended.exit_code, ended.signal, ended.oom_killed, ended.run_id) == (*how, started.run_id)
        assert listed("--failed") == ""
    for command in (["daemon-reload"], ["reset-failed"]):
        run("systemctl", *command)
        assert await node.wait_container("p", "main") == ended


async def test_a_runs_output_is_in_the_journal_under_its_id(node):
    started = await node.start_container(POD, "main", ["sh", "-c", "echo hello; exec sleep 600"])
    match = f"_SYSTEMD_INVOCATION_ID={started.run_id}"
    await eventually(lambda: run("journalctl", "--quiet", "--output=cat", match).strip() == "hello")


async def test_a_probe_shares_the_containers_cgroups_and_ends_with_it(node):
    await node.start_container(POD, "main", SLEEP)
    (main_pid,) = await node.pod_processes("p")
    probe = await node.spawn(POD, "main", SLEEP)
    main, joined = (Path(f"/proc/{pid}/cgroup").read_text().splitlines() for pid in (main_pid, probe.pid))
    limited = ("::",) if V2 else (":memory:", ":cpu,cpuacct:", ":pids:", ":hugetlb:")
    shared = [line for line in main if line in joined and any(name in line for name in limited)]
    assert len(shared) == len(limited)
    await node.kill_container("p", "main", grace_seconds=60)
    assert (await asyncio.wait_for(probe.wait(), 60), is_running(main_pid)) == (-9, False)
    assert (await node.wait_container("p", "main")).signal == 15


@pytest.mark.parametrize("start", ["start_container", "spawn"])
async def test_the_manifests_privileges_and_the_open_file_limit_are_in_force(node, start):
    pod = burstable("p")
    pod["spec"]["securityContext"] = {"runAsUser": 1000, "fsGroup": 4001}
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    pod["spec"]["containers"][0]["securityContext"] = security
    await getattr(node, start)(pod, "main", SLEEP)
    (pid,) = await node.pod_processes("p")
    process = Path(f"/proc/{pid}")
    await eventually(lambda: (process / "comm").read_text() == "sleep\n")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    values = [int(status[name].split()[0]) for name in ("Uid", "Groups", "NoNewPrivs", "CapBnd")]
    assert values == [1000, 4001, 1, 0]
    (files,) = (line for line in (process / "limits").read_text().splitlines() if "open files" in line)
    soft, hard = map(int, files.split()[3:5])
    assert soft == hard > 1024
