"""Whether the kubelet's files agree with the checked input, and the running kubelet with its files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from kubeslice.checks.context import CheckContext
from kubeslice.config.commands import KubeletCommand
from kubeslice.config.flags import FILE_FLAGS
from kubeslice.config.settings import BY_FLAG, BY_KEY
from kubeslice.errors import InputError
from kubeslice.findings import Finding, Severity, warning
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.node_state import NodeState
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.daemons import FOLLOWED
from kubeslice.model.installed_files import KUBELET_DROP_IN, SERVICE_DROP_IN
from kubeslice.model.parsed_settings import RESOURCES
from kubeslice.model.plan import allocatable
from kubeslice.model.syntax import show_cpu_list


def differences(checked: Desired, kubelets_input: Desired | None) -> list[str]:
    """The settings on which the kubelet's input and the checked input disagree."""
    if not kubelets_input or kubelets_input.unreadable or checked.mode is ApplyMode.CREATE_ONLY:
        return []
    wanted, has = _meaning(checked), _meaning(kubelets_input)
    for reservation in checked.settings.reservations:
        # kubeslice may name and limit a reserved slice that the kubelet leaves alone.
        if f"{reservation.key}Cgroup" in has:
            wanted[f"{reservation.key}Cgroup"] = reservation.slice.path
    for key in ("kubeletCgroups", "runtimeCgroups"):
        if checked.written.provenance.origins.get(key) == FOLLOWED:
            wanted[key], has[key] = (
                getattr(each.written, BY_KEY[key].attribute) for each in (checked, kubelets_input)
            )
    names = (name for name in has if wanted[name] != has[name])
    return [f"{name} is {has[name] or 'unset'}, not {wanted[name] or 'unset'}" for name in names]


def fix_for_differences(checked: Desired) -> str:
    if checked.options.kubelet_drop_in:
        return f"run `{checked.install_command('--restart')}`"
    command = checked.install_command("--configure-kubelet", "--restart")
    return f"run `{command}`; or give kubeslice no input of its own, so that it follows the kubelet"


def _meaning(desired: Desired) -> dict[str, object]:
    """What decides the slices and allocatable, in a form that does not depend on how it was written."""
    settings = desired.settings
    meaning: dict[str, object] = {
        "the pods' slice": settings.cgroups_per_qos and settings.kubepods.path,
        "the enforcement of pods": "on" if settings.pods_enforced else "off",
        "evictionHard.memory.available": desired.tree.hard_eviction("memory"),
        "reservedSystemCPUs": show_cpu_list(settings.reserved_cpus),
        "qosReserved": settings.qos_reserved_percent,
        "maxPods": allocatable(desired.tree).pods,
    }
    for reservation in settings.reservations:
        meaning.update((f"{reservation.key}.{name}", reservation.amount(name)) for name in RESOURCES)
        if reservation.enforcement != "none":
            meaning[f"{reservation.key}Cgroup"] = reservation.slice.path
    return meaning


def check_kubelet_input(context: CheckContext) -> Iterator[Finding]:
    kubelet, kubelet_input = context.kubelet, context.kubelets_input
    if not kubelet:
        return
    for fault in kubelet_input.unreadable if kubelet_input else ():
        # A file that this user may not read can be sound. One that makes no sense stops the kubelet too.
        cause = f"the kubelet's own input was not checked: {fault.message}"
        yield (
            warning("checks-left-out", cause, fault.fix, context.unit)
            if fault.code == "unreadable"
            else fault
        )
    if kubelet_input and (differing := differences(context.desired, kubelet_input)):
        source = next(iter(kubelet_input.files), "its defaults")
        cause = f"the kubelet's input is {source}, and not what was checked: {'; '.join(differing)}"
        yield warning("kubelet-input-differs", cause, fix_for_differences(context.desired), context.unit)
    for path in kubelet.absent if kubelet.process or kubelet.is_enabled else ():
        # Before a node joins its cluster, the kubelet is meant to wait for its files.
        severity: Severity = "error" if kubelet.process else "warning"
        cause = f"{path} does not exist, and {context.unit} cannot start without it"
        yield Finding("input-absent", severity, cause, "join the cluster, or restore the file", context.unit)
    if changes := list(_changes_since_start(kubelet, context.desired.node)):
        cause = f"the running kubelet may have older values than its files: {'; '.join(changes)}"
        systemctl = context.target.systemctl
        restart = f"run `{systemctl('daemon-reload')} && {systemctl('restart', context.unit)}`"
        yield warning("kubelet-outdated", cause, restart if kubelet.unit else "restart it", context.unit)


def _changes_since_start(kubelet: NodeKubelet, node: NodeState) -> Iterator[str]:
    running, planned, process = kubelet.running_command, kubelet.command, kubelet.process
    if not process:
        return
    if running and planned and planned.is_certain and running.kind == planned.kind == "kubelet":
        had, gets = _flag_values(running), _flag_values(planned)
        named = had.get("runtime-cgroups")
        if named and any(
            f"{cgroup}/".startswith(f"{named}/") for cgroup in node.cgroups_of_runtimes.values()
        ):
            # The running kubelet's flag covers the runtime's present cgroup, so it needs no restart.
            gets["runtime-cgroups"] = named
        for name in sorted(name for name in {*had, *gets} if had.get(name) != gets.get(name)):
            yield f"--{name} was {had.get(name, 'unset')} and will be {gets.get(name, 'unset')}"
    files = [document.file for document in (*kubelet.layers.documents, *kubelet.layers.drop_ins)]
    if planned and planned.distribution.takes_kubelet_arg:
        # k3s hides its arguments, and writes its own drop-ins just after it has started.
        files = [
            path
            for path in kubelet.layers.files
            if path.endswith(KUBELET_DROP_IN)
            or ("/kubelet.conf.d/" not in path and SERVICE_DROP_IN not in path)
        ]
    yield from (f"{path} has changed since it started" for path in files if process.is_older_than(path))


def _flag_values(command: KubeletCommand) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    with contextlib.suppress(InputError):  # The fault is reported with the rest of the kubelet's input.
        for flag in command.flags:
            if flag.name in BY_FLAG and BY_FLAG[flag.name].kind == "text":
                values[flag.name] = [flag.value]  # The last one wins.
            elif flag.name in BY_FLAG or flag.name in FILE_FLAGS:
                values.setdefault(flag.name, []).append(flag.value)
    return {name: ",".join(texts) for name, texts in values.items()}
