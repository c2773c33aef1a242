"""One writer at a time."""

import asyncio
import fcntl
import subprocess
import sys

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..helpers import CAPACITY, CAPACITY_FLAG, apply, burstable, enforced, planned, remove

PODS = [burstable(str(number)) for number in range(20)]


def test_processes_that_apply_at_once_take_turns(systemd):
    flags = [
        "--system-reserved=memory=1Gi",
        "--system-reserved-cgroup=/system",
        "--enforce-node-allocatable=system-reserved",
    ]
    command = [sys.executable, "-m", "kubeslice", "apply", CAPACITY_FLAG, *flags]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    verdicts = sorted(process.communicate()[0].splitlines()[-1] for process in processes)
    assert verdicts == ["Changed 5 slices.", *["Nothing to change."] * 3]
    remove()
    assert systemd.limits("system.slice") == {}


async def test_a_busy_agent_lets_a_waiting_process_have_the_lock(systemd, node):
    async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as other:
        async with node._host.write_lock.hold():
            waiting = asyncio.ensure_future(other.ensure_pod(PODS[0]))
            await asyncio.sleep(0.01)
        async with node._host.write_lock.hold():
            assert "kubepods-burstable-pod0.slice" in systemd.slices()
        await waiting


def test_waiting_for_the_lock_has_a_deadline(systemd):
    apply(NodeConfig())
    with systemd.state_file.with_name("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(kubeslice.DeadlineError, match="another kubeslice has held"):
            apply(enforced(), timeout=1)
    systemd.assert_matches(planned())
