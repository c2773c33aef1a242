"""What the input asks for on one machine. `resolve` makes it, and everything else works from it."""

from __future__ import annotations

import enum
import os
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from kubeslice.config.settings import Settings
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, quoted
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.daemons import RUNTIMES
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.fit import find_faults
from kubeslice.model.floors import Daemon, daemons_in
from kubeslice.model.installed_files import SERVICE_DROP_IN, UNIT_DIR
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.parsed_settings import KubeletVersion, ParsedSettings
from kubeslice.model.tree import SliceTree

if TYPE_CHECKING:
    from kubeslice.kubelet.node_kubelet import NodeKubelet


class ApplyMode(enum.Enum):
    """How far the input may be trusted."""

    ALL_LIMITS = enum.auto()
    """The config is whole and valid, so every limit is brought to it."""
    CREATE_ONLY = enum.auto()
    """There is no config, or a recorded file is absent. Missing slices are made, and no limit changes."""
    NAMES_ONLY = enum.auto()
    """The config has errors. At most, the slices that it names are made, without limits."""


@attrs.frozen(kw_only=True)
class Desired:
    written: Settings
    settings: ParsedSettings
    machine: Machine
    capacity: Capacity
    errors: tuple[Finding, ...]
    kubelet: NodeKubelet | None = None
    """The node's kubelet, if discovery has read it. See `find_kubelet`."""
    is_nodes_own: bool = False
    """Whether this is what the boot unit reads, with nothing typed or changed."""

    def find_kubelet(self) -> NodeKubelet | None:
        from kubeslice.kubelet.node_kubelet import (
            find_node_kubelet,  # Loading this takes time.
        )

        return self.kubelet or find_node_kubelet(self.machine)

    def install_command(self, *extra: str) -> str:
        """The command that makes this input last. It adds to what is installed, and takes nothing away."""
        return shlex.join(["kubeslice", "install", *dict.fromkeys([*self.arguments, *extra])])

    @property
    def files(self) -> tuple[str, ...]:
        return self.settings.provenance.files

    @property
    def arguments(self) -> tuple[str, ...]:
        """The input as it was typed, for the commands that fixes suggest."""
        return self.settings.provenance.arguments

    @property
    def mode(self) -> ApplyMode:
        if self.errors:
            return ApplyMode.NAMES_ONLY
        return ApplyMode.ALL_LIMITS if self.settings.provenance.is_complete else ApplyMode.CREATE_ONLY

    def tree(self, cgroup_version: CgroupVersion | None = None) -> SliceTree:
        """The wanted slices. The version is an argument because a private systemd may have another one."""
        if cgroup_version not in (None, 1, 2):
            raise bad_argument(f"cgroup_version is {quoted(cgroup_version)}", "pass 1 or 2")
        version = cgroup_version or self.machine.cgroup_version
        machine = self.machine
        left_behind = daemons_left_behind(machine) if self.settings.protect else frozenset()
        return SliceTree(
            self.settings, self.capacity, version, machine.page_size, machine.cgroup_options, left_behind
        )

    def for_kubelet(self, version: KubeletVersion | None) -> Desired:
        return attrs.evolve(self, settings=self.settings.for_kubelet(version))

    def with_errors(self, errors: Iterable[Finding]) -> Desired:
        return attrs.evolve(self, errors=(*self.errors, *errors))

    def raise_if_invalid(self, *, keep_going: bool = False) -> None:
        """With `keep_going` it raises only for a kubelet on cgroupfs, which uses no slices at all."""
        if self.errors and (not keep_going or any(fault.code == "cgroupfs-driver" for fault in self.errors)):
            raise InputError(*dict.fromkeys((*find_faults(self.tree()), *self.errors)))

    def raise_if_unreadable(self) -> None:
        if self.settings.provenance.unreadable:
            raise InputError(*self.settings.provenance.unreadable)


def daemons_left_behind(machine: Machine) -> frozenset[Daemon]:
    """The daemons that `install` serves, and that still have their cgroup in system.slice."""
    units = {*RUNTIMES, *(unit for known in DISTRIBUTIONS for unit in known.units)}
    return frozenset(
        daemon
        for unit in units
        if os.path.isdir(f"{machine.cgroupfs}/system.slice/{unit}")
        and os.path.exists(machine.locate(f"{UNIT_DIR}/{unit}.d/{SERVICE_DROP_IN}"))
        for daemon in daemons_in(unit)
    )
