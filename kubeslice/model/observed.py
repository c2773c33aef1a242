"""What systemd and the kernel hold, and what they can do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from kubeslice.model.descriptions import OWNER_MARK, read_claims
from kubeslice.model.limits import FLOORS_OF_MEMBERS, LIMITS, Limits, Value, in_force


class Unit(NamedTuple):
    """A row of systemd's unit list. systemd loads any slice name, so only `active` shows that one exists."""

    name: str
    description: str = ""
    load_state: str = "loaded"
    active_state: str = "inactive"
    sub_state: str = "dead"
    has_job: bool = False

    @property
    def active(self) -> bool:
        return self.active_state == "active"

    @property
    def is_live(self) -> bool:
        """Whether it runs or is about to, as a service does that waits to be restarted."""
        return self.has_job or self.active_state not in ("inactive", "failed")

    @property
    def ours(self) -> bool:
        return self.description.startswith(OWNER_MARK)

    @property
    def limits_claimed(self) -> list[str]:
        """The limits that kubeslice set on a reserved or parent slice that it made. It changes only those."""
        return read_claims(self.description) if self.ours else []


class CurrentUse(NamedTuple):
    """A cgroup's present use. A figure is None if the kernel does not account for it."""

    memory_bytes: int | None = None
    working_set_bytes: int | None = None
    tasks: int | None = None


class Observed(NamedTuple):
    unit: Unit
    exists: bool
    """Whether the slice has to be adopted or updated, rather than created."""
    properties: Mapping[str, Value]
    kernel: Limits
    """The limits in force, for each one whose file is there."""
    use: CurrentUse


@attrs.frozen
class Abilities:
    """What this systemd and this kernel can do."""

    properties: frozenset[str]
    controllers: frozenset[str]
    page_size: int
    memory_nodes: str | None
    """The list of all memory nodes, if AllowedMemoryNodes is needed to get the cpuset controller."""

    def has(self, limit: str) -> bool:
        return limit in self.properties and LIMITS[limit].controller in self.controllers

    def not_in_force(self, wanted: Mapping[str, Value], kernel: Limits) -> list[str]:
        """The limits among `wanted` that the kernel could enforce, and does not."""

        def holds(name: str, value: int | None) -> bool:
            if name in kernel:
                return in_force(name, value, kernel[name], self.page_size)
            return value is None or name in FLOORS_OF_MEMBERS

        return [
            name
            for name, value in wanted.items()
            if name in LIMITS
            and LIMITS[name].controller in self.controllers
            and not isinstance(value, str)
            and not holds(name, value)
        ]
