"""A private, throw-away, real systemd, with a bus of its own.

It lives in one new cgroup. Where the machine runs systemd, the cgroup is a delegated scope, which needs no
root and may have real controllers. Elsewhere root makes the cgroup by hand, and no limit is enforced.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import importlib.resources
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from kubeslice.errors import UnavailableError
from kubeslice.findings import error
from kubeslice.kernel.files import read
from kubeslice.model.target import SEARCH_PATH, Target

_START_SECONDS = 60

# There is no <limit>, so the system bus's limits apply. A session bus's higher limits would hide faults.
_BUS_CONFIG = """<busconfig>
  <listen>unix:runtime=yes</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
    <allow own="*"/>
  </policy>
</busconfig>
"""
_UNITS = {
    "default.target": "Wants=dbus.service system.slice",
    "system.slice": "Description=System Slice",
    "dbus.socket": "[Socket]\nSlice=-.slice\nListenStream=%t/bus",
    "dbus.service": "Requires=dbus.socket\nAfter=dbus.socket\nStartLimitIntervalSec=0\n"
    "[Service]\nSlice=-.slice\n"
    "ExecStart={dbus_daemon} --config-file=%t/bus.conf --address=systemd: --nofork --nopidfile",
}


class Sandbox:
    """`with Sandbox() as sandbox:` starts it; pass `sandbox.address` to `connect` as `bus_address`."""

    address: str
    pid: int
    """The process ID of the sandbox's systemd."""
    unit_dir: Path
    """Unit files and drop-ins that are put here are found at the next reload."""
    environment: dict[str, str]
    """Variables that point kubeslice, `systemctl --user` and other clients at the sandbox."""

    def __enter__(self) -> Sandbox:
        name = f"kubeslice-sandbox-{os.urandom(8).hex()}.scope"
        hierarchy = _cgroup2_mount()
        systemd = _program("systemd", "/usr/lib/systemd:/lib/systemd")
        dbus_daemon = _program("dbus-daemon")
        self._home = Path(tempfile.mkdtemp(prefix="kubeslice-", dir=_temporary_folder()))
        script = ["/bin/sh", str(self._home / "sandbox.sh")]
        try:
            launcher = _launcher(name, hierarchy, script)
        except UnavailableError:
            self._home.rmdir()
            raise
        command = [
            *launcher,
            "env",
            "-i",
            *self._write_files(dbus_daemon),
            systemd,
            "--user",
            "--log-target=console",
        ]
        self._supervisor = subprocess.Popen(
            [*script, "supervise", name, hierarchy, str(self._home), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={**os.environ, "PATH": SEARCH_PATH},
            start_new_session=True,  # Ctrl-C must reach only the owner, which then stops the sandbox.
        )
        try:
            assert self._supervisor.stdout is not None
            self.pid = int(self._supervisor.stdout.readline())
            # The wait runs in a thread, because the caller may or may not have an event loop running.
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                thread.submit(lambda: asyncio.run(self._wait_until_up())).result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Closing the pipe is not enough, because a forked child may still hold it open.
        self._supervisor.communicate(b"\n")

    def _write_files(self, dbus_daemon: str) -> list[str]:
        """Write the sandbox's files, and return the environment for its systemd."""
        home = self._home
        self.address = f"unix:path={home}/bus"
        self.unit_dir = home / "units"
        self.environment = {
            "XDG_RUNTIME_DIR": str(home),
            "DBUS_SESSION_BUS_ADDRESS": self.address,
            "DBUS_SYSTEM_BUS_ADDRESS": self.address,
        }
        self.unit_dir.mkdir()
        # The shell cannot read a script that is inside kubeslice.pyz. Only this user can enter `home`.
        (home / "sandbox.sh").write_bytes(
            (importlib.resources.files("kubeslice") / "sandbox.sh").read_bytes()
        )
        (home / "bus.conf").write_text(_BUS_CONFIG)
        for unit, text in _UNITS.items():
            body = text.format(dbus_daemon=dbus_daemon)
            (self.unit_dir / unit).write_text(f"[Unit]\nDefaultDependencies=no\n{body}\n")
        return [
            f"PATH={SEARCH_PATH}",
            f"HOME={home}",
            f"XDG_RUNTIME_DIR={home}",
            f"SYSTEMD_UNIT_PATH={home}/systemd/user.control:{home}/systemd/transient:{self.unit_dir}",
            f"SYSTEMD_GENERATOR_PATH={home}/none",
            f"SYSTEMD_ENVIRONMENT_GENERATOR_PATH={home}/none",
        ]

    async def _wait_until_up(self) -> None:
        from kubeslice.systemd.bus import Bus
        from kubeslice.systemd.manager import Manager

        deadline = time.monotonic() + _START_SECONDS
        while self._is_alive() and time.monotonic() < deadline:
            bus = Bus(Target(bus_address=self.address, timeout=_START_SECONDS))
            try:
                if (await Manager(bus).unit("default.target")).active:
                    return
            except UnavailableError:
                pass
            finally:
                bus.close()
            await asyncio.sleep(0.01)
        last_line = (read(f"{self._home}/log") or "its log is empty").splitlines()[-1]
        raise _unavailable(f"its systemd did not start: {last_line}", "run it as root, outside a container")

    def _is_alive(self) -> bool:
        return ") Z " not in (read(f"/proc/{self.pid}/stat") or ") Z ")


def _launcher(name: str, hierarchy: str, script: list[str]) -> list[str]:
    """A command prefix that runs a program in a new cgroup, and for root also in new namespaces."""
    is_root = os.geteuid() == 0
    isolate = [_program("unshare"), "--mount", "--cgroup", *script, "isolate"] if is_root else []
    if os.path.isdir("/run/systemd/system"):
        # DBUS_SYSTEM_BUS_ADDRESS may name another sandbox.
        run = [
            "env",
            "-u",
            "DBUS_SYSTEM_BUS_ADDRESS",
            _program("systemd-run"),
            "--system" if is_root else "--user",
        ]
        return [
            *run,
            "--scope",
            "--quiet",
            "--collect",
            f"--unit={name}",
            "--property=Delegate=yes",
            *isolate,
        ]
    if not is_root:
        raise _unavailable(
            "only root can make a cgroup on a machine that runs no systemd", "run it with sudo"
        )
    callers_cgroup = (read("/proc/self/cgroup") or "").rpartition("0::")[2].partition("\n")[0].rstrip("/")
    return [*script, "enter", f"{hierarchy}{callers_cgroup}/{name}", *isolate]


def _temporary_folder() -> str:
    """The path goes into a bus address and a search path, so it must be short and plain."""
    folder = tempfile.gettempdir()
    return folder if re.fullmatch(r"/[\w/.-]{1,60}", folder, re.ASCII) else "/tmp"


def _cgroup2_mount() -> str:
    mounts = re.findall(r"^\S+ (\S+) cgroup2 ", read("/proc/self/mounts") or "", re.MULTILINE)
    if not mounts:
        raise _unavailable(
            "no cgroup2 file system is mounted", "use a Linux machine with cgroup v2 or hybrid"
        )
    return str(mounts[0])


def _program(name: str, path: str = SEARCH_PATH) -> str:
    program = shutil.which(name, path=path)
    if not program:
        raise _unavailable(f"{name} is not installed", "install the packages systemd, dbus and util-linux")
    return program


def _unavailable(cause: str, fix: str) -> UnavailableError:
    return UnavailableError(error("no-sandbox", f"cannot start a sandbox: {cause}", fix))
