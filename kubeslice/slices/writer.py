"""Apply steps and read them back from the kernel. Every change to a slice goes through this module."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from kubeslice.errors import ApplyError, UnitExistsError
from kubeslice.findings import Finding, error, errors_in
from kubeslice.host.environment_files import delete_environment_files
from kubeslice.host.host import Host
from kubeslice.host.observe import listed, observe, processes_in, units_below
from kubeslice.kernel import direct_writes
from kubeslice.model.capacity import Capacity
from kubeslice.model.descriptions import read_container, read_pod_slice
from kubeslice.model.diff import Step, is_adopted, step_to
from kubeslice.model.limits import FLOORS_OF_MEMBERS, LIMITS, Value, show_value
from kubeslice.model.names import SliceName
from kubeslice.model.observed import Observed, Unit
from kubeslice.model.report import ACTIVE_STATE, Change
from kubeslice.model.tree import Slice
from kubeslice.slices.compare import Goal, compare
from kubeslice.slices.state_file import RECORDED, StateFile

if TYPE_CHECKING:
    from kubeslice.model.containers import ContainerScope

log = logging.getLogger("kubeslice.changes")

BeforeStop = Callable[[list[Unit]], Awaitable[None]]

_RETRIES = 3
_SETTLE_SECONDS = 0.05


class Writer:
    """Changes slices while the write lock is held. With `dry_run` it records changes without making them."""

    def __init__(
        self, host: Host, page_sizes: Iterable[int] = (), *, force: bool = False, dry_run: bool = False
    ):
        self.host = host
        self.force = force
        self.dry_run = dry_run
        self._page_sizes = sorted(page_sizes)
        self._changes: dict[str, dict[str, Change]] = {}
        self._stopped: set[str] = set()

    @cached_property
    def state(self) -> StateFile:
        return StateFile(self.host.state_dir)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        """Log the changes and send them to the journal, even after an error."""
        if self.dry_run or not self._changes:
            return
        if log.isEnabledFor(logging.INFO):
            for change in self.changes:
                log.info("%s", change)
        if self.host.is_system:
            self.host.journal.record(self.changes)

    @property
    def changes(self) -> tuple[Change, ...]:
        """Each property's first old value and last new one, including those of a step that then failed."""
        changes = (change for of_unit in self._changes.values() for change in of_unit.values())
        return tuple(change for change in changes if change.old != change.new)

    async def compare(self, goal: Goal, unit: Unit, *, exists: bool = False) -> Step:
        return await compare(self.host, self.state, goal, unit, exists=exists, force=self.force)

    def _pending(self, wanted: Slice) -> list[Change]:
        """What has to be written to cgroupfs for this slice, beside what its step sends to systemd."""
        return direct_writes.pending(self.host.cgroups, wanted, self._page_sizes)

    async def apply_step(self, goal: Goal, step: Step) -> Step:
        """Apply `step`, retrying until the kernel has the values. Returns the step of the last attempt."""
        wanted, manager = goal.wanted, self.host.manager
        if self.dry_run:
            self.record(step.changes + self._pending(wanted))
            return step
        attempt = 0
        while True:
            try:
                await self._send(wanted, step)
                self._write_cgroupfs(wanted, step.observed)
                fault = await self._recheck_after_start(wanted, step) or self.read_back(
                    wanted.unit, wanted.path, step.target
                )
                if not fault:
                    self._forget_restored_limits(wanted, step)
                    return step
            except UnitExistsError as conflict:
                fault = conflict.findings[0]
            if attempt == _RETRIES:
                raise ApplyError(fault)
            await asyncio.sleep(_SETTLE_SECONDS * attempt)
            attempt += 1
            unit = await manager.unit(wanted.unit)
            if unit.active and unit.has_job:  # A stop may be queued, so its state says nothing yet.
                await asyncio.sleep(_SETTLE_SECONDS * _RETRIES)
                unit = await manager.unit(wanted.unit)
            if not step.observed.exists and not unit.ours:
                self._changes.pop(unit.name, None)  # Another program created the slice.
            step = await self.compare(goal, unit, exists=True)

    async def _recheck_after_start(self, wanted: Slice, step: Step) -> Finding | None:
        """Return a finding if the slice was just started and has unit files, so that it is compared again.

        Its drop-ins win over the values that were just sent, and StopWhenUnneeded= stops it again. The
        finding is raised only if every attempt finds the slice stopped.
        """
        observed = step.observed
        if observed.unit.active or wanted.pod:
            return None
        if not observed.exists and not await self.host.manager.unit_property(wanted.unit, "DropInPaths"):
            return None
        cause = f"{wanted.unit} stops again each time that it is started"
        show_files = self.host.target.systemctl("cat", wanted.unit)
        fix = f"remove StopWhenUnneeded= or BindsTo= from the files that `{show_files}` shows"
        return error("slice-stops", cause, fix, wanted.unit)

    async def restore(self, unit: Unit, values: Mapping[str, Value]) -> list[Finding]:
        """Set a slice that exists to these values, leaving out and reporting any that would do harm."""
        step = step_to(
            values, await observe(self.host, unit, exists=True), self.host.abilities, force=self.force
        )
        self.record(step.changes)
        if step.changes and not self.dry_run:
            try:
                await self._update(unit.name, step.send)
            except ApplyError:
                await self.forget_refused_changes(unit.name)
                raise
            if unit.active and (
                fault := self.read_back(unit.name, SliceName.of_unit(unit.name).path, step.target)
            ):
                return [*step.findings, fault]
        return step.findings

    async def update_scope(self, scope: ContainerScope, changes: list[Change]) -> None:
        values = {change.property: change.new for change in changes}
        if not self.dry_run:
            await self._update(scope.unit, values)
        self.record(changes)
        if not self.dry_run and (fault := self.read_back(scope.unit, scope.path, values)):
            raise ApplyError(fault)

    async def stop(
        self, unit: Unit, *, with_units: bool = False, before_stop: BeforeStop | None = None
    ) -> Finding | None:
        """Stop a slice unless something runs in it. Returns the reason if it was left running.

        `with_units` is for a caller who has ended its processes: the units in it may then stop too.
        `before_stop` is called with those units once the slice is known to be empty.
        """
        inside = await processes_in(self.host, unit.name)
        below = [] if inside else await units_below(self.host, unit.name)
        if not inside and not with_units:
            live = (member for member in below if member.is_live and member.name not in self._stopped)
            inside = [member.name for member in live if _is_busy_without_processes(member)]
        if inside:
            cause = f"{unit.name} is left running, because it holds {listed(inside)}"
            return error("slice-occupied", cause, "stop what runs there, then try again", unit.name)
        if unit.active or unit.has_job:
            if not self.dry_run:
                if before_stop:
                    await before_stop(below)
                await self.host.manager.stop(unit.name)
            self.record([Change(unit.name, ACTIVE_STATE, "active", "inactive")])
        self._stopped.add(unit.name)
        if not self.dry_run:
            if pod := read_pod_slice(unit.name):
                delete_environment_files(self.host.state_dir, pod.uid)
                # A failed unit stays loaded, keeps its slice loaded, and blocks a new unit of its name.
                for member in below:
                    with contextlib.suppress(ApplyError):  # Most have been unloaded by now.
                        await self.host.manager.reset_failed(member.name)
            try:
                direct_writes.remove_leftovers(self.host.cgroups, SliceName.of_unit(unit.name))
            except OSError as failure:
                return cgroupfs_fault(unit.name, "delete its directories", failure)
        return None

    def write(self, change: Change) -> None:
        """Make a change to cgroupfs."""
        try:
            if not self.dry_run:
                direct_writes.perform(self.host.cgroups, change)
        except OSError as failure:
            raise ApplyError(cgroupfs_fault(change.unit, f"set its {change.property}", failure)) from failure
        self.record([change])

    async def forget_refused_changes(self, name: str) -> None:
        """After a failed step, drop from `changes` those of this unit that systemd did not accept."""
        if name not in self._changes:
            return
        unit, properties = await self.host.manager.unit(name), await self.host.manager.slice_properties(name)
        held = {**properties, ACTIVE_STATE: unit.active_state, "Description": unit.description}
        changes = self.take_changes(name)
        # If the slice neither runs nor has files, the call that was to create it had no effect.
        if unit.active or await self.host.manager.has_unit_files(name):
            self.record(change for change in changes if held.get(change.property, change.new) == change.new)

    def take_changes(self, unit: str) -> list[Change]:
        """Remove a unit's changes from `changes` and return them, so that they can be rolled back."""
        return list(self._changes.pop(unit, {}).values())

    async def _send(self, wanted: Slice, step: Step) -> None:
        manager, observed = self.host.manager, step.observed
        self._save_original_values(wanted, observed, step.changes)
        # The changes are recorded first, because a cancelled call may still take effect.
        self.record(step.changes)
        if not observed.exists:
            await manager.create(wanted.unit, step.send)
            return
        if step.send:
            await self._update(wanted.unit, step.send)
        if not observed.unit.active:
            await manager.start(wanted.unit)

    async def _update(self, unit: str, properties: Mapping[str, Value]) -> None:
        # When its last CPU property is unset, systemd 257 leaves the old weight in the kernel's file.
        lifted = [
            name for name, limit in LIMITS.items() if limit.is_weight and properties.get(name, 0) is None
        ]
        if lifted:
            await self.host.manager.update(unit, {name: LIMITS[name].default for name in lifted})
        await self.host.manager.update(unit, properties)
        if not properties.keys().isdisjoint(FLOORS_OF_MEMBERS):
            await self._hand_floor_to_members(unit)

    async def _hand_floor_to_members(self, unit: str) -> None:
        """systemd 257 gives a running service a new floor only when that service is changed too."""
        manager = self.host.manager
        without_floor = self.host.cgroups.services_without_floor(SliceName.of_unit(unit).path)
        members = (member.name for member in await units_below(self.host, unit) if member.is_live)
        for name in sorted({*without_floor, *(name for name in members if name.endswith(".service"))}):
            with contextlib.suppress(ApplyError):  # It may have ended meanwhile.
                # A change can make systemd call a unit outdated, so only those that need it are changed:
                # one that has no floor in the kernel, or one that sets none of its own.
                if name in without_floor or not await manager.unit_property(name, "MemoryMin", "Service"):
                    await manager.update(name, {"MemoryAccounting": True})

    def _write_cgroupfs(self, wanted: Slice, observed: Observed) -> None:
        changes = self._pending(wanted)
        if changes:
            self._save_original_values(wanted, observed, changes)
            for change in changes:
                self.write(change)
            if unwritten := self._pending(wanted):
                cause = f"the kernel did not take {unwritten[0]}"
                raise ApplyError(error("not-in-force", cause, "see `dmesg`", wanted.unit))

    def read_back(self, unit: str, path: str, target: Mapping[str, Value]) -> Finding | None:
        """The first limit of `target` that is not in force in the kernel."""
        if not self.host.cgroups.controllers:
            return None
        # The services' floors are not read back, because a stopped service takes one only when it starts.
        # A stopped containerd keeps its cgroup while its shims run, and would otherwise make apply fail.
        kernel = self.host.cgroups.read_limits(path, target.keys() - set(FLOORS_OF_MEMBERS))
        for limit in self.host.abilities.not_in_force(target, kernel):
            actual = (
                show_value(limit, kernel[limit])
                if limit in kernel
                else f"no {LIMITS[limit].controller} files"
            )
            wanted = show_value(limit, target[limit])
            cause = f"systemd took {limit} {wanted} for {unit}, but the kernel has {actual}"
            fix = f"see `{self.host.target.journalctl()}` and `{self.host.target.systemctl('cat', unit)}`"
            return error("not-in-force", cause, fix, unit)
        return None

    def _save_original_values(self, wanted: Slice, observed: Observed, changes: list[Change]) -> None:
        if not is_adopted(wanted, observed):
            self.state.put(wanted.unit, {})
            return
        overwritten = {
            # Record systemd's value. `old` is the kernel's value if only the kernel had drifted.
            change.property: observed.properties.get(change.property, change.old)
            for change in changes
            if change.property in RECORDED
            and observed.properties.get(change.property, change.old) != change.new
        }
        self.state.put(wanted.unit, {**overwritten, **self.state.original_values.get(wanted.unit, {})})

    def _forget_restored_limits(self, wanted: Slice, step: Step) -> None:
        """Remove limits from the state file once they have their original values again."""
        earlier = self.state.original_values.get(wanted.unit)
        if earlier and not errors_in(step.findings):
            lifted = {name for name, value in wanted.limits.items() if value is None and name in step.target}
            self.state.put(
                wanted.unit, {name: value for name, value in earlier.items() if name not in lifted}
            )

    def record(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if not self.dry_run:
                self.host.write_lock.announce_write()
            of_unit = self._changes.setdefault(change.unit, {})
            first = of_unit.get(change.property)
            of_unit[change.property] = change._replace(old=first.old) if first else change


@contextlib.asynccontextmanager
async def writing(
    host: Host, capacity: Capacity, *, dry_run: bool = False, force: bool = False
) -> AsyncIterator[Writer]:
    """Hold the write lock, and give a writer for that time."""
    async with host.write_lock.hold(dry_run=dry_run):
        with Writer(host, capacity.hugepages, force=force, dry_run=dry_run) as writer:
            yield writer


def _is_busy_without_processes(unit: Unit) -> bool:
    """A service may still run ExecStop=, or restart. A scope or a container that has ended does neither."""
    has_ended = read_container(unit.name, unit.description) and not unit.has_job
    return not (unit.name.endswith(".scope") or has_ended)


def cgroupfs_fault(unit: str, what: str, failure: OSError) -> Finding:
    cause = f"{unit}: cannot {what} in cgroupfs: {failure.strerror}"
    return error(
        "cgroupfs-refused", cause, "see that cgroupfs is writable, and what is inside the slice", unit
    )
