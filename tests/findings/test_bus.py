"""There is no systemd to talk to, or it does not answer."""

import os
import shutil
import signal
import subprocess

import kubeslice

from .support import found, in_child, printed, refuse_calls

EMPTY_BUS = """<busconfig>
  <listen>unix:path={folder}/bus</listen>
  <policy context="default"><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>
"""


async def apply(**options):
    async with kubeslice.connect(**options) as node:
        return await node.apply()


async def test_no_bus_runs():
    assert await found(apply()) == {("no-bus", "error")}


async def test_a_bus_runs_without_systemd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bus")  # The path of a socket has to be short.
    (folder / "bus.conf").write_text(EMPTY_BUS.format(folder=folder))
    command = ["dbus-daemon", f"--config-file={folder}/bus.conf", "--nofork", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bus:
        try:
            address = bus.stdout.readline().strip()
            assert await found(apply(bus_address=address)) == {("no-systemd", "error")}
        finally:
            bus.kill()


async def test_the_bus_lets_no_slice_be_made(systemd):
    refuse_calls(systemd, "StartTransientUnit")
    assert ("no-permission", "error") in await found(apply())


async def test_systemd_hangs(systemd):
    os.kill(systemd.sandbox.pid, signal.SIGSTOP)
    assert await found(apply(timeout=0.2)) == {("deadline", "error")}


def test_a_sandbox_lacks_a_program():
    command = in_child(
        "kubeslice.sandbox.Sandbox().__enter__()",
        after=f"mount --bind /dev/null {shutil.which('dbus-daemon')}",
    )
    assert printed(subprocess.check_output(command)) == {("no-sandbox", "error")}
