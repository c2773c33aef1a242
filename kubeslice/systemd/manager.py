"""systemd's D-Bus methods, with arguments and results converted to the model's types."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kubeslice.errors import ApplyError, UnitExistsError
from kubeslice.findings import error
from kubeslice.model.limits import ACCOUNTING, INFINITY, LIMITS, MEMORY_NODES, Value
from kubeslice.model.observed import Unit
from kubeslice.model.syntax import numbers_in, parse_cpu_list, show_cpu_list
from kubeslice.systemd.bus import Bus, CallError
from kubeslice.systemd.connection import MANAGER, MANAGER_PATH, SYSTEMD, Call
from kubeslice.systemd.dbus_library import Variant

_PROPERTIES = "org.freedesktop.DBus.Properties"
_BIT_MASKS = (MEMORY_NODES, "AllowedCPUs")
_SIGNATURES = {
    "PIDs": "au",
    "DelegateControllers": "as",
    "ExecStart": "a(sasb)",
    "EnvironmentFiles": "a(sb)",
    "UnsetEnvironment": "as",
    "OOMScoreAdjust": "i",
    "LimitNOFILE": "t",
    "RestartUSec": "t",
    "TimersMonotonic": "a(st)",
    **dict.fromkeys(("Wants", "PartOf", "After"), "as"),
}

# Only a delegated unit takes more processes later. An empty list turns on no further controller.
_DELEGATED: Mapping[str, Any] = {"DelegateControllers": []}
# As with the kubelet, a unit has no default dependencies, so a shutdown does not stop it early.
_NO_DEFAULT_DEPENDENCIES = {"DefaultDependencies": False}


class Manager:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._known_properties: dict[tuple[str, str], bool] = {}

    async def manager_property(self, name: str) -> Any:
        """A property of systemd's Manager object, as opposed to one of a unit."""
        (variant,) = await self._bus.call(Call("Get", "ss", [MANAGER, name], MANAGER_PATH, _PROPERTIES))
        return variant.value

    async def unit_property(self, unit: str, name: str, interface: str = "Unit") -> Any:
        """`unit` may also be an InvocationID, which stands for one run of a unit."""
        body = [f"{SYSTEMD}.{interface}", name]
        (variant,) = await self._bus.call(Call("Get", "ss", body, _object_path(unit), _PROPERTIES))
        return variant.value

    async def slice_properties(self, unit: str) -> dict[str, Value]:
        """Accounting, limits and cpuset of a slice, a scope or a service, as far as this systemd has them."""
        interface = unit.rpartition(".")[2].title()
        (values,) = await self._bus.call(
            Call("GetAll", "s", [f"{SYSTEMD}.{interface}"], _object_path(unit), _PROPERTIES)
        )
        names = (*ACCOUNTING, *LIMITS, *_BIT_MASKS)
        return {name: _decode(name, values[name].value) for name in names if name in values}

    async def units(self, names: Iterable[str]) -> dict[str, Unit]:
        """These units, whether or not they exist."""
        asked = list(names)
        (rows,) = await self._bus.call(Call("ListUnitsByNames", "as", [asked]))
        return {**{name: Unit(name) for name in asked}, **_units(rows)}

    async def unit(self, name: str) -> Unit:
        return (await self.units([name]))[name]

    async def units_matching(self, patterns: Sequence[str]) -> dict[str, Unit]:
        (rows,) = await self._bus.call(Call("ListUnitsByPatterns", "asas", [[], list(patterns)]))
        return _units(rows)

    async def has_unit_files(self, unit: str) -> bool:
        """Whether the unit has a unit file, or drop-ins that would override the values given at creation."""
        if await self.unit_property(unit, "FragmentPath"):
            return True
        return any(f"/{unit}.d/" in path for path in await self.unit_property(unit, "DropInPaths"))

    async def processes(self, unit: str) -> dict[int, str]:
        """The command of each process in the slice or below it."""
        try:
            (rows,) = await self._bus.call(Call("GetUnitProcesses", "s", [unit]))
        except CallError as refusal:
            if refusal.name != "NoSuchUnit":
                raise
            return {}
        return {pid: command for _, pid, command in rows}

    async def outlives_restart(self, service: str) -> bool:
        """Whether a restart leaves processes in its cgroup, as containerd's does with its shims.

        systemd then starts the service in that same cgroup again, whatever its `Slice=` says.
        """
        if await self.unit_property(service, "KillMode", "Service") not in ("process", "none"):
            return False
        main_pid = await self.unit_property(service, "MainPID", "Service")
        return any(pid != main_pid for pid in await self.processes(service))

    async def create(self, unit: str, properties: Mapping[str, Value]) -> None:
        await self._create(unit, properties, {})

    async def create_scope(self, unit: str, pid: int, properties: Mapping[str, Value]) -> None:
        # A scope that failed, as by an OOM kill, would stay loaded and block the container's next run.
        fixed = {"CollectMode": "inactive-or-failed", "PIDs": [pid], **_DELEGATED}
        await self._create(unit, {**properties, **fixed}, {})

    async def create_service(
        self, unit: str, properties: Mapping[str, Any], companions: Mapping[str, Mapping[str, Any]]
    ) -> None:
        """`companions` holds the properties of further units, which are created and started with it."""
        await self._create(unit, {**properties, **_DELEGATED, "Wants": list(companions)}, companions)

    async def scopes_have_oom_policy(self) -> bool:
        """OOMPolicy for scopes came with systemd 253, and some distributions have added it to 252."""
        return await self._has_property("init.scope", "OOMPolicy", "Scope")

    async def services_have(self, name: str) -> bool:
        """A service need not exist for systemd to show its properties."""
        return await self._has_property("dbus.service", name, "Service")

    async def leaves_frozen_units_alone(self) -> bool:
        """From 256, systemd writes no limit of a frozen unit. EffectiveMemoryMax marks that version."""
        return await self._has_property("-.slice", "EffectiveMemoryMax", "Slice")

    async def _has_property(self, unit: str, name: str, interface: str) -> bool:
        if (interface, name) not in self._known_properties:
            try:
                await self.unit_property(unit, name, interface)
                self._known_properties[interface, name] = True
            except CallError:
                self._known_properties[interface, name] = False
        return self._known_properties[interface, name]

    async def invocation(self, unit: str) -> str:
        """The ID of the unit's present or last run. It is empty if there has been none."""
        return bytes(await self.unit_property(unit, "InvocationID")).hex()

    async def attach(self, unit: str, pid: int) -> None:
        await self._bus.call(Call("AttachProcessesToUnit", "ssau", [unit, "", [pid]]))

    async def freeze(self, unit: str, *, frozen: bool) -> None:
        await self._bus.call(Call("FreezeUnit" if frozen else "ThawUnit", "s", [unit]))

    async def _create(
        self, unit: str, properties: Mapping[str, Any], companions: Mapping[str, Mapping[str, Any]]
    ) -> None:
        others = [
            [name, _encode({**values, **_NO_DEFAULT_DEPENDENCIES})] for name, values in companions.items()
        ]
        body = [unit, "replace", _encode({**properties, **_NO_DEFAULT_DEPENDENCIES}), others]
        try:
            await self._job(Call("StartTransientUnit", "ssa(sv)a(sa(sv))", body), ends_active=True)
        except CallError as refusal:
            if refusal.name == "UnitExists":
                raise UnitExistsError(*refusal.findings) from refusal
            raise

    async def update(self, unit: str, properties: Mapping[str, Value]) -> None:
        """Set properties until the next boot."""
        await self._bus.call(Call("SetUnitProperties", "sba(sv)", [unit, True, _encode(properties)]))

    async def start(self, unit: str) -> None:
        await self._job(Call("StartUnit", "ss", [unit, "replace"]), ends_active=True)

    async def restart(self, unit: str) -> None:
        await self._job(Call("RestartUnit", "ss", [unit, "replace"]), ends_active=True)

    async def stop(self, unit: str) -> None:
        """Stop the slice and every unit below it. It fails rather than cancel a start that is under way."""
        await self._job(Call("StopUnit", "ss", [unit, "fail"]), ends_active=False)

    async def begin_stop(self, unit: str) -> None:
        """Queue a stop job, and do not wait for it."""
        await self._bus.call(Call("StopUnit", "ss", [unit, "replace"]))

    async def reset_failed(self, unit: str) -> None:
        await self._bus.call(Call("ResetFailedUnit", "s", [unit]))

    async def reload(self) -> None:
        await self._bus.call(Call("Reload"))

    async def kill(self, unit: str, signal_number: int) -> None:
        await self._bus.call(Call("KillUnit", "ssi", [unit, "all", int(signal_number)]))

    async def kill_invocation(self, invocation: str, signal_number: int, whom: str = "all") -> None:
        """Signal one run of a unit. If that run is gone, the call fails and the next run is safe."""
        body = [whom, int(signal_number)]
        await self._bus.call(Call("Kill", "si", body, _object_path(invocation), f"{SYSTEMD}.Unit"))

    async def stop_invocation(self, invocation: str) -> None:
        """Queue a stop job for one run of a unit, and do not wait for it."""
        await self._bus.call(Call("Stop", "s", ["replace"], _object_path(invocation), f"{SYSTEMD}.Unit"))

    async def _job(self, call: Call, *, ends_active: bool) -> None:
        unit = call.body[0]
        result = await self._bus.run_job(call)
        if result != "done" and (await self.unit(unit)).active != ends_active:
            cause = f"{call.member} of {unit} ended as {result or 'lost'}"
            raise ApplyError(error("job-failed", cause, f"see `{self._bus.target.journalctl(unit)}`", unit))


def _units(rows: Iterable[Sequence[Any]]) -> dict[str, Unit]:
    return {row[0]: Unit(row[0], row[1], row[2], row[3], row[4], row[7] != 0) for row in rows}


def _object_path(unit: str) -> str:
    label = re.sub(r"^[0-9]|[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):02x}", unit)
    return f"{MANAGER_PATH}/unit/{label}"


def _encode(properties: Mapping[str, Any]) -> list[list[Any]]:
    return [[name, _variant(name, value)] for name, value in properties.items()]


def _variant(name: str, value: Any) -> Variant:
    if name in _SIGNATURES:
        return Variant(_SIGNATURES[name], value)
    if name in _BIT_MASKS:
        mask = sum(1 << number for number in parse_cpu_list(str(value or "")))
        return Variant("ay", mask.to_bytes((mask.bit_length() + 7) // 8, "little"))
    if name not in LIMITS:
        return Variant("s" if isinstance(value, str) else "b", value)
    # systemd takes only 64 bits, and a larger limit is in effect no limit.
    return Variant("t", LIMITS[name].unset if value is None else min(int(value), INFINITY))


def _decode(name: str, value: Any) -> Value:
    if name in _BIT_MASKS:
        return show_cpu_list(numbers_in(int.from_bytes(value, "little"))) or None
    return None if name in LIMITS and value == LIMITS[name].unset else value
