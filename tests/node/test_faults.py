"""Faults that a long-lived agent meets. Each ends with the tree equal to the plan."""

import asyncio
import contextlib
import fcntl
import gc
import itertools
import os
import signal
import subprocess
import sys

import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.systemd import bus, connection

from ..helpers import (
    CAPACITY,
    CAPACITY_FLAG,
    MI,
    apply,
    burstable,
    codes,
    enforced,
    guaranteed,
    planned,
    remove,
)

PODS = [burstable(str(number)) for number in range(250)]


@contextlib.contextmanager
def frozen(systemd):
    os.kill(systemd.sandbox.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(systemd.sandbox.pid, signal.SIGCONT)


async def test_the_bus_restarts_between_calls(systemd, node):
    await node.ensure_pod(PODS[0])
    systemd.systemctl("restart", "dbus.service")
    await node.ensure_pod(PODS[1])
    systemd.assert_matches(planned(pods=PODS[:2]))


@pytest.mark.parametrize("command", ["restart dbus.service", "daemon-reload", "daemon-reexec"])
async def test_a_disturbance_in_the_middle_of_250_creates(systemd, node, traffic, command):
    traffic.before_write(100, lambda: systemd.systemctl(*command.split()))
    report = await node.sync_pods(PODS)
    assert not report.failures
    assert len({change.unit for change in report.changes}) == 251
    systemd.assert_matches(planned(pods=PODS))


async def test_every_value_outlives_a_reload_and_a_reexec(systemd, node):
    pods = [guaranteed(uid, cpu) for uid, cpu in (("a", "5m"), ("b", "255m"), ("c", "1234m"))]
    await node.sync_pods(pods)
    for command in ("daemon-reload", "daemon-reexec"):
        systemd.systemctl(command)
        assert not (await node.apply(pods=pods)).changed
    systemd.assert_matches(planned(pods=pods))


async def test_the_bus_hangs_up_during_authentication(systemd, tmp_path):
    hang_ups = [None] * 3

    async def pump(source, sink):
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(65536):
                sink.write(data)

    async def relay(reader, writer):
        if not (greeting := await reader.read(1)) or (hang_ups and not hang_ups.pop()):
            await reader.readline()
            writer.close()
            return
        bus_reader, bus_writer = await asyncio.open_unix_connection(systemd.sandbox.address.partition("=")[2])
        bus_writer.write(greeting)
        await asyncio.gather(pump(reader, bus_writer), pump(bus_reader, writer))

    async with await asyncio.start_unix_server(relay, tmp_path / "bus"):
        # In a process of its own, since a client that spins on this would hang the test's loop too.
        environment = {**os.environ, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={tmp_path}/bus"}
        command = [sys.executable, "-m", "kubeslice", "apply", CAPACITY_FLAG, "--cgroup-root=/"]
        applied = await asyncio.to_thread(
            subprocess.run, command, env=environment, timeout=60, capture_output=True
        )
    assert (applied.returncode, hang_ups) == (0, [])
    systemd.assert_matches(planned())


async def test_no_jobs_signal_ever_comes(systemd, monkeypatch):
    monkeypatch.setattr(connection, "_JOB_SIGNALS", "type='signal',member='Never'")
    monkeypatch.setattr(bus, "_SIGNAL_PATIENCE_SECONDS", 0.02)
    async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as node:
        await node.apply(pods=PODS[:3])
        await node.remove_pod("2")
    systemd.assert_matches(planned(pods=PODS[:2]))


async def test_a_frozen_systemd_gives_a_typed_time_out_and_the_next_call_works(systemd, traffic):
    async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as node:
        await node.apply()
        node._host.bus.timeout = 0.3
        with contextlib.ExitStack() as thaw:
            traffic.before_write(40, lambda: thaw.enter_context(frozen(systemd)))
            with pytest.raises(kubeslice.DeadlineError, match="its outcome is unknown"):
                await node.sync_pods(PODS)
            assert len(traffic.writes) < 110  # the rest did not each wait out a deadline
            with pytest.raises(kubeslice.DeadlineError):
                await node.ensure_pod(PODS[0])
        node._host.bus.timeout = 30
        await node.sync_pods(PODS[:150])
    systemd.assert_matches(planned(pods=PODS[:150]))


def test_a_failed_step_puts_back_what_this_apply_changed(systemd):
    systemd.systemctl("set-property", "--runtime", "system.slice", "CPUWeight=70")
    systemd.add_file("kubepods-besteffort.slice", "[Unit]\nAssertPathExists=/nonexistent\n")
    with pytest.raises(
        kubeslice.ApplyError, match="StartUnit of kubepods-besteffort.slice ended as assert"
    ) as failure:
        apply(enforced())
    assert "system.slice was put back (CPUWeight, MemoryMax)" in str(failure.value)
    assert "kubepods.slice was stopped again" in str(failure.value)
    assert systemd.slices() == {"system.slice"}
    assert systemd.limits("system.slice") == {"CPUWeight": 70}
    assert not systemd.state_file.exists()

    assert codes(apply(enforced(), keep_going=True).failures) == ["job-failed"]
    systemd.assert_matches(planned(enforced()), without=["kubepods-besteffort.slice"])


def test_a_slice_that_filled_up_meanwhile_is_not_stopped_by_the_rollback(systemd, traffic):
    systemd.add_file("kubepods-besteffort.slice", "[Unit]\nRefuseManualStart=yes\n")
    settlers = []
    traffic.before_write(3, lambda: settlers.append(systemd.attach("podruntime.slice")))
    with pytest.raises(kubeslice.ApplyError, match=r"podruntime\.slice was not put back: .* \(sleep 600\)"):
        apply(enforced())
    assert systemd.slices() == {"system.slice", "podruntime.slice"}
    assert settlers[0].poll() is None


def killed_at_call(traffic, number):
    """Apply in a child that is killed as it comes to that call. False if it finished first."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    try:
        calls = itertools.count()
        traffic.before_each = lambda _: next(calls) == number and os.kill(os.getpid(), signal.SIGKILL)
        apply(enforced(), pods=PODS[:2])
    finally:
        os._exit(0)


async def cancelled_at_call(traffic, number):
    async with kubeslice.connect(enforced(), capacity=CAPACITY) as node:
        task, calls = asyncio.ensure_future(node.apply(pods=PODS[:2])), itertools.count()
        traffic.before_each = lambda _: next(calls) == number and task.cancel()
        await asyncio.wait([task])
        traffic.before_each = lambda _: None
        if task.cancelled():
            await node.apply(pods=PODS[:2])  # the same connection is still good
    return task.cancelled()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("how", ["killed", "cancelled"])
def test_an_apply_that_is_cut_short_at_any_call_converges_and_can_be_removed(systemd, traffic, how):
    systemd.systemctl("set-property", "--runtime", "system.slice", "MemoryMax=4000M")
    for number in itertools.count():
        was_cut = (
            killed_at_call(traffic, number)
            if how == "killed"
            else asyncio.run(cancelled_at_call(traffic, number))
        )
        apply(enforced(), pods=PODS[:2])
        systemd.assert_matches(planned(enforced(), PODS[:2]))
        assert not remove().failures
        assert (systemd.slices(), systemd.limits("system.slice")) == (
            {"system.slice"},
            {"MemoryMax": 4000 * MI},
        )
        if not was_cut:
            break
    assert number > 15


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff\x00{",
        b"[]",
        b'{"version": 1, "adopted": {"system.slice": {"MemoryMax": "lots", "Exec": 1}}}',
    ],
)
def test_a_damaged_state_file(systemd, damage):
    apply(enforced())
    systemd.state_file.write_bytes(damage)
    config = enforced(system_reserved={"cpu": "1", "memory": "768Mi"})
    assert "state-damaged" in codes(apply(config).findings)
    systemd.assert_matches(planned(config))

    (failure,) = remove().failures
    assert "system.slice keeps CPUWeight 10, MemoryMax 768Mi" in failure.message
    assert systemd.slices() == {"system.slice"}
    systemd.systemctl(*failure.fix.split()[1:])
    assert systemd.limits("system.slice") == {}
    assert not systemd.state_file.exists()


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


async def test_a_busy_agent_lets_a_waiting_process_have_its_turn(systemd, node):
    async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as other:
        async with node._host.write_lock.hold():
            waiting = asyncio.ensure_future(other.ensure_pod(PODS[0]))
            await asyncio.sleep(0.01)
        async with node._host.write_lock.hold():
            assert "kubepods-burstable-pod0.slice" in systemd.slices()
        await waiting


def test_waiting_for_a_turn_has_a_deadline(systemd):
    apply(NodeConfig())
    with systemd.state_file.with_name("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(kubeslice.DeadlineError, match="another kubeslice has held"):
            apply(enforced(), timeout=1)
    systemd.assert_matches(planned())


async def test_pods_that_come_and_go_leave_nothing_behind(systemd, node):
    async def cycles(numbers):
        for number in numbers:
            await node.ensure_pod(burstable(f"c{number}"))
            await node.remove_pod(f"c{number}")
        gc.collect()
        return len(gc.get_objects()), len(os.listdir("/proc/self/fd")), len(asyncio.all_tasks())

    (objects, *before), (later, *after) = await cycles(range(10)), await cycles(range(10, 210))
    assert after == before
    assert later - objects < 100  # fewer than one for every two pods
    assert "podc" not in systemd.systemctl("list-units", "--all")
    systemd.assert_matches(planned())
