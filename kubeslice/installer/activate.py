"""The last step of `install` and `uninstall`: write the files, restart if asked, and roll back a failure."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kubeslice.boot import units
from kubeslice.boot.kubelet_files import digest_of, read_given
from kubeslice.checks.kubelet_unit import last_words
from kubeslice.errors import ApplyError, KubesliceError
from kubeslice.findings import Finding, error, info, warning
from kubeslice.host.host import Host
from kubeslice.inputs.node_state import NodeState
from kubeslice.inputs.resolve import resolve
from kubeslice.installer.health import Health
from kubeslice.installer.lock import locked
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.reload import connect, manager_on, not_reloaded, reload_if_needed
from kubeslice.installer.writing import write_files
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.installed_files import BOOT_UNIT, FLAGS_FILE, UNIT_DIR
from kubeslice.model.target import Target
from kubeslice.slices.remove import remove_slices

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

Progress = Callable[[str], None]


async def write_without_restarts(proposal: Proposal, *, is_image: bool) -> list[Finding]:
    async with locked(proposal.node.machine, "files"):
        write_files(proposal.node, proposal.changes, proposal.files)
    if is_image:
        return []
    try:
        with connect() as bus:
            await reload_if_needed(manager_on(bus), proposal.node, proposal.changes, proposal.placed)
    except KubesliceError as failure:
        return [not_reloaded(failure)]
    return []


async def write_and_restart(
    proposal: Proposal, services: Sequence[str], health: Health | None, progress: Progress
) -> list[Finding]:
    """Raises `ApplyError`, after the rollback, if a restart fails. Cancelling waits for the outcome."""
    loop = asyncio.get_running_loop()

    async def roll_out() -> list[Finding]:
        with connect() as bus:
            rollout = _Rollout(
                manager_on(bus), proposal, health, lambda line: loop.call_soon_threadsafe(progress, line)
            )
            return await rollout.run(services)

    # Before Python 3.11, Ctrl-C cancels every task of the caller's loop. A loop in another thread goes on.
    outcome = loop.run_in_executor(None, asyncio.run, roll_out())
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        progress("Interrupted, but going on until the kubelet runs.")
        while not outcome.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])
        outcome.result()
        raise


class _Rollout:
    def __init__(
        self, manager: Manager, proposal: Proposal, health: Health | None, progress: Callable[[str], object]
    ) -> None:
        self._manager, self._proposal, self._health, self._progress = manager, proposal, health, progress
        self._node = proposal.node
        self._restarted_at: dict[str, float] = {}

    async def run(self, services: Sequence[str]) -> list[Finding]:
        proposal, health = self._proposal, self._health
        async with locked(self._node.machine, "files"):
            write_files(self._node, proposal.changes, proposal.files)
        try:
            await reload_if_needed(self._manager, self._node, proposal.changes, proposal.placed)
            for service in services:
                await self._restart(service)
            await self._wait_for_kubelet()
            await self._confirm(services)
        except KubesliceError as failure:
            if health and health.is_down and not proposal.record:
                # Installing again would not help a kubelet that was down before.
                raise ApplyError(*failure.findings, *await self._apply(proposal.files)) from failure
            raise ApplyError(*failure.findings, *await self._roll_back()) from failure
        return await self._apply(proposal.files)

    async def _roll_back(self) -> list[Finding]:
        self._progress("Rolling back to the earlier files.")
        earlier, failures = self._node.installed, list[Finding]()
        try:
            async with locked(self._node.machine, "files"):
                now = NodeState(self._node.machine)
                changes = now.installed.changes_to(earlier.files, earlier.record)
                write_files(now, changes, earlier.files)
            await reload_if_needed(self._manager, self._node, changes, earlier.services)
            for service in list(self._restarted_at):
                try:
                    await self._restart(service)
                except ApplyError as failure:  # The kubelet comes last, and still needs its restart.
                    failures += failure.findings
            await self._wait_for_kubelet()
            await self._apply(earlier.files)
            await self._confirm_settings(earlier.last_start.drop_in)
        except KubesliceError as failure:
            failures += failure.findings
        if not failures:
            return [info("undone", "everything was put back, and runs on its earlier settings")]
        return [
            error("not-undone", f"the rollback failed too: {fault.message}", fault.fix) for fault in failures
        ]

    async def _restart(self, service: str) -> None:
        self._progress(f"Restarting {service}")
        self._restarted_at[service] = time.time()
        with contextlib.suppress(ApplyError):  # systemd refuses to start a service that failed often.
            await self._manager.reset_failed(service)
        try:
            await self._manager.restart(service)
        except ApplyError:
            raise await self._failure(service, "did not start") from None

    async def _wait_for_kubelet(self) -> None:
        if health := self._health:
            if self._restarted_at or health.is_down:
                self._progress(f"Waiting for {health.unit} to be healthy")
            if fault := await health.wait(self._manager):
                raise await self._failure(health.unit, fault)

    async def _confirm(self, services: Sequence[str]) -> None:
        """Raises unless each restarted service still runs, and the kubelet has its new settings."""
        for service in services:
            if not (await self._manager.unit(service)).active:
                raise await self._failure(service, "exited")
        await self._confirm_settings(self._proposal.kubelet_settings)

    async def _confirm_settings(self, drop_in: str) -> None:
        """Raises if the kubelet was restarted without the settings of this drop-in."""
        unit = self._health.unit if self._health else ""
        if unit in self._restarted_at and (digest := digest_of(drop_in)):
            given = read_given(await self._manager.invocation(unit))
            if not (given and (given.is_whole or given.digest == digest)):
                cause, fix = (
                    f"{unit} started without kubeslice's settings",
                    f"see `{Target().journalctl(unit)}`",
                )
                raise ApplyError(error("restart-failed", cause, fix, unit))

    async def _failure(self, service: str, what: str) -> ApplyError:
        kubelet = self._node.kubelet or NodeKubelet(self._node.machine, None)
        said = await asyncio.to_thread(last_words, service, kubelet, self._restarted_at.get(service))
        cause = f"{service} {what}" + (f": {said}" if said else "")
        return ApplyError(error("restart-failed", cause, f"see `{Target().journalctl(service)}`", service))

    async def _apply(self, files: Mapping[str, units.Content]) -> list[Finding]:
        """Bring the slices to what these files ask for."""
        if f"{UNIT_DIR}/{BOOT_UNIT}" not in files:
            Path(FLAGS_FILE).unlink(missing_ok=True)
            desired = resolve(None)
            host = await Host.open(Target(), desired.machine)
            with contextlib.closing(host.bus):
                report = await remove_slices(host, desired, dry_run=False, lift_occupied=True)
            return [finding for finding in report.findings if finding.severity != "info"]
        if f"{UNIT_DIR}/{units.TIMER}" in files:
            await self._manager.start(units.TIMER)
        # Each restart has run the boot unit already.
        if not self._restarted_at:
            with contextlib.suppress(ApplyError):
                await self._manager.start(BOOT_UNIT)
        if (await self._manager.unit(BOOT_UNIT)).active_state != "failed":
            return []
        cause = f"{BOOT_UNIT} failed, so some limits are not in force"
        return [warning("boot-unit-failed", cause, f"see `{Target().journalctl(BOOT_UNIT)}`", BOOT_UNIT)]
