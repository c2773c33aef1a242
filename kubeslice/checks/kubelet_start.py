"""The usual causes of a kubelet that will not start, where they lie in the machine and not in the config."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeslice.checks.kubelet import KubeletContext
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, info, quoted, warning
from kubeslice.formats.text import is_absent, read_verbatim
from kubeslice.kernel.files import read
from kubeslice.model.kubelet_versions import (
    CONFIG_DIR_ENABLED,
    CONFIG_DIR_VARIABLE,
    DRIVER_FROM_RUNTIME,
    is_before,
    name_of_kubelet,
)
from kubeslice.model.parsed_settings import ParsedSettings
from kubeslice.model.syntax import parse_cpu_list


def check_kubelet_start(context: KubeletContext) -> Iterator[Finding]:
    yield from _check_swap(context)
    yield from _check_old_kubelet(context)
    own, checked = context.settings, context.checked.settings
    for manager, default in (("cpu", "none"), ("memory", "None")):
        yield from _check_state(context, own, manager)
        # The checked input may be only a part of the kubelet's, so its defaults do not count.
        if getattr(checked, f"{manager}_manager_policy") != default:
            yield from _check_state(context, checked, manager)
    for settings in (own, checked):
        yield from _check_numa_nodes(context, settings)


def _check_swap(context: KubeletContext) -> Iterator[Finding]:
    machine = context.checked.machine
    if not context.settings.fail_swap_on:
        return
    devices = [line.split()[0] for line in (read(f"{machine.root}/proc/swaps") or "").splitlines()[1:]]
    fstab = machine.locate("/etc/fstab")
    at_boot = re.search(r"(?m)^[ \t]*([^#\s]\S*)[ \t]+\S+[ \t]+swap\b(?![ \t]+\S*noauto)", read(fstab) or "")
    if devices:
        cause = f"swap is on ({', '.join(devices)}) and failSwapOn is true, so the kubelet will exit"
        yield error(
            "swap-on", cause, "run `swapoff -a` and take swap out of /etc/fstab, or set failSwapOn: false"
        )
    elif at_boot:
        cause = f"{fstab} turns swap on at the next boot ({at_boot[1]}), and then the kubelet will exit"
        yield warning("swap-on", cause, "take that line out, or set failSwapOn: false")


def _check_state(context: KubeletContext, settings: ParsedSettings, manager: str) -> Iterator[Finding]:
    name, policy = f"{manager}_manager_state", getattr(settings, f"{manager}_manager_policy")
    on_node = f"{settings.root_dir}/{name}"
    path, found = context.checked.machine.locate(on_node), context.found
    # OpenShift's unit deletes both files before each start.
    if is_absent(path) or (found and name in " ".join(found.service.settings.get("ExecStartPre", ()))):
        return
    try:
        saved = re.search(r'policyName\\?"\s*:\s*\\?"(\w*)', read_verbatim(path))
    except InputError as failure:
        if failure.findings[0].code == "unreadable":
            if not (found and found.process):  # A kubelet that runs has accepted the file.
                yield info("checks-left-out", f"not checked: {failure.findings[0].message}", "run it as root")
            return
        saved = None
    if not saved or saved[1] != policy:
        holds = f"is from the policy {quoted(saved[1])}" if saved else "is damaged"
        place = settings.provenance.place(f"{manager}ManagerPolicy")
        cause = f"{path} {holds}, and {place} is {quoted(policy)}, so the kubelet will exit"
        yield error(
            "manager-state-differs", cause, f"drain the node, delete {on_node}, and restart the kubelet"
        )


def _check_numa_nodes(context: KubeletContext, settings: ParsedSettings) -> Iterator[Finding]:
    online = read(f"{context.checked.machine.root}/sys/devices/system/node/online")
    if online and settings.memory_manager_policy == "Static":
        for node in settings.numa_reserved_memory.keys() - parse_cpu_list(online):
            place = settings.provenance.place("reservedMemory")
            cause = f"{place}: this machine has no NUMA node {quoted(node)}, so the kubelet will exit"
            yield error("kubelet-refuses", cause, f"choose among {online}")


def _check_old_kubelet(context: KubeletContext) -> Iterator[Finding]:
    found, settings = context.found, context.settings
    if not (found and context.own and found.command and found.command.kind == "kubelet"):
        return
    kubelet = name_of_kubelet(settings)
    if (
        found.layers.has_config_dir
        and found.command.option("config-dir")
        and is_before(settings, CONFIG_DIR_ENABLED)
        and CONFIG_DIR_VARIABLE not in found.service.environment
    ):
        cause = f"{kubelet} refuses --config-dir unless {CONFIG_DIR_VARIABLE} is set"
        yield error("kubelet-refuses", cause, f"add Environment={CONFIG_DIR_VARIABLE}=1 to {context.unit}")
    if "cgroupDriver" not in settings.provenance.origins and is_before(settings, DRIVER_FROM_RUNTIME):
        cause = f"cgroupDriver is not set, so {kubelet} runs on cgroupfs and uses no slices"
        yield error("cgroupfs-driver", cause, "set cgroupDriver: systemd")
