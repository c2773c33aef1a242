"""Fills in the reservations that the input leaves out. They are worked out again for each machine."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.config.settings import BY_KEY, Settings, changed
from kubeslice.model.capacity import Capacity
from kubeslice.model.plan import pod_limit
from kubeslice.model.presets import PRESETS
from kubeslice.model.protection import FORMULA, amounts_to_protect

_KUBE, _SYSTEM = "kubeReserved", "systemReserved"


def filled_in(settings: Settings, capacity: Capacity) -> Settings:
    """`settings`, with their preset's amounts, and then with what protection still lacks."""
    settings, provenance = as_given(settings), settings.provenance
    pods = pod_limit(settings.max_pods or -1, settings.pods_per_core, capacity)
    if provenance.preset:
        preset = PRESETS[provenance.preset]
        settings = _add(settings, preset.key, preset.amounts(capacity, pods), f"preset {provenance.preset}")
    if provenance.fills_in and settings.protect:
        reserved = {**settings.system_reserved, **settings.kube_reserved}
        missing = {
            name: text for name, text in amounts_to_protect(capacity, pods).items() if name not in reserved
        }
        # Where only the system has memory reserved, as on OpenShift, that reservation is the daemons' too.
        is_system = "memory" in settings.system_reserved and "memory" not in settings.kube_reserved
        settings = _add(settings, _SYSTEM if is_system else _KUBE, missing, FORMULA)
    return settings


def as_given(settings: Settings) -> Settings:
    """`settings`, less the amounts that were filled in."""
    filled = settings.provenance.filled_in
    if not filled:
        return settings
    given = {
        BY_KEY[key].attribute: {
            name: text
            for name, text in getattr(settings, BY_KEY[key].attribute).items()
            if filled.get(f"{key}.{name}") != text
        }
        for key in (_KUBE, _SYSTEM)
    }
    return changed(settings, **given, provenance=attrs.evolve(settings.provenance, filled_in={}))


def _add(settings: Settings, key: str, amounts: Mapping[str, str], origin: str) -> Settings:
    attribute, provenance = BY_KEY[key].attribute, settings.provenance
    given = getattr(settings, attribute)
    added = {f"{key}.{name}": text for name, text in amounts.items() if name not in given}
    provenance = attrs.evolve(
        provenance,
        origins={**dict.fromkeys([key, *added] if added else (), origin), **provenance.origins},
        filled_in={**provenance.filled_in, **added},
    )
    return changed(settings, **{attribute: {**amounts, **given}}, provenance=provenance)
