"""The settings that kubeslice gives the kubelet: only those that it would not have anyway."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from kubeslice.boot.kubelet_route import Route
from kubeslice.config.flags import as_flag
from kubeslice.config.settings import BY_KEY, FLAG_ONLY, SETTINGS, Settings
from kubeslice.findings import Finding, error
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import as_kubelet_has_it
from kubeslice.kubelet.known_files import find_distribution

Patch = Mapping[str, Any]
"""Changes to the kubelet's config, by their keys. Maps merge by key, and None deletes an entry."""


def patch_between(original: Settings, wanted: Settings) -> Patch:
    patch: dict[str, Any] = {}
    for setting in SETTINGS:
        had, gets = getattr(original, setting.attribute), getattr(wanted, setting.attribute)
        if had != gets and isinstance(gets, Mapping):
            patch[setting.key] = {
                name: gets.get(name) for name in {**gets, **had} if gets.get(name) != had.get(name)
            }
        elif setting.key == "enforceNodeAllocatable" and not gets:
            patch[setting.key] = ["none"]  # The kubelet loses an empty list when it merges drop-ins.
        elif had != gets:
            patch[setting.key] = gets
    return patch


def with_drop_in(route: Route, text: str, desired: Desired) -> Desired:
    """What the kubelet makes of its own input together with this drop-in."""
    return as_kubelet_has_it(route.deliver(text), desired.node, desired.options)


def find_conflicts(patch: Patch, result: Desired, route: Route) -> Iterator[Finding]:
    """An error for each setting of the patch that is not in the kubelet's `result`."""
    return (
        _conflict(key, change, route)
        for key, change in patch.items()
        if _is_lost(key, change, result.written)
    )


def by_hand(original: Desired, desired: Desired) -> str:
    """The fix where no drop-in can reach the kubelet: which settings to add by hand, and where."""
    assert original.kubelet
    layers = original.kubelet.layers
    known = layers.distribution
    known = known if known.kind != "kubelet" else find_distribution(original.machine) or known
    keys = patch_between(original.written, desired.written)
    whole = {key: getattr(desired.written, BY_KEY[key].attribute) for key in keys}
    then = "restart the kubelet, and install without --configure-kubelet"
    if not whole:
        return "install without --configure-kubelet"
    if layers.documents or known.config:
        return f"put {json.dumps(whole)} into {known.settings_home}, {then}"
    flags = (as_flag(key, value).text for key, value in whole.items())
    home = "the kubelet's flags" if known.kind == "kubelet" else known.settings_home
    return f"add {shlex.join(flags)} to {home}, {then}"


def _is_lost(key: str, change: Any, result: Settings) -> bool:
    value = getattr(result, BY_KEY[key].attribute)
    if isinstance(change, Mapping):
        return any(value.get(name) != entry for name, entry in change.items())
    if key == "enforceNodeAllocatable":
        return set(change) - {"none"} != set(value) - {"none"}
    return bool(tuple(change) != value if isinstance(change, list) else change != value)


def _conflict(key: str, change: Any, route: Route) -> Finding:
    layers = route.kubelet.layers
    if key in FLAG_ONLY:
        flag = shlex.quote(as_flag(key, change).text)
        return error("kubelet-not-configurable", f"the kubelet takes {key} only as a flag", f"give it {flag}")
    rivals = [(flag.origin, f"--{flag.name}") for flag in layers.flags if flag.name == BY_KEY[key].flag]
    rivals += (
        (document.block.place(document.file, key), key)
        for document in reversed(layers.drop_ins)
        if key in document.block and route.reads_drop_in
    )
    if not rivals:
        cause = f"this kubelet reads no drop-ins, and has no flag for {key}"
        return error("kubelet-not-configurable", cause, f"put {key} into its own config file")
    place, what = rivals[0]
    cause = f"{place}: {what} overrides what kubeslice would give the kubelet"
    return error("kubelet-not-configurable", cause, f"remove {what} there, and install again")
