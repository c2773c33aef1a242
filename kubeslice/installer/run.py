"""`install` and `uninstall`: look at the node, work out the result, check it, and write it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from kubeslice.boot.files import FileChange
from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.errors import InputError, RefusedError, bad_argument
from kubeslice.findings import Finding, errors_in
from kubeslice.host.devices import find_gpu_danger
from kubeslice.installer.activate import Progress, write_and_restart, write_without_restarts
from kubeslice.installer.lock import locked
from kubeslice.installer.preflight import FORCEABLE, check_harms, check_input
from kubeslice.installer.proposal import Proposal, Request, propose_install, propose_uninstall
from kubeslice.installer.reload import concern_systemd
from kubeslice.installer.report import InstallReport, changed_settings, find_lower_task_limit
from kubeslice.installer.survey import Survey
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.lists import parse_pods, read_pods
from kubeslice.model.arguments import check_flags
from kubeslice.model.plan import allocatable
from kubeslice.model.pods import Pod
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS
from kubeslice.protection.verdict import judge_protection
from kubeslice.tasks import running_loop


class How(NamedTuple):
    """The arguments that `install` and `uninstall` share."""

    root: StrPath | None
    dry_run: bool
    restart: bool
    pods: StrPath | Iterable[object] | None
    force: bool
    progress: Progress | None


async def install(
    *paths: str | os.PathLike[str],
    config_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    preset: str | None = None,
    protect: bool | Literal["full"] = False,
    disk_limits: str | None = None,
    capacity: Mapping[str, object] | None = None,
    services: Sequence[str] = (),
    timer: bool = False,
    textfile: str | os.PathLike[str] | None = None,
    configure_kubelet: bool = False,
    replace: bool = False,
    restart: bool = False,
    pods: str | os.PathLike[str] | Iterable[object] | None = None,
    force: bool = False,
    executable: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Callable[[str], None] | None = None,
) -> InstallReport:
    """Run `apply` at every boot, and put the kubelet, the runtime and `services` in the kube-reserved slice.

    The input is that of `load_config`. It adds to the kubelet's and, unless `replace`, to what is installed.
    `configure_kubelet` gives the kubelet the same settings. `timer` runs `check` and records a sample every
    15 minutes, and `textfile` makes it write metrics to that file too. With `root`, the files go into the
    image in that folder, and no systemd is contacted.

    It raises `RefusedError`, and changes nothing, if a pod might be lost. `pods` gives their requests where
    the node does not show them, and `force` consents to the loss. With `restart`, it restarts what is due and
    waits for a healthy kubelet; if none comes, it goes back and raises `ApplyError`. `progress` is called
    with a line for each of those steps.
    """
    typed = Inputs.from_python(
        paths, config_dir, flags, capacity=capacity, protect=protect, preset=preset, disk_limits=disk_limits
    )
    request = Request(typed, services, timer, textfile, configure_kubelet, executable, replace)
    return await change(request, How(root, dry_run, restart, pods, force, progress))


async def uninstall(
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    *,
    restart: bool = False,
    pods: str | os.PathLike[str] | Iterable[object] | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
) -> InstallReport:
    """Delete the files that `install` wrote. The arguments and the errors are those of `install`.

    With `restart`, the daemons go back to their first slices, and the limits are lifted. Without it, the
    slices stay until `Node.remove` or a reboot.
    """
    return await change(None, How(root, dry_run, restart, pods, force, progress))


async def change(request: Request | None, how: How) -> InstallReport:
    """With no `request`, this uninstalls."""
    running_loop()
    request = request and request.checked()
    check_flags(dry_run=how.dry_run, restart=how.restart, force=how.force)
    if how.root == "":  # An unset variable in a build script must not mean the build machine.
        raise bad_argument("--root is empty", "name the image's folder, or leave it out")
    if how.root is not None and how.restart:
        raise bad_argument(
            "--restart cannot be used with --root, since nothing runs in an image", "leave it out"
        )
    machine = Machine.at(how.root or "")
    async with locked(machine, DEFAULT_TIMEOUT_SECONDS, dry_run=how.dry_run):
        # This runs the kubelet's program, which must not hold up the caller's event loop.
        node, proposal, changes, findings = await asyncio.to_thread(_prepare, machine, request, how)
        restarts_now = how.restart and not how.dry_run
        if restarts_now:
            restarts = await write_and_restart(proposal, changes, node, how.progress or (lambda _: None))
        else:
            restarts = await write_without_restarts(proposal, changes, node, dry_run=how.dry_run)

    desired, before, after = proposal.desired, proposal.before, proposal.after
    is_configured = node.installed.kubelet_drop_in or (proposal.record and proposal.record.kubelet_drop_in)
    if node.is_image or not is_configured:
        before = after = None
    is_protected = restarts_now and desired and desired.settings.protect
    settings = tuple(changed_settings(proposal, node))
    if desired and not node.is_image and any(setting.name == "podPidsLimit" for setting in settings):
        findings += await find_lower_task_limit(desired.settings.pod_pids_limit)
    return InstallReport(
        changes=tuple(changes),
        settings=settings,
        restarts_due=() if restarts_now else tuple(restarts.due),
        restarted=tuple(restarts.due) if restarts_now else (),
        files=desired.files if desired else (),
        findings=(*findings, *restarts.findings),
        allocatable_before=allocatable(before.own.tree()) if before else None,
        allocatable_after=allocatable(after.own.tree()) if after else None,
        protection=judge_protection(desired, Cgroups.of(machine)) if desired and is_protected else (),
    )


def _prepare(
    machine: Machine, request: Request | None, how: How
) -> tuple[Survey, Proposal, list[FileChange], list[Finding]]:
    """All that comes before the first write. Raises `RefusedError` if the change would do harm."""
    pods = _read_pods(how.pods)
    node = Survey(machine, is_image=how.root is not None)

    proposal = propose_install(request, node) if request else propose_uninstall(node)
    changes = node.installed.changes_to(proposal.files)

    findings = [*proposal.findings, *(check_input(request.typed, proposal, node) if request else ())]
    if changes and not node.is_image and not errors_in(findings):
        for harm in check_harms(proposal, node, pods):
            # With consent, nothing bars the way back.
            is_accepted = how.force and (harm.code in FORCEABLE or not request)
            findings.append(harm.with_severity("warning") if is_accepted else harm)
        if concern_systemd(changes) and (danger := find_gpu_danger(machine)):
            findings.append(danger)
    if errors := errors_in(findings):
        raise RefusedError(*dict.fromkeys(errors))
    return node, proposal, changes, list(dict.fromkeys(findings))


def _read_pods(given: StrPath | Iterable[object] | None) -> Sequence[Pod] | None:
    if given is None:
        return None
    listed = read_pods(given) if isinstance(given, (str, os.PathLike)) else parse_pods(given)
    if faults := errors_in(listed.findings):  # A pod that is left out would not be counted.
        raise InputError(*faults)
    return listed.pods
