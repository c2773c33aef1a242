"""Whether the container runtime answers the kubelet, and is on the systemd cgroup driver too."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator

from kubeslice.checks.context import BusContext
from kubeslice.errors import InputError
from kubeslice.findings import Finding, Severity, error, info
from kubeslice.kubelet import runtimes
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.daemons import CONTAINERD, CRIO, DOCKER, RUNTIMES

_READERS = {CONTAINERD: runtimes.containerd, CRIO: runtimes.crio, DOCKER: runtimes.docker}
_HARM = "its containers run outside their pods' slices"


def check_containerd(kubelet: NodeKubelet, units: UnitFiles) -> Iterator[Finding]:
    # With no endpoint, a kubelet takes containerd's.
    is_default = not kubelet.given("containerRuntimeEndpoint", "container-runtime-endpoint")
    is_used = kubelet.runtimes == (CONTAINERD,) or (kubelet.runtimes is None and is_default)
    if not (is_used and units.fragment(CONTAINERD)):
        return
    restart = f"run `systemctl restart {CONTAINERD}`"
    try:
        if file := runtimes.file_that_disables_cri(kubelet.machine, units.read_service(CONTAINERD).service):
            cause = f"{file}: disabled_plugins names the CRI plug-in, so the kubelet gets no answer and exits"
            yield error("runtime-unusable", cause, f"take it out of that list, then {restart}", CONTAINERD)
    except InputError as failure:
        if failure.findings[0].code == "not-understood":
            cause = f"containerd will not start: {failure.findings[0].message}"
            yield error("runtime-unusable", cause, f"correct the file, then {restart}", CONTAINERD)


async def check_runtimes(context: BusContext) -> list[Finding]:
    manager = context.host.manager
    present = {
        name: unit for name, unit in (await manager.units(RUNTIMES)).items() if unit.load_state == "loaded"
    }
    # Before any has started, each one that is installed may be the kubelet's.
    names = [name for name, unit in present.items() if unit.active] or list(present)
    # k3s and its like bring their own containerd, so the machine's runtimes may serve something else.
    has_own_runtime = context.kubelet and context.kubelet.layers.distribution.has_own_runtime
    findings: list[Finding] = []
    for name in names:
        try:
            findings += _check_driver(context, name, is_only_one=len(names) == 1 and not has_own_runtime)
        except InputError as failure:
            cause = f"not checked: the driver of {name}, as {failure.findings[0].message}"
            findings.append(info("checks-left-out", cause, failure.findings[0].fix, name))
    if CONTAINERD in names:
        findings += _stray_containers(
            context, await manager.unit_property(CONTAINERD, "ControlGroup", "Service")
        )
    return findings


def _check_driver(context: BusContext, name: str, *, is_only_one: bool) -> Iterator[Finding]:
    machine, service = context.desired.machine, context.unit_files.read_service(name).service
    if fault := _READERS[name](machine, service):
        # Beside another runtime, this may not be the one that the kubelet uses.
        severity: Severity = "error" if fault.is_explicit and is_only_one else "warning"
        fix = f"{fault.fix}, then run `systemctl restart {name}` and make the pods again"
        yield Finding("runtime-cgroupfs", severity, f"{fault.cause}: {_HARM}", fix, name)
    home = context.daemons_slice.unit
    if name == CRIO and (place := runtimes.conmon_slice(machine, service)) not in ("pod", home):
        cause = (
            f"CRI-O runs each container's conmon in {place}, so the kube-reserved slice does not cover them"
        )
        yield info(
            "daemon-outside-slice", cause, f'set monitor_cgroup = "pod" or "{home}" for its runtime', name
        )


def _stray_containers(context: BusContext, cgroup: str) -> Iterator[Finding]:
    """On cgroupfs, runc takes `slice:prefix:id` for a directory's name, and makes it near its own cgroup."""
    cgroups = context.host.cgroups
    cgroup = cgroup.removeprefix(cgroups.root_cgroup)
    folders = (cgroups.directory("memory", path) for path in ("/", os.path.dirname(cgroup), cgroup))
    strays = {
        path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*.slice:cri-containerd:*")
    }
    if strays:
        cause = f"containerd has made {min(strays)} on the cgroupfs driver: {_HARM}"
        fix = "set SystemdCgroup = true for containerd, restart it, and make the pods again"
        yield error("runtime-cgroupfs", cause, fix, CONTAINERD)
