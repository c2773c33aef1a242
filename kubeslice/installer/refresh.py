"""What the boot unit does for a configured kubelet before each of its starts."""

from __future__ import annotations

import asyncio
import contextlib
import re

from kubeslice.boot.kubelet_route import Route, find_route
from kubeslice.config.arguments import Inputs
from kubeslice.errors import DeadlineError, KubesliceError, RefusedError
from kubeslice.findings import Finding, errors_in, info, warning
from kubeslice.host.devices import find_gpu_danger
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.resolve import resolve
from kubeslice.installer.kubelet_drop_in import EMPTY_DROP_IN, DropIn, make_drop_in, with_text
from kubeslice.installer.lock import locked
from kubeslice.installer.preflight import check_caps, check_kubelet
from kubeslice.installer.proposal import KubeletState
from kubeslice.installer.reload import has_stale_command, reload_systemd
from kubeslice.installer.survey import Survey
from kubeslice.kernel.machine import Machine
from kubeslice.model.installed_files import COPIED_VARIABLE, START_DROP_IN

_POD_PIDS_LINE = re.compile(r"^podPidsLimit: .*\n", re.MULTILINE)


async def refresh_kubelet(host: Host, *, dry_run: bool) -> list[Finding]:
    """Bring its drop-in and its flags up to date. No fault here keeps the kubelet from starting."""
    findings: list[Finding] = []
    try:
        # If the lock is held, `install` is at work, and may be waiting for this very start of the kubelet.
        with contextlib.suppress(DeadlineError):
            async with locked(host.machine, 0, dry_run=dry_run):
                node = await asyncio.to_thread(Survey, host.machine, is_image=False)
                findings = await asyncio.to_thread(refresh_files, node, dry_run=dry_run)
                if not dry_run and await has_stale_command(host.manager, node):
                    if danger := find_gpu_danger(host.machine):
                        raise RefusedError(danger)
                    await reload_systemd()
    except KubesliceError as failure:
        findings += _kept(failure)
    return findings


def refresh_files(node: Survey, *, dry_run: bool) -> list[Finding]:
    installed = node.installed
    path = (installed.record and installed.record.kubelet_drop_in) or installed.kubelet_drop_in
    # The unit may have been rewritten, so no earlier copy of its command may stay.
    wanted = {
        place: content for place, content in installed.files.items() if not place.endswith(START_DROP_IN)
    }
    findings: list[Finding] = []
    if path and node.kubelet:
        try:
            route = find_route(node.kubelet, node.kubelet_version, path)
            drop_in, findings = _next_drop_in(
                route, str(installed.files.get(path, EMPTY_DROP_IN)), node.machine
            )
            wanted = {place: text for place, text in wanted.items() if not place.endswith(COPIED_VARIABLE)}
            wanted.update({path: drop_in.text, **drop_in.delivery.unit_files})
        except KubesliceError as failure:
            cause = "the kubelet may not get kubeslice's settings"
            findings = [_not_configured(cause, finding) for finding in failure.findings]
    changes = installed.changes_to(wanted)
    if not dry_run and changes:
        installed.carry_out(changes, wanted)
    if any(change.path == path for change in changes):
        cause = (
            f"{path} {'would be' if dry_run else 'was'} rewritten, and counts from the kubelet's next start"
        )
        findings.append(info("kubelet-configured", cause))
    return findings


def _next_drop_in(route: Route, text: str, machine: Machine) -> tuple[DropIn, list[Finding]]:
    """The drop-in that the node's input asks for now if that is safe, and otherwise the one with `text`."""
    try:
        desired: Desired = resolve(Inputs(), root=machine.root)
    except KubesliceError:
        desired = resolve(None, root=machine.root)  # `apply` itself reports the fault.
    present = with_text(route, desired, text)
    if desired.mode is not ApplyMode.ALL_LIMITS or not desired.settings.provenance.kubelet_drop_in:
        return present, []
    proposed = make_drop_in(route, desired)
    conflicts = [conflict.with_severity("warning") for conflict in proposed.conflicts]
    if proposed.text == text:
        return present, conflicts
    before, after = (KubeletState(each.delivery.kubelet, each.result) for each in (present, proposed))
    harms = errors_in([*check_kubelet(before, after, None, only_new_faults=True), *check_caps(after.own, {})])
    if not harms:
        return proposed, conflicts
    # A limit that was only filled in gives way to the node's own at once, since it ends no running pod.
    if not _POD_PIDS_LINE.search(proposed.text):
        present = with_text(route, desired, _POD_PIDS_LINE.sub("", text))
    return present, [*conflicts, *_kept(RefusedError(*harms))]


def _kept(failure: KubesliceError) -> list[Finding]:
    return [
        _not_configured("the kubelet keeps its earlier settings", finding) for finding in failure.findings
    ]


def _not_configured(cause: str, finding: Finding) -> Finding:
    fix = f"{finding.fix}, then run `kubeslice install`" if finding.fix else "run `kubeslice install`"
    return warning("kubelet-not-configurable", f"{cause}: {finding.message}", fix)
