"""Tells whether a node's pods are on the cgroupfs driver, whatever the config says."""

from __future__ import annotations

import os

from kubeslice.findings import Finding, error
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.model.parsed_settings import ParsedSettings


def find_cgroupfs_pods(cgroups: Cgroups, settings: ParsedSettings) -> list[Finding]:
    """On that driver the kubelet makes a plain `kubepods` directory, in which no slice has any effect."""
    root = settings.root.stem.replace("-", "/").replace("_", "-")
    folder = cgroups.directory("memory", f"/{root}/kubepods".replace("//", "/"))
    if not os.path.isdir(folder):
        return []
    cause = f"{folder} exists, so the kubelet runs on the cgroupfs driver and its pods are in no slice"
    fix = (
        "give the runtime the systemd driver, which the kubelet follows from 1.31, "
        "and set cgroupDriver: systemd; then drain the node and reboot"
    )
    return [error("runtime-cgroupfs", cause, fix)]
