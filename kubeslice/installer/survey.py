"""The first step of `install` and `uninstall`: look at the node."""

from __future__ import annotations

import contextlib
import subprocess
from functools import cached_property
from pathlib import Path

from kubeslice.boot import units
from kubeslice.boot.files import Installation
from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.node_kubelet import find_node_kubelet
from kubeslice.kubelet.program import KubeletProgram
from kubeslice.kubelet.unit_files import UnitFiles, kubelet_units
from kubeslice.model.parsed_settings import KubeletVersion


class Survey:
    """The node as it is before anything is written."""

    def __init__(self, machine: Machine, *, is_image: bool) -> None:
        self.machine, self.is_image = machine, is_image
        self.unit_files = UnitFiles(machine)
        self.kubelet = find_node_kubelet(machine)
        self.installed = self.read_installation()

    def read_installation(self) -> Installation:
        return Installation(
            Path(self.machine.root or "/"), self.kubelet.drop_in_folder if self.kubelet else None
        )

    @cached_property
    def kubelet_units(self) -> list[str]:
        # systemd accepts odd names, but only those that could be given as --service become a folder's name.
        names = kubelet_units(self.unit_files, self.kubelet.process if self.kubelet else None)
        return list(filter(units.is_service, names))

    @cached_property
    def kubelet_version(self) -> KubeletVersion | None:
        """This runs the kubelet's program, so it takes a moment."""
        program = KubeletProgram.of(self.kubelet)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            return program.version() if program else None
        return None
