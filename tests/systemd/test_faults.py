"""Faults that a long-lived agent meets. Each ends with the tree equal to the plan."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys

import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.systemd import bus, connection

from ..helpers import (
    CAPACITY,
    CAPACITY_FLAG,
    burstable,
    guaranteed,
    planned,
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


async def test_a_broken_connection_leaves_the_next_user_of_its_descriptor_alone(systemd):
    broken = connection.Connection(systemd.sandbox.address)
    await broken.open()
    descriptor = broken._bus._fd
    broken._bus._finalize(BrokenPipeError())  # The library does this when a write fails.
    broken._bus._stream.close()
    broken._bus._sock.close()
    with socket.socket(socket.AF_UNIX) as other:
        assert other.fileno() == descriptor
        with pytest.raises(ConnectionResetError):
            broken.send(connection.Call("Reload"))
        assert not asyncio.get_running_loop().remove_writer(descriptor)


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
    monkeypatch.setattr(bus, "_SIGNAL_WAIT_SECONDS", 0.02)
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
