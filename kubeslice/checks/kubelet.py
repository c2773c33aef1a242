"""The node's kubelet beside the input that is checked: whether it gets that input, and has it already."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from kubeslice.config.commands import Command
from kubeslice.config.flags import FILE_FLAGS
from kubeslice.config.settings import BY_FLAG
from kubeslice.errors import InputError
from kubeslice.findings import Finding, Severity, warning
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.resolve import kubelets_own_settings, on_machine
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.daemons import KUBELET
from kubeslice.model.installed_files import KUBELET_DROP_IN, SERVICE_DROP_IN
from kubeslice.model.parsed_settings import RESOURCES, KubeletVersion, ParsedSettings
from kubeslice.model.plan import allocatable
from kubeslice.model.syntax import show_cpu_list
from kubeslice.model.target import Target


@attrs.frozen
class KubeletContext:
    checked: Desired
    target: Target
    found: NodeKubelet | None = None
    own: Desired | None = None
    """What the kubelet's own input asks for. None if there is no kubelet, or its input is not there yet."""

    @classmethod
    def gather(cls, checked: Desired, target: Target) -> KubeletContext:
        machine = checked.machine
        # The kubelet of this machine has nothing to do with a user's systemd or a sandbox.
        is_private = target.user or (target.bus_address and not machine.root)
        found = None if is_private else checked.find_kubelet()
        if not found or found.absent or not (found.has_config or found.command or found.layers.unreadable):
            return cls(checked, target, found)
        written = kubelets_own_settings(found, checked)
        capacity = checked.capacity
        if written.root_dir != checked.settings.root_dir and not machine.is_image:
            capacity = attrs.evolve(capacity, ephemeral_storage_bytes=machine.disk_size(written.root_dir))
        return cls(checked, target, found, on_machine(written, machine, capacity))

    def for_kubelet(self, version: KubeletVersion | None) -> KubeletContext:
        return attrs.evolve(
            self, checked=self.checked.for_kubelet(version), own=self.own and self.own.for_kubelet(version)
        )

    @property
    def unit(self) -> str:
        return (self.found and self.found.unit) or KUBELET

    @property
    def settings(self) -> ParsedSettings:
        """The kubelet's own settings if they are known, and otherwise the checked ones."""
        return (self.own or self.checked).settings

    @property
    def differences(self) -> list[str]:
        """The settings on which the kubelet's own input and the checked input disagree."""
        if (
            not self.own
            or self.own.settings.provenance.unreadable
            or self.checked.mode is ApplyMode.CREATE_ONLY
        ):
            return []
        checked, own = _meaning(self.checked), _meaning(self.own)
        for reservation in self.checked.settings.reservations:
            # kubeslice may name and limit a reserved slice that the kubelet leaves alone.
            if f"{reservation.key}Cgroup" in own:
                checked[f"{reservation.key}Cgroup"] = reservation.slice.path
        names = (name for name in own if checked[name] != own[name])
        return [f"{name} is {own[name] or 'unset'}, not {checked[name] or 'unset'}" for name in names]

    @property
    def fix_for_differences(self) -> str:
        if self.checked.settings.provenance.kubelet_drop_in:
            return f"run `{self.checked.install_command('--restart')}`"
        command = self.checked.install_command("--configure-kubelet", "--restart")
        return f"run `{command}`; or give kubeslice no input of its own, so that it follows the kubelet"


def _meaning(desired: Desired) -> dict[str, object]:
    """What decides the slices and allocatable, in a form that does not depend on how it was written."""
    settings = desired.settings
    meaning: dict[str, object] = {
        "the pods' slice": settings.cgroups_per_qos and settings.kubepods.path,
        "the enforcement of pods": "on" if settings.pods_enforced else "off",
        "evictionHard.memory.available": desired.tree(2).hard_eviction("memory"),
        "reservedSystemCPUs": show_cpu_list(settings.reserved_cpus),
        "qosReserved": settings.qos_reserved_percent,
        "maxPods": allocatable(desired.tree(2)).pods,
    }
    for reservation in settings.reservations:
        meaning.update((f"{reservation.key}.{name}", reservation.amount(name)) for name in RESOURCES)
        if reservation.enforcement != "none":
            meaning[f"{reservation.key}Cgroup"] = reservation.slice.path
    return meaning


def check_kubelet_input(context: KubeletContext) -> Iterator[Finding]:
    found, own = context.found, context.own
    if not found:
        return
    for fault in own.settings.provenance.unreadable if own else ():
        # A file that this user may not read can be sound. One that makes no sense stops the kubelet too.
        cause = f"the kubelet's own input was not checked: {fault.message}"
        yield (
            warning("checks-left-out", cause, fault.fix, context.unit)
            if fault.code == "unreadable"
            else fault
        )
    if own and (differences := context.differences):
        source = next(iter(own.files), "its defaults")
        cause = f"the kubelet's input is {source}, and not what was checked: {'; '.join(differences)}"
        yield warning("kubelet-input-differs", cause, context.fix_for_differences, context.unit)
    for path in found.absent if found.process or found.is_enabled else ():
        # Before a node joins its cluster, the kubelet is meant to wait for its files.
        severity: Severity = "error" if found.process else "warning"
        cause = f"{path} does not exist, and {context.unit} cannot start without it"
        yield Finding("input-absent", severity, cause, "join the cluster, or restore the file", context.unit)
    if changes := list(_changes_since_start(found)):
        cause = f"the running kubelet may have older values than its files: {'; '.join(changes)}"
        systemctl = context.target.systemctl
        restart = f"run `{systemctl('daemon-reload')} && {systemctl('restart', context.unit)}`"
        yield warning("kubelet-outdated", cause, restart if found.unit else "restart it", context.unit)


def _changes_since_start(found: NodeKubelet) -> Iterator[str]:
    running, planned, process = found.running_command, found.command, found.process
    if not process:
        return
    if running and planned and planned.is_certain and running.kind == planned.kind == "kubelet":
        had, gets = _flag_values(running), _flag_values(planned)
        for name in sorted(name for name in {*had, *gets} if had.get(name) != gets.get(name)):
            yield f"--{name} was {had.get(name, 'unset')} and will be {gets.get(name, 'unset')}"
    files = [document.file for document in (*found.layers.documents, *found.layers.drop_ins)]
    if planned and planned.distribution.takes_kubelet_arg:
        # k3s hides its arguments, and writes its own drop-ins just after it has started.
        files = [
            path
            for path in found.layers.files
            if path.endswith(KUBELET_DROP_IN)
            or ("/kubelet.conf.d/" not in path and SERVICE_DROP_IN not in path)
        ]
    yield from (f"{path} has changed since it started" for path in files if process.is_older_than(path))


def _flag_values(command: Command) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    with contextlib.suppress(InputError):  # The fault is reported with the rest of the kubelet's input.
        for flag in command.flags:
            if flag.name in BY_FLAG or flag.name in FILE_FLAGS:
                values.setdefault(flag.name, []).append(flag.value)
    return {name: ",".join(texts) for name, texts in values.items()}
