"""Whether the container runtime is on the systemd cgroup driver, as the kubelet is."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator

from kubeslice.checks import runtime_configs
from kubeslice.checks.context import CheckContext
from kubeslice.checks.runtime_configs import CONTAINERD_CONFIG
from kubeslice.errors import InputError
from kubeslice.findings import Finding, Severity, error, info
from kubeslice.model.daemons import RUNTIMES

_CONTAINERD, _CRIO, _DOCKER = RUNTIMES
_HARM = "its containers run outside their pods' slices"


async def check_runtimes(context: CheckContext) -> list[Finding]:
    manager, root = context.host.manager, context.desired.machine.root
    present = {
        name: unit for name, unit in (await manager.units(RUNTIMES)).items() if unit.load_state == "loaded"
    }
    # Before any has started, each one that is installed may be the kubelet's.
    names = [name for name, unit in present.items() if unit.active] or list(present)
    findings = []
    for name in names:
        try:
            if name == _CONTAINERD:
                fault = runtime_configs.containerd(root, await _containerd_config(context))
            else:
                fault = runtime_configs.crio(root) if name == _CRIO else runtime_configs.docker(root)
        except InputError as failure:
            cause = f"not checked: the driver of {name}, as {failure.findings[0].message}"
            findings.append(info("checks-left-out", cause, failure.findings[0].fix, name))
            continue
        if fault:
            # Beside another runtime, this may not be the one that the kubelet uses.
            severity: Severity = "error" if fault.is_explicit and len(names) == 1 else "warning"
            fix = f"{fault.fix}, then run `systemctl restart {name}` and make the pods again"
            findings.append(Finding("runtime-cgroupfs", severity, f"{fault.cause}: {_HARM}", fix, name))
    if _CONTAINERD in names:
        findings += _stray_containers(
            context, await manager.unit_property(_CONTAINERD, "ControlGroup", "Service")
        )
    return findings


async def _containerd_config(context: CheckContext) -> str:
    for _, words, *_ in await context.host.manager.unit_property(_CONTAINERD, "ExecStart", "Service"):
        for word, following in zip(words, [*words[1:], ""]):
            flag, _, value = word.partition("=")
            if flag in ("--config", "-config", "-c") and (value or following).startswith("/"):
                return str(value or following)
    return CONTAINERD_CONFIG


def _stray_containers(context: CheckContext, cgroup: str) -> Iterator[Finding]:
    """On cgroupfs, runc takes `slice:prefix:id` for a directory's name, and makes it near its own cgroup."""
    cgroups = context.host.cgroups
    cgroup = cgroup.removeprefix(cgroups.own)
    folders = (cgroups.directory("memory", path) for path in ("/", os.path.dirname(cgroup), cgroup))
    strays = {
        path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*.slice:cri-containerd:*")
    }
    if strays:
        cause = f"containerd has made {min(strays)} on the cgroupfs driver: {_HARM}"
        fix = "set SystemdCgroup = true for containerd, restart it, and make the pods again"
        yield error("runtime-cgroupfs", cause, fix, _CONTAINERD)
