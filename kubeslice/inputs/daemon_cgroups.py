"""Two of the kubelet's settings name the daemons' cgroups, so they have to follow when `install` moves those.

With a stale `kubeletCgroups`, the kubelet moves itself back out of the protected slice. With a stale
`--runtime-cgroups`, it drops the runtime from its statistics.
"""

from __future__ import annotations

import posixpath

import attrs

from kubeslice.boot.kubelet_route import can_add_flags
from kubeslice.config.settings import BY_KEY, Settings, changed
from kubeslice.inputs.node_state import NodeState
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.daemons import FOLLOWED, RUNTIMES
from kubeslice.model.names import SYSTEM_SLICE, SliceName


def following_daemons(settings: Settings, kubelet: NodeKubelet, home: SliceName, node: NodeState) -> Settings:
    """`settings`, with both paths corrected for the daemons' slice `home`. A typed path stays as it is."""

    def at_next_start(unit: str) -> str:
        named, _ = node.unit_files.original_slice(unit)
        return f"{(home if named == SYSTEM_SLICE else named).path}/{unit}"

    paths = {}
    if settings.kubelet_cgroups and kubelet.unit:
        paths["kubeletCgroups"] = at_next_start(kubelet.unit)
    if (runtime := posixpath.basename(settings.runtime_cgroups)) in RUNTIMES:
        # A runtime with containers moves only at the next reboot.
        paths["runtimeCgroups"] = node.cgroups_of_runtimes.get(runtime) or at_next_start(runtime)
    for key, path in paths.items() if can_add_flags(kubelet) else ():
        setting = BY_KEY[key]
        given = kubelet.given(key, setting.flag or "")
        if given and given.text == getattr(settings, setting.attribute):
            origins = {**settings.provenance.origins, key: FOLLOWED}
            provenance = attrs.evolve(settings.provenance, origins=origins)
            settings = changed(settings, **{setting.attribute: path}, provenance=provenance)
    return settings
