"""`NodeConfig`, and the functions that load one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.export import kubelet_dropin
from kubeslice.config.settings import Settings
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import error, errors_in
from kubeslice.inputs.amounts import filled_in
from kubeslice.inputs.discovery import Found, discover
from kubeslice.inputs.resolve import read_settings
from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.program import node_kubelet_version
from kubeslice.model.kubelet_versions import parse_version


@attrs.frozen(kw_only=True)
class NodeConfig(Settings):
    """A node's kubelet settings, under their names in snake case. Raises `InputError` with every fault.

    It cannot be changed, and neither can the maps in it. `attrs.evolve` makes a changed copy.
    """

    def __attrs_post_init__(self) -> None:
        findings = parse_settings(self).findings
        if errors_in(findings):
            raise InputError(*findings)

    def to_kubelet_yaml(
        self, *, cgroup_version: Literal[1, 2] | None = None, kubelet_version: str | None = None
    ) -> str:
        """A KubeletConfiguration with these settings: what `kubeslice plan --kubelet-config` prints.

        It serves as a drop-in or as a whole file, on either `cgroup_version`. `kubelet_version` defaults to
        that of this machine's kubelet.
        """
        machine = Machine()
        version = parse_version(kubelet_version) or node_kubelet_version(machine)
        settings = parse_settings(self).for_kubelet(version)
        return kubelet_dropin(self, settings).as_yaml()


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
    return _checked(read_settings(Found(inputs), inputs), Machine())


def load_node_config(root: str | os.PathLike[str] = "") -> NodeConfig:
    """The config that the command line finds with no arguments, on the node whose file system is at `root`.

    If the node has no config, or a recorded file is absent, applying the result changes no existing limit.
    Raises `InputError` with every fault.
    """
    machine = Machine.at(root)
    return _checked(read_settings(discover(Inputs(), machine), Inputs(), machine), machine)


def _checked(settings: Settings, machine: Machine) -> NodeConfig:
    """The capacity is read only to fill in amounts, so that a config for another machine loads anywhere."""
    if settings.provenance.preset or settings.provenance.fills_in:
        settings = filled_in(settings, machine.capacity(settings.provenance.capacity))
    return NodeConfig(**attrs.asdict(settings, recurse=False))
