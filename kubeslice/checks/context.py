"""What the checks are given."""

from __future__ import annotations

import attrs

from kubeslice.boot.files import Installation
from kubeslice.checks.drop_ins import DropIns
from kubeslice.host.host import Host
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.kernel.processes import has_shims
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.daemons import DAEMONS, KUBELET, RUNTIMES
from kubeslice.model.names import SliceName
from kubeslice.model.parsed_settings import KubeletVersion, ParsedSettings
from kubeslice.model.target import Target
from kubeslice.model.tree import SliceTree


@attrs.frozen
class CheckContext:
    """For the checks that need only files."""

    desired: Desired
    """The input that is checked."""
    target: Target
    kubelet: NodeKubelet | None = None
    kubelets_input: Desired | None = None
    """None if there is no kubelet, or its input is not there yet."""

    def for_kubelet(self, version: KubeletVersion | None) -> CheckContext:
        kubelets_input = self.kubelets_input and self.kubelets_input.for_kubelet(version)
        return attrs.evolve(self, desired=self.desired.for_kubelet(version), kubelets_input=kubelets_input)

    @property
    def unit(self) -> str:
        return (self.kubelet and self.kubelet.unit) or KUBELET

    @property
    def settings(self) -> ParsedSettings:
        """The kubelet's settings if they are known, and otherwise the checked ones."""
        return (self.kubelets_input or self.desired).settings


@attrs.frozen(kw_only=True)
class BusContext(CheckContext):
    """For the checks that ask systemd too."""

    host: Host
    tree: SliceTree
    unit_files: UnitFiles
    """The unit files of this systemd, which may be a user's or a sandbox's."""
    drop_ins: DropIns

    @classmethod
    async def of(cls, context: CheckContext, host: Host) -> BusContext:
        desired, unit_path = context.desired, await host.manager.manager_property("UnitPath")
        unit_files = UnitFiles(desired.machine, unit_path)
        return cls(
            **attrs.asdict(context, recurse=False),
            host=host,
            tree=desired.tree_for(host.cgroups.version),
            unit_files=unit_files,
            drop_ins=DropIns(desired.machine.root, unit_path, unit_files),
        )

    @property
    def installed(self) -> Installation:
        return self.desired.node.installed

    @property
    def daemons(self) -> list[str]:
        """The services that always get a drop-in from `install` on this node."""
        return list(dict.fromkeys([*DAEMONS, self.unit]))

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
        return self.target.kubeslice("apply", *self.desired.arguments)

    def systemctl(self, *words: str) -> str:
        return self.target.systemctl(*words)

    def restart_after(self, command: str, service: str) -> str:
        """The fix that runs `command`, and then starts the service anew without ending a container."""
        if service in RUNTIMES and self.host.is_node and has_shims(self.host.machine):
            return f"run `{command}`, and reboot when it suits, since a restart can end containers"
        return f"run `{command} && {self.systemctl('restart', service)}`"
