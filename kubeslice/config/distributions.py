"""The defaults of the programs that hold a kubelet, where they differ from the kubelet's own."""

from __future__ import annotations

from collections.abc import Mapping

from kubeslice.config.file_kinds import Document
from kubeslice.formats.yaml_json import LocatedMap

_K3S = LocatedMap(
    evictionHard=LocatedMap({"imagefs.available": "5%", "nodefs.available": "5%"}),
    evictionMinimumReclaim=LocatedMap({"imagefs.available": "10%", "nodefs.available": "10%"}),
    failSwapOn=False,
    cgroupDriver="systemd",
)
_CGROUPFS = LocatedMap(cgroupDriver="cgroupfs", failSwapOn=False)

DEFAULTS: Mapping[str, Document] = {
    "k3s": Document(_K3S, "k3s's defaults", "fragment"),
    "rke2": Document(_K3S, "RKE2's defaults", "fragment"),
    "k0s": Document(_CGROUPFS, "k0s's defaults", "fragment"),
    "kubelite": Document(_CGROUPFS, "MicroK8s's defaults", "fragment"),
}
"""By `Command.kind`."""
