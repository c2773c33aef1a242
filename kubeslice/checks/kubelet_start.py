"""The usual causes of a kubelet that will not start, where they lie in the machine and not in the config."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

from kubeslice.checks.context import CheckContext
from kubeslice.checks.eviction import check_eviction
from kubeslice.checks.runtimes import check_containerd
from kubeslice.checks.saved_state import check_saved_state
from kubeslice.findings import Finding, error, quoted, warning
from kubeslice.formats.text import is_absent
from kubeslice.kernel import inotify
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import memory_cgroup_of
from kubeslice.kubelet.node_kubelet import NodeKubelet, is_true
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.kubelet_versions import (
    CONFIG_DIR_ENABLED,
    CONFIG_DIR_VARIABLE,
    DRIVER_FROM_RUNTIME,
    is_before,
    name_of_kubelet,
)
from kubeslice.model.parsed_settings import ParsedSettings
from kubeslice.model.syntax import parse_cpu_list

_PROTECTED_SYSCTLS = {
    "vm.overcommit_memory": 1,
    "vm.panic_on_oom": 0,
    "kernel.panic": 10,
    "kernel.panic_on_oops": 1,
    "kernel.keys.root_maxkeys": 1_000_000,
    "kernel.keys.root_maxbytes": 25_000_000,
}
_NEEDED_FILES = {
    "authentication.x509.clientCAFile": "client-ca-file",
    "tlsCertFile": "tls-cert-file",
    "tlsPrivateKeyFile": "tls-private-key-file",
    "imageCredentialProviderConfig": "image-credential-provider-config",
    "imageCredentialProviderBinDir": "image-credential-provider-bin-dir",
}
_ZRAM_CONFIGS = ("/etc/systemd/zram-generator.conf", "/usr/lib/systemd/zram-generator.conf")


def check_kubelet_start(context: CheckContext) -> Iterator[Finding]:
    yield from _check_swap(context)
    yield from _check_old_kubelet(context)
    yield from check_saved_state(context)
    for settings in (context.settings, context.desired.settings):
        yield from _check_numa_nodes(context, settings)
    if context.kubelet:
        yield from _check_inotify(context.kubelet.machine)
    if context.kubelet and context.kubelets_input:
        yield from _check_sysctls(context.kubelet)
        yield from _check_files(context.kubelet)
        yield from check_containerd(context.kubelet, context.desired.node.unit_files)
        yield from check_eviction(context.kubelet, context.kubelets_input)


def _check_swap(context: CheckContext) -> Iterator[Finding]:
    machine = context.desired.machine
    if not context.settings.fail_swap_on:
        return
    devices = [line.split()[0] for line in (read(f"{machine.root}/proc/swaps") or "").splitlines()[1:]]
    at_boot = list(_swap_at_boot(machine, context.desired.node.unit_files))
    now = ["run `swapoff -a`"] if devices else []
    fix = ", and ".join(now + [fix for _, fix in at_boot])
    if devices:
        cause = f"swap is on ({', '.join(devices)}) and failSwapOn is true, so the kubelet will exit"
        yield error("swap-on", cause, f"{fix}; or set failSwapOn: false")
    elif at_boot:
        cause = f"{at_boot[0][0]} turns swap on at the next boot, and then the kubelet will exit"
        yield warning("swap-on", cause, f"{fix}; or set failSwapOn: false")


def _swap_at_boot(machine: Machine, units: UnitFiles) -> Iterator[tuple[str, str]]:
    """Each thing that turns swap on at boot, and how to disable it."""
    fstab = machine.locate("/etc/fstab")
    lines = re.findall(r"(?m)^[ \t]*([^#\s]\S*)[ \t]+\S+[ \t]+swap\b(?![ \t]+\S*noauto)", read(fstab) or "")
    if units.is_masked("swap.target"):
        return
    yield from ((f"{device} in {fstab}", f"take {device} out of /etc/fstab") for device in lines)
    for unit in units.names("*.swap"):
        if units.is_enabled(unit) and not units.is_masked(unit) and "zram" not in unit:
            yield unit, f"run `{shlex.join(['systemctl', 'mask', unit])}`"
    zram = next((file for file in map(machine.locate, _ZRAM_CONFIGS) if not is_absent(file)), None)
    if zram and re.search(r"(?m)^\[zram\d+\]", text := read(zram) or "") and "mount-point" not in text:
        yield zram, f"run `truncate -s 0 {_ZRAM_CONFIGS[0]}`"


def _check_sysctls(kubelet: NodeKubelet) -> Iterator[Finding]:
    name = "protect-kernel-defaults"
    given = kubelet.given("protectKernelDefaults", name) or kubelet.k3s_option(name)
    folder = f"{kubelet.machine.root}/proc/sys"
    wrong = [
        f"{sysctl}={value}"
        for sysctl, value in (_PROTECTED_SYSCTLS.items() if is_true(given) else ())
        if read(f"{folder}/{sysctl.replace('.', '/')}") not in (None, str(value))
    ]
    if given and wrong:
        cause = f"{given.place}: with protectKernelDefaults, the kubelet exits unless {' and '.join(wrong)}"
        yield error("sysctl-differs", cause, _set_sysctls(wrong))


def _check_inotify(machine: Machine) -> Iterator[Finding]:
    if machine.root or os.geteuid() != 0 or not inotify.is_used_up():
        return
    cause = "root has used up its inotify instances, so the kubelet may not start again"
    if holder := inotify.largest_holder():
        pid, count = holder
        cause += f"; process {pid}, in {memory_cgroup_of(machine, pid, machine.cgroup_version)}, has {count}"
    more = max(8192, 2 * int(read("/proc/sys/fs/inotify/max_user_instances") or 0))
    fix = f"end what leaks them, or {_set_sysctls([f'fs.inotify.max_user_instances={more}'])}"
    yield error("inotify-used-up", cause, fix)


def _set_sysctls(assignments: list[str]) -> str:
    words = " ".join(assignments)
    return f"run `printf '%s\\n' {words} >> /etc/sysctl.d/90-kubelet.conf && sysctl -w {words}`"


def _check_files(kubelet: NodeKubelet) -> Iterator[Finding]:
    for key, flag in _NEEDED_FILES.items():
        given = kubelet.given(key, flag)
        if given and given.text.startswith("/") and is_absent(kubelet.machine.locate(given.text)):
            cause = f"{given.place}: {given.text} does not exist, so the kubelet exits at its start"
            # Until the kubelet has run, its files may not have been written yet.
            absence = error(
                "input-absent", cause, "restore the file, or correct the path", kubelet.unit or ""
            )
            yield absence if kubelet.process else absence.with_severity("warning")


def _check_numa_nodes(context: CheckContext, settings: ParsedSettings) -> Iterator[Finding]:
    online = read(f"{context.desired.machine.root}/sys/devices/system/node/online")
    if online and settings.memory_manager_policy == "Static":
        for node in settings.numa_reserved_memory.keys() - parse_cpu_list(online):
            place = settings.provenance.place("reservedMemory")
            cause = f"this machine has no NUMA node {quoted(node)}, so the kubelet will exit"
            yield error("kubelet-refuses", cause, f"choose among {online}").at(place)


def _check_old_kubelet(context: CheckContext) -> Iterator[Finding]:
    kubelet, settings = context.kubelet, context.settings
    if not (kubelet and context.kubelets_input and kubelet.command and kubelet.command.kind == "kubelet"):
        return
    name = name_of_kubelet(settings)
    if (
        kubelet.layers.has_config_dir
        and kubelet.command.option("config-dir")
        and is_before(settings, CONFIG_DIR_ENABLED)
        and CONFIG_DIR_VARIABLE not in kubelet.service.environment
    ):
        cause = f"{name} refuses --config-dir unless {CONFIG_DIR_VARIABLE} is set"
        yield error("kubelet-refuses", cause, f"add Environment={CONFIG_DIR_VARIABLE}=1 to {context.unit}")
    if "cgroupDriver" not in settings.provenance.origins and is_before(settings, DRIVER_FROM_RUNTIME):
        cause = f"cgroupDriver is not set, so {name} runs on cgroupfs and uses no slices"
        yield error("cgroupfs-driver", cause, "set cgroupDriver: systemd")
