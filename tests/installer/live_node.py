"""A private systemd that kubeslice takes for a node's, with its own /etc, /run, /var/lib and processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from kubeslice.sandbox import Sandbox

from ..config.support import HEADER
from ..helpers import wait_until
from ..inputs.distributions import CONFIG, ETC, Root

KUBELET = "/usr/local/bin/kubelet"
# The sandbox has hidden /run already. systemd must not be the first process, or it would boot the machine.
_ENTER = """
for folder in etc usr/local/bin var/lib; do mount --bind "$0/$folder" "/$folder" || exit; done
"$@" &
wait
"""
_FAILING = """
import asyncio, json, sys, kubeslice
from kubeslice.installer import health
health.DEADLINE_SECONDS, health._RECONNECT_SECONDS = 8, 1
try:
    asyncio.run(getattr(kubeslice, sys.argv[1])(**json.loads(sys.argv[2])))
except kubeslice.KubesliceError as failure:
    print(*(finding.code for finding in failure.findings))
else:
    sys.exit("it succeeded")
"""


class _NodeSandbox(Sandbox):
    def __init__(self, files):
        self._files = files

    def _write_files(self, dbus_daemon):
        variables = super()._write_files(dbus_daemon)
        # kubeslice knows the system's manager by the folder system.control.
        folders = f":{self._home}/system.control:{ETC}:/run/systemd/system"
        variables = [each + folders * each.startswith("SYSTEMD_UNIT_PATH=") for each in variables]
        for target in ("basic", "shutdown", "sockets", "timers", "paths"):
            (self.unit_dir / f"{target}.target").write_text("[Unit]\n")
        namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        own = [f"DBUS_SYSTEM_BUS_ADDRESS={self.address}", "XDG_CONFIG_HOME=/etc"]
        return [*variables, *own, *namespaces, "sh", "-c", _ENTER, str(self._files)]


class LiveNode(Root):
    """Its kubelet is a stand-in, and its cgroups have no controllers."""

    def __init__(self, path, stand_in):
        super().__init__(path)
        self.put(CONFIG, f"{HEADER}cgroupDriver: systemd\nfailSwapOn: false\nhealthzPort: 0\n")
        self.put("/etc/kubelet-version", "Kubernetes v1.34.3\n")
        self.put("/usr/local/bin/kubeslice", f'#!/bin/sh\nexec {sys.executable} -m kubeslice "$@"\n').chmod(
            0o755
        )
        (path / ETC.lstrip("/")).mkdir(parents=True)
        shutil.copy(stand_in, path / KUBELET.lstrip("/"))
        for name in ("passwd", "group"):
            shutil.copy(f"/etc/{name}", path / "etc")
        self.sandbox = _NodeSandbox(path)

    def command(self, *words):
        pid = self.sandbox.pid
        enter = [
            "nsenter",
            f"--target={pid}",
            "--mount",
            "--cgroup",
            f"--pid=/proc/{pid}/ns/pid_for_children",
        ]
        variables = [f"{name}={value}" for name, value in self.sandbox.environment.items()]
        return [*enter, "env", *variables, f"PATH=/usr/local/bin:{os.defpath}", *map(str, words)]

    def execute(self, *words, status=0):
        done = subprocess.run(self.command(*words), capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def install(self, *arguments, status=0):
        return self.execute(
            "kubeslice", "install", "--executable=/usr/local/bin/kubeslice", *arguments, status=status
        )

    def refusal(self, command="install", **arguments):
        """The code of the first error that the library's function raises. Nothing may have changed."""
        before = self.files(), self.show("kubelet.service", "MainPID")
        code = self.failure(command, **arguments)[0]
        assert (self.files(), self.show("kubelet.service", "MainPID")) == before
        return code

    def failure(self, command="install", **arguments):
        """The codes of the error that the library's function raises."""
        arguments.update({"executable": "/usr/local/bin/kubeslice"} if command == "install" else {})
        return self.execute(sys.executable, "-c", _FAILING, command, json.dumps(arguments)).stdout.split()

    def add_pod(self, uid, memory):
        """It leaves what a kubelet from 1.33 does. With no `memory`, it leaves what an older one does."""
        self.systemctl("start", f"kubepods-burstable-pod{uid}.slice")
        self.put(f"/var/lib/kubelet/pods/{uid}/containers/main/log", "")
        entries = {uid: {"ContainerResources": {"main": {"requests": {"memory": memory}}}}} if memory else {}
        self.put(
            "/var/lib/kubelet/allocated_pods_state", json.dumps({"data": json.dumps({"entries": entries})})
        )

    def findings(self):
        """What `check` finds, less what comes from the lack of controllers."""
        found = json.loads(self.execute("kubeslice", "check", "--output=json", status=None).stdout)[
            "findings"
        ]
        usual = [("not-enforced", "error"), ("not-enforced", "warning"), ("boot-unit-failed", "warning")]
        return {each["code"]: each for each in found if (each["code"], each["severity"]) not in usual}

    def systemctl(self, *words):
        return self.execute("systemctl", "--user", *words).stdout.strip()

    def show(self, unit, name):
        return self.systemctl("show", "--value", f"--property={name}", unit)

    def start(self, unit="kubelet.service"):
        self.systemctl("daemon-reload")
        self.systemctl("reset-failed")
        self.systemctl("restart", unit)

    def reboot(self):
        """As far as the kubelet can tell: /run is emptied, the slices are gone, and it starts again."""
        self.systemctl("stop", "kubelet.service")
        self.execute("sh", "-c", "rm -rf /run/systemd/system/* /run/kubeslice $XDG_RUNTIME_DIR/kubeslice")
        self.systemctl("stop", "kubepods.slice", "kube.slice", "podruntime.slice")
        self.start()

    def flags(self):
        """Those of the kubelet that runs."""

        def once_started():
            pid = self.show("kubelet.service", "MainPID")
            assert pid != "0", "the kubelet does not run"
            waits_in = self.execute("cat", f"/proc/{pid}/wchan", status=None).stdout
            is_waiting = waits_in.endswith(("pause", "wait_woken"))
            return is_waiting and self.execute("cat", f"/proc/{pid}/cmdline").stdout.split("\0")[:-1]

        return wait_until(once_started)[1:]

    def settings(self):
        """What the running kubelet's own flags and files come to."""
        flags = self.flags()
        return json.loads(
            self.execute("kubeslice", "plan", "--kubelet-config", "--output=json", *flags).stdout
        )

    def play_histories(self, seeds):
        """Prints each history that fails, and returns the exit status."""
        python = ["env", f"PYTHONPATH={Path(__file__).parents[2]}", sys.executable]
        return subprocess.run(
            self.command(*python, "-m", f"{__package__}.histories.history", *seeds)
        ).returncode

    def files(self):
        """Every file but the kubelet's own socket. Those in /run are listed by name."""
        in_run = self.execute("find", "/run/systemd/system", "-mindepth", "1").stdout.split()
        kept = (path for path in self.path.rglob("*") if "device-plugins" not in path.parts)
        return {**dict.fromkeys(in_run), **{path: path.is_file() and path.read_bytes() for path in kept}}


def build_stand_in(folder):
    program = folder / "kubelet"
    subprocess.run(["gcc", "-o", program, Path(__file__).with_name("stand_in_kubelet.c")], check=True)
    return program
