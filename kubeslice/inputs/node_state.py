"""`NodeState`: all that a command knows of the node before it contacts systemd."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import attrs

from kubeslice.boot.record import StoredRecord, read_record
from kubeslice.errors import KubesliceError
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.daemons import RUNTIMES
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.floors import Daemon, daemons_in
from kubeslice.model.installed_files import SERVICE_DROP_IN, UNIT_DIR
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.parsed_settings import KubeletVersion

# The properties import these themselves, so that a run with named files need not load them.
if TYPE_CHECKING:
    from kubeslice.boot.files import Installation
    from kubeslice.kubelet.node_kubelet import NodeKubelet
    from kubeslice.kubelet.unit_files import UnitFiles


@attrs.define(slots=False, eq=False)
class NodeState:
    """Each part is read when it is first needed, and only once."""

    machine: Machine = attrs.Factory(Machine)
    capacity_overrides: Mapping[str, object] = {}
    allow_image: bool = False
    """Whether an image, which has no size, is given this machine's size."""
    stated_version: KubeletVersion | None = None
    """The kubelet's version, if the caller has given it."""
    start_command: Sequence[str] = attrs.field(default=(), repr=False)
    """The command that systemd is about to run for the kubelet, if this process is part of that start."""

    def forget(self, *parts: str) -> None:
        """Drop these cached properties, or all of them if none is named."""
        for name in parts or vars(self).keys() - attrs.fields_dict(NodeState):
            vars(self).pop(name, None)

    def capacity(self, overrides: Mapping[str, object], kubelet_dir: str) -> Capacity:
        overrides = {**overrides, **self.capacity_overrides}
        if self.allow_image and self.machine.is_image:
            return attrs.evolve(Machine().capacity(), hugepages={}).overridden(overrides)
        return self.machine.capacity(overrides, kubelet_dir=kubelet_dir)

    def assumes_capacity(self, overrides: Mapping[str, object]) -> bool:
        is_given = {*overrides, *self.capacity_overrides} >= {"cpu", "memory"}
        return self.allow_image and self.machine.is_image and not is_given

    @cached_property
    def cgroup_version(self) -> CgroupVersion:
        return self.machine.cgroup_version

    @cached_property
    def cgroup_options(self) -> tuple[str, ...] | None:
        return self.machine.cgroup_options

    @cached_property
    def daemons_left_behind(self) -> frozenset[Daemon]:
        """The daemons that have kubeslice's drop-in, and that still have their cgroup in system.slice."""
        machine, units = self.machine, {*RUNTIMES, *(unit for known in DISTRIBUTIONS for unit in known.units)}
        return frozenset(
            daemon
            for unit in units
            if os.path.isdir(f"{machine.cgroupfs}/system.slice/{unit}")
            and os.path.exists(machine.locate(f"{UNIT_DIR}/{unit}.d/{SERVICE_DROP_IN}"))
            for daemon in daemons_in(unit)
        )

    @cached_property
    def cgroups_of_runtimes(self) -> dict[str, str]:
        """The cgroup of each container runtime that runs, by the name of its unit."""
        from kubeslice.kernel.processes import find_daemons, memory_cgroup_of

        _, runtimes = find_daemons(self.machine)
        cgroups = (memory_cgroup_of(self.machine, runtime.pid, self.cgroup_version) for runtime in runtimes)
        return {os.path.basename(cgroup): cgroup for cgroup in cgroups if cgroup}

    @cached_property
    def stored(self) -> StoredRecord:
        return read_record(self.machine)

    @cached_property
    def installed(self) -> Installation:
        from kubeslice.boot.files import Installation

        return Installation(self.machine, self.stored, self.kubelet.drop_in_folder if self.kubelet else None)

    @cached_property
    def unit_files(self) -> UnitFiles:
        from kubeslice.kubelet.unit_files import UnitFiles

        return UnitFiles(self.machine)

    @cached_property
    def kubelet(self) -> NodeKubelet | None:
        """The kubelet with its own input alone. What kubeslice gives it never comes back as input."""
        from kubeslice.kubelet.node_kubelet import find_node_kubelet

        return find_node_kubelet(self.machine, self.unit_files, self.start_command)

    @cached_property
    def configured_kubelet(self) -> NodeKubelet | None:
        """The kubelet together with the settings that kubeslice has installed for it."""
        return self.kubelet and self.kubelet_with(self.installed.kubelet_settings)

    def kubelet_with(self, drop_in: str) -> NodeKubelet | None:
        """The kubelet as it would be if the installed drop-in had this text."""
        from kubeslice.boot.kubelet_route import find_route

        if self.kubelet and (path := self.installed.kubelet_drop_in):
            with contextlib.suppress(KubesliceError):  # `check` reports a kubelet that it cannot reach.
                return find_route(self.kubelet, self.kubelet_version, path).deliver(drop_in)
        return self.kubelet

    @cached_property
    def kubelet_version(self) -> KubeletVersion | None:
        """The stated version, or else the answer of `kubelet --version`. None if there is no answer."""
        from kubeslice.kubelet.program import KubeletProgram

        program = None if self.stated_version or self.machine.root else KubeletProgram.of(self.kubelet)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            return program.version() if program else self.stated_version
        return None

    @cached_property
    def runtime_sets_driver(self) -> bool:
        """Whether the runtime tells the kubelet to use the systemd driver, whatever `cgroupDriver` says."""
        from kubeslice.kubelet.runtimes import containerd_sets_driver

        return containerd_sets_driver(self.machine, self.unit_files)
