"""Which input describes the node. Discovery reads it, and never fails on what a file holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.layers import Layers, read_files
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error
from kubeslice.formats.text import is_absent
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.installed_files import RECORDED_INPUT

if TYPE_CHECKING:
    from kubeslice.kubelet.node_kubelet import NodeKubelet

KUBESLICE_CONFIG = "/etc/kubeslice/config.yaml"


@attrs.frozen(kw_only=True)
class Source:
    """All the input for one evaluation, already read."""

    options: Inputs
    """What was recorded and what was typed, together."""
    layers: Layers
    """The kubelet's input if it counts, and otherwise the named files."""
    on_top: Layers
    """The named files, where they add to the kubelet's input."""
    kubelet: NodeKubelet | None
    absent: tuple[str, ...]
    """The paths that the record or the kubelet names, and that do not exist."""
    record: str | None = None
    """The path of the installed record, if it was read."""
    unreadable: tuple[Finding, ...] = ()

    @property
    def is_complete(self) -> bool:
        has_config = self.options.has_config or bool(self.kubelet and self.kubelet.has_config)
        return has_config and not self.absent


def discover(typed: Inputs, node: NodeState) -> Source:
    """The typed input, on top of the node's. A typed file replaces all of the node's."""
    machine = node.machine
    if machine.root and not os.path.isdir(machine.root):
        cause = f"{machine.root} is not a folder"
        raise InputError(error("unreadable", cause, "name the node's root folder"))
    if typed.files:
        return read_source(typed, machine)
    if not node.stored.record:
        return attrs.evolve(_with_nodes_input(typed, node), unreadable=node.stored.faults)
    source = follow_record(node.stored.record.inputs, node, typed)
    return attrs.evolve(source, record=machine.locate(RECORDED_INPUT))


def follow_record(
    recorded: Inputs, node: NodeState, typed: Inputs, locate: Callable[[str], str] | None = None
) -> Source:
    """The input that a record stands for today. `locate` says where to open each of its paths."""
    locate = locate or node.machine.locate
    files = [locate(path) for path in recorded.files]
    directory = locate(recorded.config_dir) if recorded.config_dir and not typed.config_dir else None
    absent = tuple(path for path in (*files, directory) if path and is_absent(path))
    present = attrs.evolve(
        recorded,
        files=tuple(path for path in files if path not in absent),
        config_dir=None if directory in absent else directory,
    )
    options = typed.on_top_of(present)
    if not recorded.files:
        return _with_nodes_input(options, node, absent)
    return read_source(options, node.machine, node.kubelet if options.adds_to_kubelet else None, absent)


def _with_nodes_input(options: Inputs, node: NodeState, absent: tuple[str, ...] = ()) -> Source:
    if is_absent(config := node.machine.locate(KUBESLICE_CONFIG)):
        return read_source(options, node.machine, node.kubelet, absent)
    kubelet = node.kubelet if options.adds_to_kubelet else None
    return read_source(attrs.evolve(options, files=(config,)), node.machine, kubelet, absent)


def read_source(
    options: Inputs, machine: Machine, kubelet: NodeKubelet | None = None, absent: tuple[str, ...] = ()
) -> Source:
    """Read the files that `options` names. They add to the input of `kubelet`, if one is given."""
    layers = kubelet.layers if kubelet else read_files([machine.follow(path) for path in options.files])
    if options.config_dir:
        # The named folder takes the place of the kubelet's drop-ins, and of nothing else.
        replaced = set(layers.drop_in_files if kubelet else ()) - {layers.config_file}
        layers = layers.without(lambda file: file in replaced)
        layers.add_config_dir(machine.follow(options.config_dir), machine.follow)
    elif not (options.files or (kubelet and kubelet.has_config)):
        # No config file was found. Use the defaults of a kubelet that has one, unless only flags were given.
        loads_config = layers.loads_config or bool(options.preset) or not options.has_config
        layers = attrs.evolve(layers, loads_config=loads_config)
    if not layers.distribution.may_be_moved:
        options = attrs.evolve(options, daemons_kind="system")
    # Flags or a preset are a whole config before the node joins, when the kubelet has no files yet.
    if kubelet and not options.has_config:
        absent += kubelet.absent
    on_top = read_files([path for path in options.files if kubelet and path not in layers.files])
    return Source(options=options, layers=layers, on_top=on_top, kubelet=kubelet, absent=absent)
