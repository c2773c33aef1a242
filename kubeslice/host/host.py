"""One systemd and the kernel under it: where its cgroups and its state are, and what it can do."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import attrs

from kubeslice.errors import UnavailableError
from kubeslice.findings import Finding, error, info, warning
from kubeslice.formats.text import is_absent
from kubeslice.host.write_lock import WriteLock
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import find_kubelet
from kubeslice.model.daemons import KUBELET
from kubeslice.model.limits import (
    CPU_SHARE,
    DEFAULT_PERIOD_USEC,
    FLOORS_OF_MEMBERS,
    LIMITS,
    MEMORY_NODES,
    PERIOD,
)
from kubeslice.model.observed import Abilities
from kubeslice.model.protection import floors_are_inherited
from kubeslice.model.report import Change
from kubeslice.model.target import Target
from kubeslice.model.tree import Slice
from kubeslice.systemd.journal import Journal

if TYPE_CHECKING:
    from kubeslice.systemd.bus import Bus
    from kubeslice.systemd.manager import Manager


@attrs.frozen
class Host:
    bus: Bus
    manager: Manager
    machine: Machine
    cgroups: Cgroups
    abilities: Abilities
    is_system: bool
    """False for a user's or a sandbox's systemd, which often lacks controllers."""
    state_dir: Path
    write_lock: WriteLock
    journal: Journal = attrs.field(factory=Journal)

    @classmethod
    async def open(cls, target: Target, machine: Machine) -> Host:
        """Connect, without writing anything. The caller closes `bus`."""
        # These are imported here, so that work without a bus does not pay for loading a D-Bus library.
        from kubeslice.systemd.bus import Bus
        from kubeslice.systemd.manager import Manager

        bus = Bus(_on_machine(target, machine))
        manager = Manager(bus)
        try:
            unit_path: list[str] = await manager.manager_property("UnitPath")
            root_cgroup, properties = await asyncio.gather(
                manager.manager_property("ControlGroup"), manager.slice_properties("-.slice")
            )
            # systemd is asked, and not the caller, because any bus can be named as the system bus.
            is_system = any(folder.endswith("/system.control") for folder in unit_path)
            view = _view_of(bus.listener_pid, machine)
            cgroups = _cgroups_of(view, root_cgroup.rstrip("/"), bus.listener_pid, is_system=is_system)
        except BaseException:
            bus.close()
            raise
        asks_for_cpuset = (
            cgroups.version == 2 and "cpuset" in cgroups.controllers and MEMORY_NODES in properties
        )
        abilities = Abilities(
            properties=frozenset({*properties, "Description"} - _absent_in_kernel(cgroups)),
            controllers=cgroups.controllers,
            page_size=machine.page_size,
            memory_nodes=machine.memory_nodes if asks_for_cpuset else None,
        )
        state_dir = Path(view.locate(f"{_runtime_dir(unit_path, is_system=is_system)}/kubeslice"))
        return cls(
            bus,
            manager,
            machine,
            cgroups,
            abilities,
            is_system,
            state_dir,
            WriteLock(state_dir, target.timeout),
        )

    @property
    def target(self) -> Target:
        return self.bus.target

    @property
    def is_node(self) -> bool:
        """Whether the files in /etc belong to this systemd. False for a user's or a sandbox's systemd."""
        return self.is_system or bool(self.machine.root)

    async def cpu_shares_after(self, changes: Iterable[Change]) -> dict[str, int | None]:
        """The CPU weight or shares of each slice at the top of the tree, also after a dry run's changes."""
        key, units = CPU_SHARE[self.cgroups.version], await self.manager.units_matching(["*.slice"])
        names = [name for name, unit in units.items() if unit.active and "-" not in name]
        of_slices = await asyncio.gather(*map(self.manager.slice_properties, names))
        shares = {name: properties.get(key) for name, properties in zip(names, of_slices)}
        shares.update((unit, new) for unit, name, _, new in changes if name == key and "-" not in unit)
        return {name: share if isinstance(share, int) else None for name, share in shares.items()}

    async def kubelet_pid(self) -> int | None:
        """The PID of a kubelet that runs under this systemd, unless that is the program calling kubeslice."""
        if self.is_system and (process := find_kubelet(self.machine)):
            return process.pid
        service = (await self.manager.units_matching([KUBELET])).get(KUBELET)
        if not service or service.sub_state != "running":
            return None
        pids = await self.manager.processes(service.name)
        return None if os.getpid() in pids else min(pids, default=None)

    def unenforceable(self, slices: Sequence[Slice]) -> list[Finding]:
        """The limits of these slices that cannot take effect here. On a node that is an error."""
        asked = {
            (name, value) for wanted in slices for name, value in wanted.limits.items() if value is not None
        }
        names = {name for name, _ in asked - {(PERIOD, DEFAULT_PERIOD_USEC)}}
        optional = names & {name for wanted in slices for name in wanted.optional}
        # The newest systemds lack FLOORS_OF_MEMBERS. That needs no warning if services inherit the floors.
        not_needed = set(FLOORS_OF_MEMBERS) if floors_are_inherited(self.machine.cgroup_options) else set()
        lacking = (name for name in sorted(optional - not_needed) if not self.abilities.has(name))
        notes = [f"{name} is not enforced here: this systemd or kernel lacks it" for name in lacking]
        names -= optional
        controllers = {LIMITS[name].controller for name in names} - self.cgroups.controllers
        obstacles = [
            (
                f"{name} limits are",
                f"systemd has no {name} controller",
                "enable it on the kernel command line",
            )
            for name in sorted(controllers)
        ]
        obstacles += [
            (f"{name} is", "this systemd is too old for it", "upgrade systemd")
            for name in sorted(names - self.abilities.properties)
        ]
        causes = ((f"{what} not enforced here: {why}", fix) for what, why, fix in obstacles)
        if not self.is_system:
            return [info("not-enforced", cause) for cause in (*(cause for cause, _ in causes), *notes)]
        warnings = (
            warning("not-enforced", note, "upgrade systemd or the kernel, or do without this limit")
            for note in notes
        )
        return [*(error("not-enforced", cause, fix) for cause, fix in causes), *warnings]


def _on_machine(target: Target, machine: Machine) -> Target:
    """A machine below a folder has its own system bus, unless the caller has named another."""
    if not machine.root or target.user or target.bus_address or os.environ.get("DBUS_SYSTEM_BUS_ADDRESS"):
        return target
    return target._replace(bus_address=f"unix:path={quote(machine.locate('/run/dbus/system_bus_socket'))}")


def _absent_in_kernel(cgroups: Cgroups) -> set[str]:
    """systemd takes these limits on any kernel, but a kernel can be built or booted without their files."""
    if cgroups.version == 1 or cgroups.root_cgroup:
        return set()
    return {
        name
        for name, limit in LIMITS.items()
        if limit.probe_file
        and limit.controller in cgroups.controllers
        and is_absent(cgroups.mount + limit.probe_file)
    }


def _view_of(pid: int, machine: Machine) -> Machine:
    """The file system as a private systemd sees it, if it is in another mount namespace."""
    try:
        apart = pid > 1 and not os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt")
    except OSError:
        apart = False
    return Machine(f"/proc/{pid}/root") if apart and not machine.root else machine


def _cgroups_of(view: Machine, root_cgroup: str, listener_pid: int, *, is_system: bool) -> Cgroups:
    """That systemd's cgroups. Its init.scope is checked first, so that another systemd's are never used."""
    cgroups = Cgroups.of(view, root_cgroup)
    pids = read(f"{cgroups.directory('systemd', '/init.scope')}/cgroup.procs")
    if pids is not None and (is_system or str(listener_pid) in pids.split()):
        return cgroups
    if is_system:
        cause = f"systemd's cgroups are not at {cgroups.mount}{root_cgroup}"
        raise UnavailableError(error("no-cgroupfs", cause, "run it on the host, or in its cgroup namespace"))
    return Cgroups(2, os.devnull)


def _runtime_dir(unit_path: list[str], *, is_system: bool) -> str:
    """systemd's runtime folder, which is /run for PID 1. State there lasts as long as the transient units."""
    beside_units = (
        path.removesuffix("/systemd/transient") for path in unit_path if path.endswith("/systemd/transient")
    )
    return next(beside_units, "/run" if is_system else f"/run/user/{os.getuid()}")
