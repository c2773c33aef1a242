"""A node on which kubeslice finds nothing, and ways to learn which codes a call gives."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

import kubeslice

from ..config.support import HEADER
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, ETC, LIB, Root, service

KUBEADM = DISTRIBUTIONS["kubeadm deb"]
PROGRAM = "/usr/local/bin/kubeslice"
SOUND = {"cgroupDriver": "systemd", "kubeReserved": {"cpu": "3", "memory": "1Gi", "pid": "1000"}}
ENFORCED = {"kubeReservedCgroup": "/podruntime.slice", "enforceNodeAllocatable": ["pods", "kube-reserved"]}
# The shorter waits only make a restart give up sooner.
_IN_CHILD = """
import asyncio, inspect, json, sys, kubeslice, kubeslice.provisioning, kubeslice.sandbox
from kubeslice.installer import health
health.DEADLINE_SECONDS, health._RECONNECT_SECONDS = 8, 1
try:
    result = eval(sys.argv[1])
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
except kubeslice.KubesliceError as failure:
    result = failure
print(json.dumps([(finding.code, finding.severity) for finding in getattr(result, "findings", result)]))
"""


async def found(call):
    """The code and severity of each finding that the awaited call returns or raises."""
    try:
        result = await call
    except kubeslice.KubesliceError as failure:
        result = failure
    return {(finding.code, finding.severity) for finding in getattr(result, "findings", result)}


def in_child(expression, after=None):
    """A command that prints what `found` gives. It first runs the script `after`, in new mounts."""
    prepare = ["unshare", "--mount", "sh", "-ec", f'{after}\nexec "$@"', "sh"] if after else []
    return [*prepare, sys.executable, "-c", _IN_CHILD, expression]


def printed(output):
    return set(map(tuple, json.loads(output)))


def refuse_calls(private, method):
    """Make the bus of a private systemd, or of a live node, deny this method to everyone."""
    rules = Path(private.sandbox.environment["XDG_RUNTIME_DIR"], "bus.conf")
    denial = f'<deny send_interface="org.freedesktop.systemd1.Manager" send_member="{method}"/>'
    rules.write_text(rules.read_text().replace("</policy>", f"{denial}</policy>"))
    bus = ["org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus"]
    subprocess.run(
        ["busctl", f"--address={private.sandbox.address}", "call", *bus, "ReloadConfig"], check=True
    )


def config(**settings):
    """The kubelet's config file, with these settings on top of the sound ones."""
    return {CONFIG: HEADER + yaml.safe_dump({**SOUND, **settings})}


def flags(text):
    return {"/etc/default/kubelet": f"KUBELET_EXTRA_ARGS={text}\n"}


def name_row(value):
    """Names a table's test after its code and severity alone."""
    return value if isinstance(value, str) and len(value) < 30 else ""


class SoundNode(Root):
    """A kubeadm node in a folder, with 8 CPUs and 16Gi."""

    def __init__(self, path):
        super().__init__(path)
        self.boot()
        self.put_all({**KUBEADM.units, **config()})
        self.put(f"{LIB}/containerd.service", service("ExecStart=/usr/bin/containerd"))
        self.put("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu memory pids")
        self.put(PROGRAM, "")
        (path / ETC.lstrip("/")).mkdir(parents=True)

    def delete(self, path):
        (self.path / path.lstrip("/")).unlink()

    async def check(self, checked=None, **options):
        return await found(kubeslice.check(checked, root=self.path, **options))

    async def install(self, *paths, **options):
        return await found(kubeslice.install(*paths, root=self.path, **{"executable": PROGRAM, **options}))
