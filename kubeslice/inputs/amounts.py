"""Fills in the reservations that the input leaves out. They are worked out again for each machine."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import BY_KEY, Settings, changed
from kubeslice.config.validation import parse_settings
from kubeslice.model.capacity import Capacity
from kubeslice.model.presets import PRESETS
from kubeslice.model.protection import (
    DAEMONS_ONLY,
    FORMULA,
    MEASURED,
    MEBIBYTE,
    memory_for_daemons,
    memory_to_reserve,
    most_to_fill_in,
    pids_to_reserve,
    pod_pids_limit,
)
from kubeslice.model.quantity import parse_amount

_KUBE, _SYSTEM = "kubeReserved", "systemReserved"
_POD_PIDS = "podPidsLimit"


def filled_in(settings: Settings, options: Inputs, capacity: Capacity) -> Settings:
    """`settings`, with the preset's amounts, and then with what protection still lacks."""
    settings = as_given(settings)
    pods = capacity.pod_limit(settings.max_pods or -1, settings.pods_per_core)
    if options.preset:
        preset = PRESETS[options.preset]
        settings = _add(settings, preset.key, preset.amounts(capacity, pods), f"preset {options.preset}")
    if options.fills_in and settings.protect:
        settings = _with_amounts_to_protect(settings, options, capacity, pods)
    return settings


def _with_amounts_to_protect(settings: Settings, options: Inputs, capacity: Capacity, pods: int) -> Settings:
    parsed = attrs.evolve(parse_settings(settings), daemons_kind=options.daemons_kind)
    key = parsed.daemons.key
    if not parsed.kube.amount("memory"):
        memory, origin = _memory_to_fill_in(options.filled_memory, capacity, pods)
        settings = _add(settings, key, {"memory": f"{memory // MEBIBYTE}Mi"}, origin)
    if "pid" not in {**settings.system_reserved, **settings.kube_reserved}:
        settings = _add(settings, key, {"pid": str(pids_to_reserve(capacity, pods))}, FORMULA)
    if _POD_PIDS not in settings.provenance.origins and settings.pod_pids_limit <= 0:
        left = max(0, capacity.pids - parse_settings(settings).reserved("pid").value)
        settings = _limit_pids_of_each_pod(settings, pod_pids_limit(left))
    return settings


def _memory_to_fill_in(recorded: str | None, capacity: Capacity, pods: int) -> tuple[int, str]:
    """The amount, and its origin."""
    if recorded is None:
        return memory_to_reserve(capacity, pods), FORMULA
    if recorded == DAEMONS_ONLY:
        return memory_for_daemons(capacity, pods), FORMULA
    # The disk may have moved to a smaller machine since the amount was measured.
    return min(parse_amount("memory", recorded).value, most_to_fill_in(capacity)), MEASURED


def as_given(settings: Settings) -> Settings:
    """`settings`, less the amounts that were filled in."""
    filled = settings.provenance.filled_in
    if not filled:
        return changed(settings)
    given: dict[str, object] = {
        BY_KEY[key].attribute: {
            name: text
            for name, text in getattr(settings, BY_KEY[key].attribute).items()
            if filled.get(f"{key}.{name}") != text
        }
        for key in (_KUBE, _SYSTEM)
    }
    origins = dict(settings.provenance.origins)
    if filled.get(_POD_PIDS) == str(settings.pod_pids_limit):
        given["pod_pids_limit"] = BY_KEY[_POD_PIDS].default
        del origins[_POD_PIDS]
    provenance = attrs.evolve(settings.provenance, filled_in={}, origins=origins)
    return changed(settings, **given, provenance=provenance)


def _limit_pids_of_each_pod(settings: Settings, limit: int) -> Settings:
    provenance = attrs.evolve(
        settings.provenance,
        origins={**settings.provenance.origins, _POD_PIDS: FORMULA},
        filled_in={**settings.provenance.filled_in, _POD_PIDS: str(limit)},
    )
    return changed(settings, pod_pids_limit=limit, provenance=provenance)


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
