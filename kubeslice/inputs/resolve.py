"""The one way from input to what is wanted."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.config.settings import Settings
from kubeslice.config.validation import parse_settings
from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import error, quoted
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.presets import PRESETS
from kubeslice.model.quantity import ceil_div
from kubeslice.model.syntax import parse_choice
from kubeslice.model.tree import SliceTree


def with_preset(settings: Settings, name: str, capacity: Capacity) -> Settings:
    """`settings`, with the preset's amount for each resource that its reservation leaves out."""
    try:
        preset = PRESETS[parse_choice(name, PRESETS)]
    except BadValueError as fault:
        raise InputError(fault.at("preset")) from None
    max_pods = max(0, settings.max_pods)
    if settings.pods_per_core > 0:
        max_pods = min(max_pods, settings.pods_per_core * ceil_div(capacity.cpu_millis, 1000))
    given = settings.kube_reserved if preset.kind == "kube" else settings.system_reserved
    filled = {key: text for key, text in preset.amounts(capacity, max_pods).items() if key not in given}
    origins = dict.fromkeys((preset.key, *(f"{preset.key}.{key}" for key in filled)), f"preset {name}")
    provenance = attrs.evolve(settings.provenance, origins={**origins, **settings.provenance.origins})
    if preset.kind == "kube":
        return attrs.evolve(settings, provenance=provenance, kube_reserved={**filled, **given})
    return attrs.evolve(settings, provenance=provenance, system_reserved={**filled, **given})


def lay_out(
    config: Settings | None,
    machine: Machine,
    capacity: Mapping[str, object] | None,
    version: CgroupVersion | None,
) -> SliceTree:
    if not isinstance(config, (Settings, type(None))):
        cause = f"the config is {quoted(config)}, not a NodeConfig"
        raise InputError(error("bad-value", cause, "pass load_config(path) or NodeConfig(...)"))
    if version not in (None, 1, 2):
        raise InputError(error("bad-value", f"cgroup_version is {quoted(version)}", "pass 1 or 2"))
    settings = parse_settings(config or Settings())
    return SliceTree(
        settings, machine.capacity(capacity), version or machine.cgroup_version, machine.page_size
    )
