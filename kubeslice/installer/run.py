"""`install` and `uninstall`: work out the result, check what it would harm, and write it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.errors import InputError, RefusedError, bad_argument
from kubeslice.findings import Finding, errors_in
from kubeslice.gate.node_pods import read_node_pods
from kubeslice.host.devices import find_gpu_danger
from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.activate import Progress, write_and_restart, write_without_restarts
from kubeslice.installer.lock import locked
from kubeslice.installer.preflight import FORCEABLE, check_files, check_input, check_pods
from kubeslice.installer.proposal import InstallArguments, Proposal, propose_install, propose_uninstall
from kubeslice.installer.reload import concern_systemd
from kubeslice.installer.report import InstallReport, make_report
from kubeslice.installer.restarts import Restarts, plan_restarts
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.lists import parse_pods, read_pods
from kubeslice.model.arguments import check_flags
from kubeslice.model.pods import Pod
from kubeslice.tasks import running_loop


class SharedArguments(NamedTuple):
    """The arguments that `install` and `uninstall` share."""

    root: StrPath | None
    dry_run: bool
    restart: bool
    pods: StrPath | Iterable[object] | None
    force: bool
    progress: Progress | None

    def checked(self) -> SharedArguments:
        check_flags(dry_run=self.dry_run, restart=self.restart, force=self.force)
        if self.root == "":  # An unset variable in a build script must not mean the build machine.
            raise bad_argument("--root is empty", "name the image's folder, or leave it out")
        if self.root is not None and self.restart:
            raise bad_argument(
                "--restart cannot be used with --root, since nothing runs in an image", "leave it out"
            )
        return self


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
    waits for a healthy kubelet; if that fails, it rolls back and raises `ApplyError`. `progress` is called
    with a line for each of those steps.
    """
    typed = Inputs.from_python(
        paths, config_dir, flags, capacity=capacity, protect=protect, preset=preset, disk_limits=disk_limits
    )
    arguments = InstallArguments(typed, services, timer, textfile, configure_kubelet, executable, replace)
    return await change(arguments, SharedArguments(root, dry_run, restart, pods, force, progress))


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

    With `restart`, the daemons go back to their original slices, and the limits are lifted. Without it, the
    slices stay until `Node.remove` or a reboot.
    """
    return await change(None, SharedArguments(root, dry_run, restart, pods, force, progress))


async def change(arguments: InstallArguments | None, shared: SharedArguments) -> InstallReport:
    """With no `arguments`, this uninstalls."""
    running_loop()
    arguments, is_image = arguments and arguments.checked(), shared.checked().root is not None
    node = NodeState(Machine.at(shared.root or ""), allow_image=True)
    restarts_now = shared.restart and not shared.dry_run
    async with locked(node.machine, "install", dry_run=shared.dry_run):
        # The steps in threads run the kubelet's program, which must not hold up the caller's event loop.
        proposal = await asyncio.to_thread(_propose, arguments, node, is_image=is_image)
        restarts = Restarts() if is_image else await plan_restarts(proposal, will_make_them=shared.restart)
        findings: list[Finding] = []
        if not is_image:
            proposal, findings = await asyncio.to_thread(_refuse_harms, proposal, restarts, shared)
        if restarts_now:
            findings += await write_and_restart(
                proposal, restarts.due, restarts.health, shared.progress or _ignore
            )
        elif not shared.dry_run:
            findings += await write_without_restarts(proposal, is_image=is_image)
    return await make_report(proposal, restarts, findings, is_image=is_image, has_restarted=restarts_now)


def _propose(arguments: InstallArguments | None, node: NodeState, *, is_image: bool) -> Proposal:
    """Raises `RefusedError` if the arguments would not have their effect."""
    proposal = propose_install(arguments, node, is_image=is_image) if arguments else propose_uninstall(node)
    _refuse_errors([*proposal.findings, *(check_input(arguments.typed, proposal) if arguments else ())])
    return proposal


def _refuse_harms(
    proposal: Proposal, restarts: Restarts, shared: SharedArguments
) -> tuple[Proposal, list[Finding]]:
    """Raises `RefusedError` if the change would do harm. The harms that remain are warnings."""
    listed, machine = _read_pods(shared.pods), proposal.node.machine
    harms = [*restarts.obstacles, *(check_files(proposal) if proposal.changes else ())]
    is_gated = proposal.changes_settings or restarts.starts_kubelet
    kubelet = proposal.node.kubelet
    if proposal.before and proposal.after and (is_gated or (kubelet and kubelet.unit in restarts.due)):
        pods = read_node_pods(proposal.before, listed)
        is_down = bool(restarts.health and restarts.health.is_down)
        misfits = list(check_pods(proposal, pods, is_kubelet_down=is_down))
        # A run that only lists the restart changes nothing for the pods, and just warns of it.
        harms += misfits if is_gated else (misfit.with_severity("warning") for misfit in misfits)
        if shared.force or (listed is not None and not misfits):
            proposal = proposal.cleared_for(pods.every_uid())
    if shared.force:
        # With --force, every error of `uninstall` becomes a warning.
        harms = [
            harm.with_severity("warning") if harm.code in FORCEABLE or not proposal.record else harm
            for harm in harms
        ]
    if concern_systemd(proposal.changes) and (danger := find_gpu_danger(machine)):
        harms.append(danger)
    _refuse_errors(harms)
    return proposal, harms


def _refuse_errors(findings: Sequence[Finding]) -> None:
    if errors := errors_in(findings):
        raise RefusedError(*dict.fromkeys(errors))


def _ignore(_line: str) -> None:
    pass


def _read_pods(given: StrPath | Iterable[object] | None) -> Sequence[Pod] | None:
    if given is None:
        return None
    listed = read_pods(given) if isinstance(given, (str, os.PathLike)) else parse_pods(given)
    if faults := errors_in(listed.findings):  # A pod that is left out would not be counted.
        raise InputError(*faults)
    return listed.pods
