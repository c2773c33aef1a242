"""`install --configure-kubelet`: the files that the kubelet needs, once they are known to be safe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubeslice.boot.files import FileChange
from kubeslice.boot.kubelet_drop_in import make_drop_in
from kubeslice.boot.kubelet_route import Route
from kubeslice.boot.units import CONFIG_DIR_DROP_IN
from kubeslice.checks.proposal import check_proposal
from kubeslice.errors import RefusedError
from kubeslice.findings import Finding, errors_in
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_kubelet import NodeKubelet
from kubeslice.inputs.resolve import kubelets_own_settings, on_machine
from kubeslice.model.plan import Allocatable, allocatable


class KubeletChange(NamedTuple):
    files: dict[str, str]
    before: Allocatable | None = None
    after: Allocatable | None = None
    findings: Sequence[Finding] = ()


def configure(route: Route, desired: Desired, *, is_image: bool) -> KubeletChange:
    """Raises `RefusedError` if the kubelet would not get the settings, or would not start with them."""
    kubelet = route.kubelet
    text, proposed, findings = make_drop_in(desired, route.drop_in, with_preset=not is_image)
    present = on_machine(kubelets_own_settings(kubelet, desired), desired.machine, desired.capacity)
    if not (findings or is_image):
        findings = check_proposal(kubelet, present, proposed)
    if errors_in(findings):
        raise RefusedError(*dict.fromkeys(findings))
    before, after = (None if is_image else allocatable(found.tree()) for found in (present, proposed))
    return KubeletChange({route.drop_in: text, **route.unit_files}, before, after, findings)


def needs_restart(kubelet: NodeKubelet, drop_ins: Sequence[str], changes: Sequence[FileChange]) -> bool:
    """Whether a running kubelet lacks what these changes, or those of an earlier run, give it."""
    if any(change.path in drop_ins or change.path.endswith(CONFIG_DIR_DROP_IN) for change in changes):
        return True
    process = kubelet.process
    return bool(process and any(map(process.is_older_than, map(kubelet.machine.locate, drop_ins))))
