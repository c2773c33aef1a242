"""What every check is given."""

from __future__ import annotations

from pathlib import Path

import attrs

from kubeslice.boot.files import Installation
from kubeslice.checks.drop_ins import DropIns
from kubeslice.checks.kubelet import KubeletContext
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.kernel.processes import has_shims
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.daemons import DAEMONS, KUBELET, RUNTIMES
from kubeslice.model.names import SliceName
from kubeslice.model.tree import SliceTree


@attrs.frozen
class CheckContext:
    desired: Desired
    kubelet: KubeletContext
    host: Host
    tree: SliceTree
    unit_files: UnitFiles
    drop_ins: DropIns
    installed: Installation

    @classmethod
    async def gather(cls, kubelet: KubeletContext, host: Host) -> CheckContext:
        desired, unit_path = kubelet.checked, await host.manager.own_property("UnitPath")
        root, unit_files = desired.machine.root, UnitFiles(desired.machine, unit_path)
        drop_ins, installed = (
            DropIns(root, unit_path, unit_files),
            Installation(Path(root or "/"), kubelet.found.drop_in_folder if kubelet.found else None),
        )
        return cls(
            desired, kubelet, host, desired.tree(host.cgroups.version), unit_files, drop_ins, installed
        )

    @property
    def daemons(self) -> list[str]:
        """The services that `install` always serves on this node."""
        return list(dict.fromkeys([*DAEMONS, self.kubelet.unit]))

    @property
    def compares_limits(self) -> bool:
        return self.desired.mode is ApplyMode.ALL_LIMITS

    @property
    def daemons_slice(self) -> SliceName:
        """The kube-reserved slice. Until there is a config, it is the one that was installed."""
        installed = self.installed.services.get(KUBELET) if self.host.is_node else None
        is_known = self.desired.settings.provenance.is_complete
        return installed if installed and not is_known else self.desired.settings.daemons.slice

    @property
    def apply_command(self) -> str:
        return self.host.target.kubeslice("apply", *self.desired.arguments)

    def systemctl(self, *words: str) -> str:
        return self.host.target.systemctl(*words)

    def restart_after(self, command: str, service: str) -> str:
        """The fix that runs `command`, and then starts the service anew without ending a container."""
        if service in RUNTIMES and self.host.is_node and has_shims(self.host.machine):
            return f"run `{command}`, and reboot when it suits, since a restart can end containers"
        return f"run `{command} && {self.systemctl('restart', service)}`"
