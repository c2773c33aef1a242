"""Where to look when no file is named. Discovery never fails on what a file holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from kubeslice.boot.record import read_record
from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error
from kubeslice.formats.text import is_absent
from kubeslice.kernel.machine import Machine
from kubeslice.model.installed_files import RECORDED_INPUT

if TYPE_CHECKING:
    from kubeslice.kubelet.node_kubelet import NodeKubelet

OWN_CONFIG = "/etc/kubeslice/config.yaml"


@attrs.frozen
class Found:
    inputs: Inputs
    """Its paths can be opened from here."""
    kubelet: NodeKubelet | None = None
    """The node's kubelet, if its input counts. Any `inputs.files` then add to that."""
    record: str | None = None
    """The path of the installed record, if it was read."""
    absent: tuple[str, ...] = ()
    """The paths that the record or the kubelet names, and that do not exist."""
    unreadable: tuple[Finding, ...] = ()

    @property
    def kubelet_input(self) -> NodeKubelet | None:
        """The kubelet, less the settings that kubeslice gave it from this very input."""
        return (
            self.kubelet.without_own_drop_in()
            if self.kubelet and self.inputs.kubelet_drop_in
            else self.kubelet
        )

    @property
    def has_config(self) -> bool:
        return self.inputs.has_config or bool(self.kubelet_input and self.kubelet_input.has_config)

    def with_kubelet(self, kubelet: NodeKubelet) -> Found:
        found = attrs.evolve(self, kubelet=kubelet)
        # Flags or a preset are a whole config before the node joins, when the kubelet has no files yet.
        if self.inputs.has_config:
            return found
        return attrs.evolve(found, absent=(*self.absent, *(found.kubelet_input or kubelet).absent))


def discover(named: Inputs, machine: Machine) -> Found:
    """The named input, on top of the machine's own. A named file replaces all of the machine's own."""
    if machine.root and not os.path.isdir(machine.root):
        raise InputError(
            error("unreadable", f"{machine.root} is not a folder", "name the node's root folder")
        )
    if named.files:
        return Found(named)
    try:
        recorded = read_record(machine)
    except InputError as failure:
        return attrs.evolve(_with_nodes_own(Found(named), machine), unreadable=failure.findings)
    if not recorded:
        return _with_nodes_own(Found(named), machine)
    found = follow_record(recorded, machine, named)
    return attrs.evolve(found, record=machine.locate(RECORDED_INPUT))


def follow_record(
    recorded: Inputs,
    machine: Machine,
    named: Inputs | None = None,
    locate: Callable[[str], str] | None = None,
) -> Found:
    """The input that a record stands for today. `locate` says where to open each of its paths."""
    named, locate = named or Inputs(), locate or machine.locate
    files = [locate(path) for path in recorded.files]
    directory = locate(recorded.config_dir) if recorded.config_dir and not named.config_dir else None
    absent = tuple(path for path in (*files, directory) if path and is_absent(path))
    present = attrs.evolve(
        recorded,
        files=tuple(path for path in files if path not in absent),
        config_dir=None if directory in absent else directory,
    )
    found = Found(named.on_top_of(present), absent=absent)
    if not recorded.files:
        return _with_nodes_own(found, machine)
    return _with_kubelet(found, machine) if recorded.adds_to_kubelet else found


def _with_nodes_own(found: Found, machine: Machine) -> Found:
    if not is_absent(own := machine.locate(OWN_CONFIG)):
        found = attrs.evolve(found, inputs=attrs.evolve(found.inputs, files=(own,)))
        if not found.inputs.adds_to_kubelet:
            return found
    return _with_kubelet(found, machine)


def _with_kubelet(found: Found, machine: Machine) -> Found:
    from kubeslice.kubelet.node_kubelet import find_node_kubelet  # A run with named files need not load this.

    kubelet = find_node_kubelet(machine)
    return found.with_kubelet(kubelet) if kubelet else found
