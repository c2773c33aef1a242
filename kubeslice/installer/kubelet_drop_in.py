"""The drop-in that gives the kubelet kubeslice's settings. It holds only what the kubelet would not have."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import attrs

from kubeslice.boot import units
from kubeslice.config.export import KubeletConfiguration, flag_of
from kubeslice.config.file_kinds import Document
from kubeslice.config.settings import BY_KEY, FLAG_ONLY, OWN_DROP_IN, SETTINGS, Settings
from kubeslice.findings import Finding, error
from kubeslice.formats.yaml_json import LocatedMap, parse_documents
from kubeslice.inputs.amounts import as_given
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_kubelet import NodeKubelet
from kubeslice.inputs.resolve import kubelets_own_settings, on_machine

EMPTY_DROP_IN = units.KUBELET_HEADER + KubeletConfiguration({}).as_yaml()


class DropIn(NamedTuple):
    text: str
    result: Desired
    """What the kubelet makes of its own input together with this drop-in."""
    conflicts: list[Finding]
    """An error for each setting that would not reach the kubelet."""
    deletions: list[str]
    """The entries of the kubelet's own maps that it takes away, such as `kubeReserved.cpu`."""


def make_drop_in(desired: Desired, path: str, *, with_preset: bool = True) -> DropIn:
    """`with_preset` is False for an image, whose machine's size is not known until its first boot."""
    machine, wanted = desired.machine, desired.written
    own, kubelet = without_drop_in(desired)
    changes = dict(_changes(own, wanted if with_preset else as_given(wanted)))
    values = {key: value for key, value in changes.items() if key not in FLAG_ONLY}
    text = units.KUBELET_HEADER + KubeletConfiguration(values).as_yaml()

    place = machine.locate(path)
    document = Document(cast(LocatedMap, parse_documents(text, place)[0]), place, "kubelet")
    layers = kubelet.layers
    later = [found for found in layers.drop_ins if _is_read_after(found.file, place)]
    earlier = [found for found in layers.drop_ins if not _is_read_after(found.file, place)]
    with_ours = attrs.evolve(layers, drop_ins=[*earlier, document, *later], has_config_dir=True)
    result = kubelets_own_settings(attrs.evolve(kubelet, layers=with_ours), desired)
    lost = [key for key in changes if _is_lost(key, changes[key], result)]
    conflicts = [_conflict(key, wanted, result, layers.drop_ins) for key in lost]
    maps = {key: value for key, value in values.items() if isinstance(value, Mapping)}
    deletions = [f"{key}.{name}" for key in maps for name, entry in maps[key].items() if entry is None]
    return DropIn(text, on_machine(result, machine, desired.capacity), conflicts, deletions)


def without_drop_in(desired: Desired) -> tuple[Settings, NodeKubelet]:
    """The kubelet and its settings, as they would be if kubeslice had not configured it."""
    machine = desired.machine
    kubelet = (desired.find_kubelet() or NodeKubelet(machine, None)).without_own_drop_in()
    return kubelets_own_settings(kubelet, desired), kubelet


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


def _is_read_after(file: str, ours: str) -> bool:
    folder = posixpath.dirname(ours)
    return file.startswith(f"{folder}/") and file.split("/") > ours.split("/")


def _is_lost(key: str, change: Any, result: Settings) -> bool:
    value = getattr(result, BY_KEY[key].attribute)
    if isinstance(change, Mapping):
        return any(value.get(name) != entry for name, entry in change.items())
    if change == ["none"] and not value:
        return False
    return bool(tuple(change) != value if isinstance(change, list) else change != value)


def _conflict(key: str, wanted: Settings, result: Settings, drop_ins: list[Document]) -> Finding:
    setting, origins = BY_KEY[key], result.provenance.origins
    if key in FLAG_ONLY:
        flag = flag_of(setting, getattr(wanted, setting.attribute))
        return error("kubelet-not-configurable", f"the kubelet takes {key} only as a flag", f"give it {flag}")
    places = [place for name, place in origins.items() if name.partition(".")[0] == key]
    place = next((place for place in places if f"/{OWN_DROP_IN}:" not in place), key)
    is_drop_in = place.rpartition(":")[0] in (drop_in.file for drop_in in drop_ins)
    what = key if is_drop_in or not setting.flag else f"--{setting.flag}"
    cause = f"{place}: {what} overrides what kubeslice would give the kubelet"
    return error("kubelet-not-configurable", cause, f"remove {what} there, and install again")
