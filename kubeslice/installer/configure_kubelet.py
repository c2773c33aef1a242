"""Gives the kubelet its drop-in, renews it and takes it away, each time with a look at what that would do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.kubelet_route import Route
from kubeslice.boot.units import CONFIG_DIR_DROP_IN
from kubeslice.errors import KubesliceError, RefusedError
from kubeslice.findings import Finding, errors_in, info, warning
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.desired import Desired, Scope
from kubeslice.inputs.node_kubelet import NodeKubelet, find_node_kubelet
from kubeslice.inputs.resolve import kubelets_own_settings, on_machine, resolve
from kubeslice.installer.kubelet_drop_in import EMPTY_DROP_IN, make_drop_in, without_drop_in
from kubeslice.installer.preflight import check_drop_in, check_proposal
from kubeslice.kernel.machine import Machine
from kubeslice.model.plan import Allocatable, allocatable


class KubeletChange(NamedTuple):
    files: Mapping[str, str] = {}
    before: Allocatable | None = None
    after: Allocatable | None = None
    findings: Sequence[Finding] = ()


def configure(route: Route, desired: Desired, installed: Installation, *, is_image: bool) -> KubeletChange:
    """Raises `RefusedError` if the kubelet would not get the settings, or would not start with them."""
    if desired.scope is Scope.CREATE_ONLY:  # Input that is absent changes no setting.
        return KubeletChange(
            {route.drop_in: str(installed.files.get(route.drop_in, EMPTY_DROP_IN)), **route.unit_files}
        )
    drop_in = make_drop_in(desired, route.drop_in, with_preset=not is_image)
    change = KubeletChange({route.drop_in: drop_in.text, **route.unit_files}, findings=drop_in.conflicts)
    if not (drop_in.conflicts or is_image):
        present = _as_kubelet_has_it(route.kubelet, desired)
        findings = check_drop_in(route.kubelet, present, drop_in)
        change = KubeletChange(change.files, *_allocatable(present, drop_in.result), findings)
    if errors_in(change.findings):
        raise RefusedError(*dict.fromkeys(change.findings))
    return change


def refresh(machine: Machine, path: str, *, dry_run: bool) -> list[Finding]:
    """Bring the drop-in up to date before the kubelet starts. If that is not safe, it stays as it is."""
    desired = resolve(Inputs(), root=machine.root)  # A caller may have changed the config that it loaded.
    installed = Installation(Path(desired.machine.root or "/"))
    kubelet = find_node_kubelet(desired.machine) if desired.scope is Scope.ALL_LIMITS else None
    if not kubelet:
        return []
    try:
        drop_in = make_drop_in(desired, path)
        findings = [conflict.with_severity("warning") for conflict in drop_in.conflicts]
        changes = installed.changes_to({**installed.files, path: drop_in.text})
        if not changes:
            return findings
        present = _as_kubelet_has_it(kubelet, desired)
        findings += _new_among(check_drop_in(kubelet, present, drop_in), kubelet, present)
        if errors_in(findings):
            raise RefusedError(*errors_in(findings))
        if not dry_run:
            installed.carry_out(changes, {path: drop_in.text})
    except KubesliceError as failure:
        cause = "the kubelet keeps its earlier settings"
        return [
            warning("kubelet-not-configurable", f"{cause}: {each.message}", each.fix)
            for each in failure.findings
        ]
    cause = f"{path} {'would be' if dry_run else 'was'} rewritten, and counts from the kubelet's next start"
    return [*findings, info("kubelet-configured", cause)]


def withdraw(kubelet: NodeKubelet) -> KubeletChange:
    """What the kubelet would do without the drop-in. It only warns, since nothing may bar the way back."""
    try:
        desired = resolve(Inputs(), root=kubelet.machine.root)
    except KubesliceError:
        return KubeletChange()
    present = _as_kubelet_has_it(kubelet, desired)
    former = on_machine(without_drop_in(desired)[0], desired.machine, desired.capacity)
    findings = _new_among(check_proposal(kubelet, present, former), kubelet, present)
    return KubeletChange(
        {}, *_allocatable(present, former), [found.with_severity("warning") for found in findings]
    )


def needs_restart(kubelet: NodeKubelet, drop_ins: Sequence[str], changes: Sequence[FileChange]) -> bool:
    """Whether a running kubelet lacks what these changes, or those of an earlier run, give it."""
    if any(change.path in drop_ins or change.path.endswith(CONFIG_DIR_DROP_IN) for change in changes):
        return True
    process = kubelet.process
    return bool(process and any(map(process.is_older_than, map(kubelet.machine.locate, drop_ins))))


def _as_kubelet_has_it(kubelet: NodeKubelet, desired: Desired) -> Desired:
    return on_machine(kubelets_own_settings(kubelet, desired), desired.machine, desired.capacity)


def _allocatable(before: Desired, after: Desired) -> tuple[Allocatable, Allocatable]:
    return allocatable(before.tree()), allocatable(after.tree())


def _new_among(findings: list[Finding], kubelet: NodeKubelet, present: Desired) -> list[Finding]:
    """A fault that the kubelet has either way, such as swap, is no reason against a change."""
    anyway = check_proposal(kubelet, present, present) if findings else []
    return [finding for finding in findings if finding not in anyway]
