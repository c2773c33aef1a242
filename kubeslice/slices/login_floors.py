"""The changes that give a floor to each unit that a login needs, or that take it away again.

These units are not kubeslice's, so a floor that someone else has chosen is never changed.
"""

from __future__ import annotations

import asyncio

from kubeslice.host.host import Host
from kubeslice.model.floors import LOGIN_FLOORS
from kubeslice.model.limits import FLOOR_OF_MEMBERS
from kubeslice.model.observed import Unit
from kubeslice.model.report import Change


async def pending_login_floors(host: Host, *, are_wanted: bool) -> list[Change]:
    if not (host.is_system and host.cgroups.version == 2 and host.abilities.has("MemoryMin")):
        return []
    units = (await host.manager.units(LOGIN_FLOORS)).values()
    installed = [unit for unit in units if unit.name in LOGIN_FLOORS and _is_installed(unit)]
    asked = [(unit, "MemoryMin") for unit in installed]
    if host.abilities.has(FLOOR_OF_MEMBERS):
        asked += [(unit, FLOOR_OF_MEMBERS) for unit in installed if unit.name.endswith(".slice")]
    find_change = _change_to_set if are_wanted else _change_to_lift
    return list(filter(None, await asyncio.gather(*(find_change(host, *pair) for pair in asked))))


def _is_installed(unit: Unit) -> bool:
    """An alias, such as Debian's sshd.service, has no description, since systemd lists the real name."""
    return unit.load_state == "loaded" and bool(unit.description)


async def _change_to_set(host: Host, unit: Unit, name: str) -> Change | None:
    floor, present = LOGIN_FLOORS[unit.name], await _property(host, unit, name)
    if present == floor and name == "MemoryMin" and unit.active:
        # If only the kernel has drifted, sending the same value makes systemd write the file again.
        cgroup = str(await _property(host, unit, "ControlGroup"))
        in_kernel = host.cgroups.read_limits(cgroup.removeprefix(host.cgroups.root_cgroup), [name])
        if in_kernel.get(name, floor) != floor:
            return Change(unit.name, name, in_kernel[name], floor)
    return None if present else Change(unit.name, name, None, floor)


async def _change_to_lift(host: Host, unit: Unit, name: str) -> Change | None:
    """A floor is kubeslice's if it has kubeslice's amount, and was set on the running system."""
    floor = LOGIN_FLOORS[unit.name]
    if await _property(host, unit, name) != floor:
        return None
    drop_ins = await host.manager.unit_property(unit.name, "DropInPaths")
    is_ours = any(path.startswith("/run/") and path.endswith(f"/50-{name}.conf") for path in drop_ins)
    return Change(unit.name, name, floor, None) if is_ours else None


async def _property(host: Host, unit: Unit, name: str) -> object:
    return await host.manager.unit_property(unit.name, name, unit.name.rpartition(".")[2].title())
