"""The drop-in that gives the kubelet kubeslice's settings. It holds only what the kubelet would not have."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kubeslice.boot import units
from kubeslice.boot.kubelet_route import Delivery, Route, flag_text
from kubeslice.config.export import KubeletConfiguration, flag_of
from kubeslice.config.settings import BY_KEY, FLAG_ONLY, SETTINGS, Settings
from kubeslice.findings import Finding, error
from kubeslice.inputs.amounts import as_given
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.resolve import as_kubelet_has_it, kubelets_own_settings
from kubeslice.kubelet.known_files import find_distribution
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.installed_files import KUBELET_DROP_IN

EMPTY_DROP_IN = units.KUBELET_HEADER + KubeletConfiguration({}).as_yaml()


class DropIn(NamedTuple):
    text: str
    delivery: Delivery
    result: Desired
    """What the kubelet makes of its own input together with this drop-in."""
    conflicts: tuple[Finding, ...] = ()
    """An error for each setting that would not reach the kubelet."""


def with_text(route: Route, desired: Desired, text: str) -> DropIn:
    delivery = route.deliver(text)
    return DropIn(text, delivery, as_kubelet_has_it(delivery.kubelet, desired))


def make_drop_in(route: Route, desired: Desired, *, is_image: bool = False) -> DropIn:
    """An image gets no amount that depends on the machine's size. Its first boot fills those in."""
    wanted = as_given(desired.written) if is_image else desired.written
    changes = dict(_changes(kubelets_own_settings(route.kubelet, desired), wanted))
    values = {key: value for key, value in changes.items() if key not in FLAG_ONLY}
    drop_in = with_text(route, desired, units.KUBELET_HEADER + KubeletConfiguration(values).as_yaml())
    lost = [key for key in changes if _is_lost(key, changes[key], drop_in.result.written)]
    return drop_in._replace(conflicts=tuple(_conflict(key, wanted, route) for key in lost))


def by_hand(kubelet: NodeKubelet, desired: Desired) -> str:
    """The fix where no drop-in can reach the kubelet: its settings, in the distribution's own form."""
    kubelet = kubelet.without_own_drop_in()
    changes = dict(_changes(kubelets_own_settings(kubelet, desired), desired.written))
    known = kubelet.layers.distribution
    known = known if known.kind != "kubelet" else find_distribution(kubelet.machine) or known
    whole = {key: getattr(desired.written, BY_KEY[key].attribute) for key in changes}
    then = "restart the kubelet, and install without --configure-kubelet"
    if not whole:
        return "install without --configure-kubelet"
    if kubelet.layers.documents or known.config:
        return f"put {json.dumps(whole)} into {known.settings_home}, {then}"
    flags = (f"--{BY_KEY[key].flag}={flag_text(BY_KEY[key], value)}" for key, value in whole.items())
    home = "the kubelet's flags" if known.kind == "kubelet" else known.settings_home
    return f"add {shlex.join(flags)} to {home}, {then}"


def _changes(own: Settings, wanted: Settings) -> Iterator[tuple[str, Any]]:
    """A merge patch from `own` to `wanted`. Maps merge by key, and null deletes an entry."""
    for setting in SETTINGS:
        had, gets = getattr(own, setting.attribute), getattr(wanted, setting.attribute)
        if had != gets and isinstance(gets, Mapping):
            entries = {name: gets.get(name) for name in {**gets, **had} if gets.get(name) != had.get(name)}
            yield setting.key, entries
        elif setting.key == "enforceNodeAllocatable" and not gets:
            yield setting.key, ["none"]  # The kubelet loses an empty list when it merges drop-ins.
        elif had != gets:
            yield setting.key, gets


def _is_lost(key: str, change: Any, result: Settings) -> bool:
    value = getattr(result, BY_KEY[key].attribute)
    if isinstance(change, Mapping):
        return any(value.get(name) != entry for name, entry in change.items())
    if key == "enforceNodeAllocatable":
        return set(change) - {"none"} != set(value) - {"none"}
    return bool(tuple(change) != value if isinstance(change, list) else change != value)


def _conflict(key: str, wanted: Settings, route: Route) -> Finding:
    setting, layers = BY_KEY[key], route.kubelet.layers
    if key in FLAG_ONLY:
        flag = flag_of(setting, getattr(wanted, setting.attribute))
        return error("kubelet-not-configurable", f"the kubelet takes {key} only as a flag", f"give it {flag}")
    rivals = [(flag.origin, f"--{flag.name}") for flag in layers.flags if flag.name == setting.flag]
    rivals += (
        (found.block.place(found.file, key), key)
        for found in reversed(layers.drop_ins)
        if key in found.block and route.reads_drop_in and not found.file.endswith(KUBELET_DROP_IN)
    )
    if not rivals:
        cause = f"this kubelet reads no drop-ins, and has no flag for {key}"
        return error("kubelet-not-configurable", cause, f"put {key} into its own config file")
    place, what = rivals[0]
    cause = f"{place}: {what} overrides what kubeslice would give the kubelet"
    return error("kubelet-not-configurable", cause, f"remove {what} there, and install again")
