"""What kubeslice does at each start of a configured kubelet. No fault here keeps the kubelet from starting.

The boot unit runs first, perhaps before the kubelet's input exists. So it only renews the drop-in by which
systemd runs kubeslice once more, just before the kubelet and with the kubelet's real command.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from kubeslice.boot.files import FileChange
from kubeslice.boot.kubelet_files import Given, digest_of, flags_file
from kubeslice.boot.kubelet_route import Route, find_route
from kubeslice.errors import KubesliceError, RefusedError
from kubeslice.findings import Finding, info, warning
from kubeslice.formats.drafts import replace_file
from kubeslice.host.devices import find_gpu_danger
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_state import NodeState
from kubeslice.inputs.resolve import discovered_input
from kubeslice.installer.holding_back import Choice, choose_settings
from kubeslice.installer.lock import locked
from kubeslice.installer.reload import has_stale_command, reload_systemd
from kubeslice.installer.writing import write_files
from kubeslice.model.installed_files import FLAGS_FILE, LAST_START, START_DROP_IN


async def renew_unit_drop_in(host: Host, node: NodeState, *, dry_run: bool) -> list[Finding]:
    """Rewrite the drop-in for the kubelet's unit. The boot unit calls this."""
    findings: list[Finding] = []
    try:
        async with locked(node.machine, "files", dry_run=dry_run):
            installed = node.installed
            # The unit may have been rewritten, so no earlier copy of its command may stay.
            wanted = {
                path: text for path, text in installed.files.items() if not path.endswith(START_DROP_IN)
            }
            try:
                if (record := installed.record) and installed.has_units and (route := _find_route(node)):
                    wanted.update(route.unit_files(record.program))
            except KubesliceError as failure:
                findings += _not_configured(failure)
            changes = installed.changes_to(wanted, installed.record)
            if not dry_run:
                write_files(node, changes, wanted)
        if not dry_run and (changes or await has_stale_command(host.manager, node)):
            if danger := find_gpu_danger(node.machine):
                raise RefusedError(danger)
            await reload_systemd()
    except KubesliceError as failure:
        findings += _not_configured(failure)
    return findings


async def before_kubelet(command: Sequence[str]) -> tuple[Desired, list[Finding]]:
    """Give the kubelet its settings just before systemd runs `command`. Returns the input to apply."""
    node = NodeState(start_command=command)
    async with locked(node.machine, "files"):
        with contextlib.suppress(KubesliceError):  # The next start tries again.
            if await asyncio.to_thread(_renew_stale_copy, node):
                await reload_systemd()
                node = NodeState()  # systemd now runs the unit's new command, and not `command`.
        findings = await asyncio.to_thread(give_settings, node, os.environ.get("INVOCATION_ID", ""))
    return discovered_input(node), findings


def _renew_stale_copy(node: NodeState) -> bool:
    """Returns whether the copy of the unit's command was out of date.

    The boot unit misses an edit of the unit if the kubelet's start joins a run that began before the edit.
    """
    record, route = node.installed.record, _find_route(node)
    wanted = route.unit_files(record.program) if record and route else {}
    stale = [path for path, text in wanted.items() if node.installed.files.get(path, text) != text]
    if not stale or find_gpu_danger(node.machine):
        return False
    write_files(node, [FileChange(path, "update") for path in stale], wanted)
    node.forget("installed")
    return True


def give_settings(node: NodeState, invocation: str) -> list[Finding]:
    """Write the drop-in for the kubelet's config and the flags file. `invocation` is the ID of this start."""
    flags: Sequence[str] = ()
    given, findings = Given(invocation, digest="", is_whole=False), list[Finding]()
    try:
        if route := _find_route(node):
            route, choice = _write_drop_in(route, choose_settings(route, discovered_input(node)), node)
            flags, findings = route.deliver(choice.text).added_flags, choice.findings
            given = Given(invocation, digest_of(choice.text), choice.is_whole)
            with contextlib.suppress(KubesliceError):  # A full disk only makes the next start more careful.
                _write_if_changed(
                    node, LAST_START, node.installed.last_start._replace(drop_in=choice.text).as_text()
                )
    except KubesliceError as failure:
        findings = _not_configured(failure)
    replace_file(Path(node.machine.locate(FLAGS_FILE)), flags_file(flags, given).encode())
    node.forget("installed", "configured_kubelet")
    return findings


def _find_route(node: NodeState) -> Route | None:
    """None unless the kubelet is to be configured."""
    record = node.installed.record
    path = record.inputs.kubelet_drop_in if record else node.installed.kubelet_drop_in
    if not (path and node.kubelet):
        return None
    return find_route(node.kubelet, node.kubelet_version, path)


def _write_drop_in(route: Route, choice: Choice, node: NodeState) -> tuple[Route, Choice]:
    """Returns the route and the settings that the kubelet really gets. A failed write changes them."""
    earlier = node.installed.kubelet_settings
    is_same = digest_of(earlier) == digest_of(choice.text) and route.drop_in in node.installed.files
    try:
        _write_if_changed(node, route.drop_in, choice.text)
    except KubesliceError as failure:
        if is_same:
            return route, choice
        (fault,) = failure.findings
        outcome = "gets kubeslice's settings as flags" if route.takes_flags else "keeps its earlier settings"
        note = attrs.evolve(fault, severity="warning", message=f"{fault.message}, so the kubelet {outcome}")
        if not route.takes_flags:
            return route, Choice(earlier, False, [*choice.findings, note])
        return route._replace(reads_drop_in=False), choice._replace(findings=[*choice.findings, note])
    note = info("kubelet-configured", f"{route.drop_in} was rewritten for this start of the kubelet")
    return route, choice if is_same else choice._replace(findings=[*choice.findings, note])


def _write_if_changed(node: NodeState, path: str, text: str) -> None:
    earlier = node.installed.files.get(path)
    if str(earlier) != text:
        write_files(node, [FileChange(path, "update" if earlier else "create")], {path: text})


def _not_configured(failure: KubesliceError) -> list[Finding]:
    return [
        warning(
            "kubelet-not-configurable",
            f"the kubelet may not get kubeslice's settings: {fault.message}",
            f"{fault.fix}, then run `kubeslice install`" if fault.fix else "run `kubeslice install`",
        )
        for fault in failure.findings
    ]
