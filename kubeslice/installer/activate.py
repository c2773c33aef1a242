"""The last step of `install` and `uninstall`: write the files and, if asked, restart. A failure goes back."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from kubeslice.boot import units
from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.kubelet_route import folder_without_kubeslice
from kubeslice.checks.kubelet_unit import last_words
from kubeslice.errors import ApplyError, KubesliceError
from kubeslice.findings import Finding, error, info, warning
from kubeslice.host.host import Host
from kubeslice.inputs.resolve import resolve
from kubeslice.installer.health import Signs
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.reload import connect, manager_on, reload_if_needed
from kubeslice.installer.restarts import Restarts, find_restarts
from kubeslice.installer.survey import Survey
from kubeslice.model.installed_files import BOOT_UNIT, KUBELET_FOLDER, UNIT_DIR
from kubeslice.model.target import Target
from kubeslice.slices.remove import remove_slices

if TYPE_CHECKING:
    from kubeslice.systemd.bus import Bus

Progress = Callable[[str], None]


def write(
    installed: Installation, changes: Sequence[FileChange], files: Mapping[str, units.Content], node: Survey
) -> None:
    """A kubelet exits if a folder that its own flag names is missing, so that folder stays."""
    kubelet = node.kubelet
    if kubelet and kubelet.command and kubelet.command.is_certain:
        keep = folder_without_kubeslice(kubelet)
    else:  # The flags of a masked kubelet, or of one behind a script, cannot be seen.
        keep = KUBELET_FOLDER
    installed.carry_out(changes, files, keep=keep)


async def write_without_restarts(
    proposal: Proposal, changes: Sequence[FileChange], node: Survey, *, dry_run: bool
) -> Restarts:
    """Returns the restarts that are due."""
    if not dry_run:
        write(node.installed, changes, proposal.files, node)
    if node.is_image:
        return Restarts([], [])
    try:
        with connect() as bus:
            manager = manager_on(bus)
            if not dry_run:
                await reload_if_needed(manager, node, changes, proposal.placed)
            restarts = await find_restarts(manager, proposal, node)
            if units.timer_of(proposal.files) and not (await manager.unit(units.TIMER)).active:
                restarts.due.append(units.TIMER)
            return restarts
    except KubesliceError as failure:
        # With no systemd running, as in a chroot, the next boot reads the files anyway.
        is_away = failure.findings[0].code in ("no-bus", "no-systemd")
        cause = f"systemd was not reloaded, and the restarts due are unknown: {failure.findings[0].message}"
        fix = "reboot, or run `systemctl daemon-reload` and restart the kubelet"
        return Restarts([], [Finding("not-reloaded", "warning" if is_away else "error", cause, fix)])


async def write_and_restart(
    proposal: Proposal, changes: Sequence[FileChange], node: Survey, progress: Progress
) -> Restarts:
    """Returns the restarts that were made. Raises `ApplyError`, after going back, if one of them fails."""
    with connect() as bus:
        # A systemd that cannot be reached is found out here, before anything is written.
        restarts = await find_restarts(manager_on(bus), proposal, node)
        work = asyncio.ensure_future(_Rollout(bus, node, restarts.due, progress).run(proposal, changes))
        try:
            return Restarts(restarts.due, [*await asyncio.shield(work), *restarts.findings])
        except asyncio.CancelledError:
            progress("Interrupted, but going on until the kubelet runs.")
            await work
            raise


class _Rollout:
    def __init__(self, bus: Bus, node: Survey, services: Sequence[str], progress: Progress) -> None:
        self._bus, self._manager = bus, manager_on(bus)
        self._node, self._services, self._progress = node, services, progress

    async def run(self, proposal: Proposal, changes: Sequence[FileChange]) -> list[Finding]:
        node, kubelet, signs = self._node, self._node.kubelet, None
        unit = kubelet.unit if kubelet and not kubelet.absent else None
        if self._services and kubelet and unit and (await self._manager.unit(unit)).active:
            signs = await Signs.read(kubelet, unit)
        write(node.installed, changes, proposal.files, node)
        try:
            await reload_if_needed(self._manager, node, changes, proposal.placed)
            await self._restart(signs)
        except KubesliceError as failure:
            raise ApplyError(*failure.findings, *await self._go_back(signs)) from failure
        return await self._apply(proposal.files)

    async def _go_back(self, signs: Signs | None) -> list[Finding]:
        self._progress("Going back to the earlier files.")
        now, earlier = self._node.read_installation(), self._node.installed
        try:
            changes = now.changes_to(earlier.files)
            write(now, changes, earlier.files, self._node)
            await reload_if_needed(self._manager, self._node, changes, earlier.services)
            await self._restart(signs)
            await self._apply(earlier.files)
        except KubesliceError as failure:
            cause = "going back did not help either"
            return [error("not-undone", f"{cause}: {found.message}", found.fix) for found in failure.findings]
        return [info("undone", "everything was put back, and runs on its earlier settings")]

    async def _restart(self, signs: Signs | None) -> None:
        from kubeslice.systemd.connection import Call

        restarted_at = None
        for service in self._services:
            self._progress(f"Restarting {service}")
            began = time.time()
            restarted_at = began if signs and service == signs.unit else restarted_at
            with contextlib.suppress(ApplyError):  # A service that has failed often is refused another start.
                await self._manager.reset_failed(service)
            if await self._bus.run_job(Call("RestartUnit", "ss", [service, "replace"])) not in ("done", None):
                raise await self._failure(service, "did not start", began)
        if signs:
            self._progress(f"Waiting for {signs.unit} to be healthy")
            if fault := await signs.wait(self._manager, restarted_at):
                raise await self._failure(signs.unit, fault, restarted_at)

    async def _failure(self, service: str, what: str, since: float | None) -> ApplyError:
        kubelet = self._node.kubelet
        said = (
            await asyncio.to_thread(last_words, kubelet, since)
            if kubelet and service == kubelet.unit
            else None
        )
        cause = f"{service} {what}" + (f": {said}" if said else "")
        return ApplyError(error("restart-failed", cause, f"see `{Target().journalctl(service)}`", service))

    async def _apply(self, files: Mapping[str, units.Content]) -> list[Finding]:
        """Bring the slices to what these files ask for."""
        if f"{UNIT_DIR}/{BOOT_UNIT}" not in files:
            desired = resolve(None)
            host = await Host.open(Target(), desired.machine)
            with contextlib.closing(host.bus):
                report = await remove_slices(host, desired, dry_run=False, lift_occupied=True)
            return [finding for finding in report.findings if finding.severity != "info"]
        if units.timer_of(files):
            await self._manager.start(units.TIMER)
        # Each restart has run the boot unit already.
        if not self._services:
            with contextlib.suppress(ApplyError):
                await self._manager.start(BOOT_UNIT)
        if (await self._manager.unit(BOOT_UNIT)).active_state != "failed":
            return []
        cause = f"{BOOT_UNIT} failed, so some limits are not in force"
        return [warning("boot-unit-failed", cause, f"see `{Target().journalctl(BOOT_UNIT)}`", BOOT_UNIT)]
