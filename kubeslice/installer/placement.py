"""Which slice each service goes into."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from kubeslice.boot.units import is_service
from kubeslice.findings import Finding, error, info
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.inputs.node_state import NodeState
from kubeslice.model.daemons import DAEMONS, KUBELET, WHY_NOT_MOVED
from kubeslice.model.distributions import may_be_moved
from kubeslice.model.names import SYSTEM_SLICE, SliceName

Placed = dict[str, Optional[SliceName]]
"""The slice of each service that gets a drop-in. None if the drop-in does not move it."""


def kubelet_services(node: NodeState) -> list[str]:
    # systemd accepts odd names, but only those that could be given as --service become a folder's name.
    return list(filter(is_service, node.kubelet.units if node.kubelet else ()))


def place(others: Iterable[str], desired: Desired) -> tuple[Placed, list[Finding]]:
    """Choose a slice for the kubelet, each runtime, and each service in `others`."""
    node = desired.node
    moved, home = node.installed.services, desired.settings.daemons.slice
    if desired.mode is ApplyMode.CREATE_ONLY:  # Input that is absent moves nothing.
        home = moved.get(KUBELET) or home
    placed: Placed = dict.fromkeys([*DAEMONS, *kubelet_services(node), *others], home)
    findings = []
    for name in placed:
        original, line = node.unit_files.original_slice(name)
        if not may_be_moved(name):
            placed[name] = None
            if home != SYSTEM_SLICE:
                cause = f"{name} is ordered after the boot unit, but is not moved into {home}"
                findings.append(info("daemon-outside-slice", cause, WHY_NOT_MOVED, name))
        elif original == SYSTEM_SLICE:
            continue
        elif desired.settings.protect and moved.get(name) and not home.contains(original):
            continue  # It was moved earlier, and moving back would end its protection.
        elif home.contains(original):
            placed[name] = original
        else:
            placed[name] = None
            cause = f"{line}: {name} has a slice of its own, {original}"
            fix = "delete that line"
            # On kind, the kubelet's slice holds the pods too.
            if not original.contains(desired.settings.kubepods):
                fix = f"add --kube-reserved-cgroup={original.path}, or {fix}"
            if desired.settings.protect:
                findings.append(error("own-slice", f"{cause}, which protection would not reach", fix, name))
            else:
                findings.append(info("own-slice", f"{cause}, and stays there", "", name))
    return placed, findings
