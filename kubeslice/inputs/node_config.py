"""`NodeConfig`, and the functions that load one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.export import kubelet_dropin
from kubeslice.config.settings import Settings, fields_of
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import error, errors_in
from kubeslice.inputs.amounts import filled_in
from kubeslice.inputs.discovery import discover, read_source
from kubeslice.inputs.evaluate import merged_settings
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.kubelet_versions import parse_version


@attrs.frozen(kw_only=True)
class NodeConfig(Settings):
    """A node's kubelet settings, under their names in snake case. Raises `InputError` with every fault.

    It cannot be changed, and neither can the maps in it. `attrs.evolve` makes a changed copy.
    """

    options: Inputs = attrs.field(factory=Inputs, eq=False, repr=False)
    typed: Inputs | None = attrs.field(default=None, eq=False, repr=False)
    """The loading functions keep kubeslice's options in these two. See the same fields of `Desired`."""

    def __attrs_post_init__(self) -> None:
        findings = parse_settings(self).findings
        if errors_in(findings):
            raise InputError(*findings)

    def to_kubelet_yaml(self, *, kubelet_version: str | None = None) -> str:
        """A KubeletConfiguration with these settings: what `kubeslice plan --kubelet-config` prints.

        It serves as a drop-in or as a whole file. `kubelet_version` defaults to that of the local kubelet.
        """
        version = NodeState(stated_version=parse_version(kubelet_version)).kubelet_version
        return kubelet_dropin(self, attrs.evolve(parse_settings(self), kubelet_version=version)).as_yaml()


def load_config(
    *paths: str | os.PathLike[str],
    config_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    protect: bool | Literal["full"] = False,
    preset: str | None = None,
) -> NodeConfig:
    """Read `paths` (`-` is standard input), the drop-ins in `config_dir` and `flags`, as the kubelet would.

    `flags` is an argument list, such as `["--kube-reserved", "memory=1Gi"]`. `preset` fills in the
    reservations that are left out. Nothing else is read. Raises `InputError` with every fault.
    """
    inputs = Inputs.from_python(paths, config_dir, flags, protect=protect, preset=preset)
    if not inputs.has_config:
        fix = 'pass a file, such as "/var/lib/kubelet/config.yaml", or call load_node_config()'
        raise InputError(error("no-input", "load_config was given nothing to read", fix))
    source = read_source(inputs, Machine())
    return _checked(merged_settings(source), source.options, inputs, Machine())


def load_node_config(root: str | os.PathLike[str] = "") -> NodeConfig:
    """The config that the command line finds with no arguments, on the node whose file system is at `root`.

    If the node has no config, or a recorded file is absent, applying the result changes no existing limit.
    Raises `InputError` with every fault.
    """
    node = NodeState(Machine.at(root))
    source = discover(Inputs(), node)
    return _checked(merged_settings(source, node), source.options, Inputs(), node.machine)


def _checked(settings: Settings, options: Inputs, typed: Inputs, machine: Machine) -> NodeConfig:
    """The capacity is read only to fill in amounts, so that a config for another machine loads anywhere."""
    if options.preset or options.fills_in:
        settings = filled_in(settings, options, machine.capacity(options.capacity))
    return NodeConfig(**fields_of(settings), options=options, typed=typed)
