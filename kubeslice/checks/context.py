"""What was asked of `check`, and what all of its parts need to know."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

import attrs

from kubeslice.boot.files import Installation
from kubeslice.checks.drop_ins import DropIns
from kubeslice.config.settings import Settings
from kubeslice.host.host import Host
from kubeslice.kernel.machine import Machine
from kubeslice.model.daemons import DAEMONS, KUBELET
from kubeslice.model.names import SliceName
from kubeslice.model.tree import SliceTree


@attrs.frozen
class Case:
    settings: Settings
    machine: Machine
    capacity: Mapping[str, object] | None
    configured: bool = True
    """False if there was no input, and `settings` are mere defaults."""
    arguments: tuple[str, ...] = ()
    """The input as a command line, so that a fix can be pasted."""
    user: bool = False


@attrs.frozen
class CheckContext:
    case: Case
    host: Host
    tree: SliceTree
    compares_limits: bool
    drop_ins: DropIns
    installed: Installation

    @classmethod
    async def survey(cls, case: Case, host: Host, tree: SliceTree, *, compares_limits: bool) -> CheckContext:
        drop_ins = DropIns(case.machine.root, await host.manager.own_property("UnitPath"))
        return cls(case, host, tree, compares_limits, drop_ins, Installation(Path(case.machine.root or "/")))

    @property
    def is_node(self) -> bool:
        """Whether the files in /etc are this systemd's concern."""
        return self.host.is_system or bool(self.case.machine.root)

    @property
    def daemons_slice(self) -> SliceName:
        """The kube-reserved slice. Until there is a config, it is the one that was installed."""
        installed = self.installed.services.get(KUBELET) if self.is_node else None
        return installed if installed and not self.case.configured else self.tree.settings.kube.slice

    @property
    def apply_command(self) -> str:
        return shlex.join(["kubeslice", "apply", *["--user"] * self.case.user, *self.case.arguments])

    @property
    def install_command(self) -> str:
        words = ["kubeslice", "install", *self.case.arguments]
        if self.case.arguments:  # --config starts afresh, so what is to stay has to be named again
            words += [f"--service={name}" for name in self.installed.services if name not in DAEMONS]
            words += ["--timer"] * self.installed.has_timer
        return shlex.join(words)

    def systemctl(self, *words: str) -> str:
        return shlex.join(["systemctl", *["--user"] * self.case.user, *words])
