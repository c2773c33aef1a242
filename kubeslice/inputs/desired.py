"""What one input asks for on one node. `evaluate` makes it, and everything else works from it."""

from __future__ import annotations

import enum
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, quoted
from kubeslice.formats.text import STDIN
from kubeslice.inputs.discovery import KUBESLICE_CONFIG
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults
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
    node: NodeState
    options: Inputs
    """kubeslice's options, recorded and typed."""
    written: Settings
    """The kubelet's settings that result from the input, in the form that a config file has."""
    tree: SliceTree
    errors: tuple[Finding, ...]
    typed: Inputs | None = None
    """What the caller named. None for a config that was made or changed in Python."""
    kubelet: NodeKubelet | None = None
    """The kubelet whose input this is, or builds on."""

    @property
    def settings(self) -> ParsedSettings:
        return self.tree.settings

    @property
    def capacity(self) -> Capacity:
        return self.tree.capacity

    @property
    def machine(self) -> Machine:
        return self.node.machine

    @property
    def files(self) -> tuple[str, ...]:
        return self.written.provenance.files

    @property
    def unreadable(self) -> tuple[Finding, ...]:
        return self.written.provenance.unreadable

    @property
    def is_discovered(self) -> bool:
        """Whether all of the input was found on the node, with nothing typed or changed, as at boot."""
        return self.typed == Inputs()

    @property
    def mode(self) -> ApplyMode:
        if self.errors:
            return ApplyMode.NAMES_ONLY
        return ApplyMode.ALL_LIMITS if self.written.provenance.is_complete else ApplyMode.CREATE_ONLY

    @property
    def arguments(self) -> tuple[str, ...]:
        """The input as it was typed, for the commands that fixes suggest."""
        return self.typed.as_arguments() if self.typed else ()

    def install_command(self, *extra: str) -> str:
        """The command that makes this input permanent. It only adds to what is installed."""
        words, root = list(dict.fromkeys([*self.arguments, *extra])), self.machine.root
        if self.machine.is_image:  # Nothing runs in an image, and its nodes may have any size.
            words = [
                f"--root={root}",
                *(word for word in words if not word.startswith(("--restart", "--capacity"))),
            ]
        # Standard input cannot be read again at boot.
        saved = {f"--config={STDIN}": f"--config={KUBESLICE_CONFIG}"}
        command = shlex.join(["kubeslice", "install", *(saved.get(word, word) for word in words)])
        if saved.keys() & words:
            return f"install -D -m 644 YOUR-CONFIG {shlex.quote(root + KUBESLICE_CONFIG)} && {command}"
        return command

    def tree_for(self, cgroup_version: CgroupVersion | None) -> SliceTree:
        """The slices on another version of cgroups, as a private systemd may have. None is the node's."""
        if cgroup_version not in (None, 1, 2):
            raise bad_argument(f"cgroup_version is {quoted(cgroup_version)}", "pass 1 or 2")
        return attrs.evolve(self.tree, version=cgroup_version or self.tree.version)

    def for_kubelet(self, version: KubeletVersion | None) -> Desired:
        """A copy for a kubelet of this version. That changes warnings and advice, and never a slice."""
        settings = attrs.evolve(self.settings, kubelet_version=version)
        return attrs.evolve(self, tree=attrs.evolve(self.tree, settings=settings))

    def with_errors(self, errors: Iterable[Finding]) -> Desired:
        return attrs.evolve(self, errors=(*self.errors, *errors))

    def raise_if_invalid(self, *, keep_going: bool = False) -> None:
        """With `keep_going` it raises only for a kubelet on cgroupfs, which uses no slices at all."""
        if self.errors and (not keep_going or any(fault.code == "cgroupfs-driver" for fault in self.errors)):
            raise InputError(*dict.fromkeys((*find_faults(self.tree), *self.errors)))

    def raise_if_unreadable(self) -> None:
        if self.unreadable:
            raise InputError(*self.unreadable)
