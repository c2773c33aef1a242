"""Reads and disturbs a sandbox through pystemd and systemctl."""

import os
import subprocess
from pathlib import Path

from pystemd.dbuslib import DBusAddress
from pystemd.systemd1 import Manager, Unit

from .helpers import wait_until

INFINITY = 2**64 - 1
UNSET = {
    "CPUWeight": INFINITY,
    "CPUQuotaPerSecUSec": INFINITY,
    "MemoryMin": 0,
    "MemoryLow": 0,
    "DefaultMemoryMin": 0,
    "DefaultMemoryLow": 0,
    "MemorySwapMax": INFINITY,
    "IOWeight": INFINITY,
    "MemoryHigh": INFINITY,
    "MemoryMax": INFINITY,
    "TasksMax": INFINITY,
}
ACCOUNTING = ("CPUAccounting", "MemoryAccounting", "TasksAccounting")


class PrivateSystemd:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.state_file = Path(sandbox.environment["XDG_RUNTIME_DIR"], "kubeslice/state.json")
        self._processes = []

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _bus(self):
        return DBusAddress(self.sandbox.address.encode())

    def get(self, unit, name, interface="org.freedesktop.systemd1.Slice"):
        with self._bus() as bus:
            return _property(bus, unit, name, interface)

    def get_unit(self, unit, name):
        return self.get(unit, name, "org.freedesktop.systemd1.Unit")

    def slices(self):
        """The names of the active slices, without the root."""
        with self._bus() as bus:
            rows = Manager(bus=bus, _autoload=True).Manager.ListUnitsByPatterns([b"active"], [b"*.slice"])
        return {row[0].decode() for row in rows} - {"-.slice"}

    def limits(self, unit):
        """The limits that are set."""
        return {
            name: value for name, value in self.properties([unit])[unit].items() if name not in ACCOUNTING
        }

    def properties(self, units):
        """For each unit, its accounting and limits, in the form that a plan has them."""
        found = {}
        with self._bus() as bus:
            for unit in units:
                values = {name: _property(bus, unit, name) for name in (*ACCOUNTING, *UNSET)}
                found[unit] = {
                    name: value for name, value in values.items() if value != UNSET.get(name, False)
                }
                if "CPUQuotaPerSecUSec" in found[unit]:
                    found[unit]["CPUQuotaPeriodUSec"] = _property(bus, unit, "CPUQuotaPeriodUSec")
        return found

    def assert_matches(self, plan, *, besides=(), without=()):
        wanted = {wanted.unit: wanted.properties for wanted in plan.slices if wanted.unit not in without}
        assert self.slices() - set(besides) == set(wanted)
        assert self.properties(wanted) == wanted

    def systemctl(self, *arguments, check=True):
        environment = {**os.environ, **self.sandbox.environment}
        # Inside the sandbox's namespaces, where systemctl finds the /run/systemd that it looks for.
        inside = ["nsenter", "--mount", "--target", str(self.sandbox.pid)] if os.geteuid() == 0 else []
        command = [*inside, "systemctl", "--user", *arguments]
        return subprocess.run(command, env=environment, check=check, capture_output=True, text=True).stdout

    def busctl(self, *call):
        """Call a method of the manager, whatever it answers."""
        manager = [
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ]
        subprocess.run(
            ["busctl", f"--address={self.sandbox.address}", "call", *manager, *call], capture_output=True
        )

    def add_file(self, name, text):
        """Add a unit file or a drop-in."""
        path = self.sandbox.unit_dir / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        self.systemctl("daemon-reload")
        return path

    def run_service(self, name, slice_unit, command="/bin/sleep 600", settings=""):
        """Start a service in a slice, and return its process ID."""
        service = f"[Service]\nSlice={slice_unit}\nExecStart={command}\n{settings}\n"
        self.add_file(name, f"[Unit]\nDefaultDependencies=no\n{service}")
        self.systemctl("start", name)
        return self.get(name, "MainPID", "org.freedesktop.systemd1.Service")

    def cgroup(self, unit):
        path = self.get(
            unit, "ControlGroup", f"org.freedesktop.systemd1.{unit.rpartition('.')[2].title()}"
        ).decode()
        if os.geteuid() == 0:
            return Path(f"/proc/{self.sandbox.pid}/root/sys/fs/cgroup{path}")
        return Path(f"/sys/fs/cgroup{path}")

    def attach(self, unit, script="exec sleep 600"):
        """Put a process of ours straight into a unit's cgroup, behind systemd's back."""
        process = subprocess.Popen(["sh", "-c", script])
        self._processes.append(process)
        wait_until(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n")
        (self.cgroup(unit) / "cgroup.procs").write_text(str(process.pid))
        return process


def _property(bus, unit, name, interface="org.freedesktop.systemd1.Slice"):
    path = Unit(unit.encode(), bus=bus).path
    arguments = [(ord("s"), interface.encode()), (ord("s"), name.encode())]
    return bus.call_method(
        b"org.freedesktop.systemd1", path, b"org.freedesktop.DBus.Properties", b"Get", arguments
    ).body
