"""Corrects the kubelet's two settings that name a daemon's cgroup, since `install` moves the daemons.

With a stale `kubeletCgroups`, the kubelet moves itself back out of the protected slice. With a stale
`--runtime-cgroups`, it drops the runtime from its statistics.
"""

from __future__ import annotations

import posixpath

import attrs

from kubeslice.boot.kubelet_route import can_add_flags
from kubeslice.config.settings import BY_KEY, Settings, changed
from kubeslice.inputs.discovery import Source
from kubeslice.inputs.node_state import NodeState
from kubeslice.model.daemons import FOLLOWED, RUNTIMES, literal_path
from kubeslice.model.names import SYSTEM_SLICE, SliceName


def following_daemons(settings: Settings, source: Source, home: SliceName, node: NodeState) -> Settings:
    """`settings`, with both paths corrected for the daemons' slice `home`. A typed path stays as it is."""
    kubelet = source.kubelet
    if not (kubelet and source.options.kubelet_drop_in and can_add_flags(kubelet)):
        return settings

    def cgroup_at_next_start(unit: str) -> str:
        original, _ = node.unit_files.original_slice(unit)
        planned = home if original == SYSTEM_SLICE else original
        # Without a record, this is `install`, which is about to replace the installed slice.
        installed = node.installed.services.get(unit) if source.record else None
        return f"{(installed or planned).path}/{unit}"

    paths = {}
    if settings.kubelet_cgroups and kubelet.unit:
        paths["kubeletCgroups"] = cgroup_at_next_start(kubelet.unit)
    if (runtime := posixpath.basename(literal_path(settings.runtime_cgroups))) in RUNTIMES:
        # A runtime with containers moves only at the next reboot.
        paths["runtimeCgroups"] = node.cgroups_of_runtimes.get(runtime) or cgroup_at_next_start(runtime)
    for key, path in paths.items():
        setting = BY_KEY[key]
        given = kubelet.given(key, setting.flag or "")
        if given and given.text == getattr(settings, setting.attribute):
            origins = {**settings.provenance.origins, key: FOLLOWED}
            provenance = attrs.evolve(settings.provenance, origins=origins)
            settings = changed(settings, **{setting.attribute: path}, provenance=provenance)
    return settings
