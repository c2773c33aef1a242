"""Merges files, drop-ins and flags, in the kubelet's order and by its rules."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from kubeslice.config.file_kinds import Document
from kubeslice.config.flags import IGNORE_KEY, Flag
from kubeslice.config.layers import Layers
from kubeslice.config.settings import (
    BY_FLAG,
    BY_KEY,
    DEFAULT_EVICTION_HARD,
    FLAG_ONLY,
    MERGE_DEFAULTS,
    OUR_KEYS,
    Setting,
    Settings,
    ValueKind,
)
from kubeslice.config.typos import buried_keys, stray_flags, stray_gates, stray_keys
from kubeslice.config.value_types import MAP_KINDS, has_kubelet_type, parse_text, parse_value
from kubeslice.errors import BadValueError
from kubeslice.findings import FATAL_TO_THE_KUBELET, Finding, Place, error, info, quoted, warning
from kubeslice.formats.yaml_json import LocatedMap, Number, shown
from kubeslice.model.parsed_settings import KubeletVersion, Provenance

_HARD = "evictionHard"
# In a file, the kubelet cannot tell these from an absent key.
_MEANS_DEFAULT = {"maxPods": (0,), "evictionPressureTransitionPeriod": ("0", "0s", "0m", "0m0s", "0h")}
_NO_THRESHOLDS = info(
    "no-eviction-defaults",
    "without a config file the kubelet has no default thresholds, so no memory eviction threshold is set",
    "give the config file too, or --eviction-hard",
)


def merge(
    layers: Layers, flags: Sequence[Flag], on_top: Layers | None = None, version: KubeletVersion | None = None
) -> Settings:
    """`on_top` and `flags` come from the caller. `on_top` overrides `layers`, and `flags` override both."""
    layers, on_top = layers.for_kubelet(version), on_top or Layers()
    merged = _Merged(ignored={flag.value for flag in flags if flag.name == IGNORE_KEY})
    merged.findings += layers.findings
    if not layers.unreadable:
        merged.findings += _unread(layers, [*layers.flags, *flags])

    if layers.defaults:
        merged.patch(layers.defaults)
    if layers.documents:
        merged.load(layers.documents[0])
    elif layers.loads_config or any(flag.name == "config" for flag in layers.flags):
        merged.values.setdefault(_HARD, dict(DEFAULT_EVICTION_HARD))
    if layers.has_config_dir and merged.values.get("enforceNodeAllocatable") == []:
        merged.forget("enforceNodeAllocatable")  # The kubelet loses an empty list when it merges drop-ins.
    for document in layers.documents[1:] + layers.drop_ins:
        merged.patch(document)
    merged.set_flags(layers.flags)
    merged.add_callers_files(on_top)
    merged.set_flags(flags)
    if not layers.documents and not layers.unreadable and _HARD not in merged.values:
        merged.findings.append(_NO_THRESHOLDS)
    return merged.settings((*layers.files, *on_top.files), (*layers.unreadable, *on_top.unreadable))


def _unread(layers: Layers, flags: list[Flag]) -> Iterator[Finding]:
    """Input that the kubelet would read, and that kubeslice was not given."""
    # With no setting at all to go by, the result would be nothing but defaults.
    report = warning if layers.documents or any(flag.name in BY_FLAG for flag in flags) else error
    for name, place in layers.wanted_variables.items():
        cause = f"{place}: the kubelet also takes flags from ${name}"
        yield report("part-not-read", cause, "give the file that sets it with --config")
    is_read = {"config": bool(layers.documents), "config-dir": layers.has_config_dir}
    for flag in flags:
        if not is_read.get(flag.name, True):
            cause = f"{flag.origin}: the kubelet also reads {quoted(flag.value)}"
            yield report("part-not-read", cause, f"give that path too, with --{flag.name}")


class _Merged:
    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = ignored
        self.values: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self._places: dict[str, dict[str, str]] = {}
        self._flags: set[str] = set()

    def settings(self, files: tuple[str, ...], unreadable: tuple[Finding, ...]) -> Settings:
        for entries in (value for value in self.values.values() if isinstance(value, dict)):
            for name in self._ignored:
                entries.pop(name, None)
        origins = {name: place for places in self._places.values() for name, place in places.items()}
        gate_faults = stray_gates(self.values.get("featureGates", ()), Provenance(files, origins))
        values = {BY_KEY[key].attribute: value for key, value in {_HARD: {}, **self.values}.items()}
        findings = (*self.findings, *gate_faults)
        provenance = Provenance(files, origins, findings, unreadable, flags=frozenset(self._flags))
        return Settings(**values, provenance=provenance)

    def forget(self, key: str) -> None:
        self.values.pop(key, None)
        self._places.pop(key, None)

    def load(self, document: Document) -> None:
        """Load the main config file. Only that file brings the default eviction thresholds."""
        self.patch(document, is_main=True)
        block = document.block
        if document.dialect == "configz":
            # The defaults are filled in already, and an empty map or list is left out.
            self.values = {_HARD: {}, "enforceNodeAllocatable": [], **self.values}
            return
        wanted = block.get(MERGE_DEFAULTS)
        place = Place(block.place(document.file, MERGE_DEFAULTS), MERGE_DEFAULTS)
        if (wanted is not None and self._read("bool", wanted, place, document)) or _HARD not in self.values:
            self.values[_HARD] = {**DEFAULT_EVICTION_HARD, **self.values.get(_HARD, {})}

    def patch(self, document: Document, *, is_main: bool = False) -> None:
        """A JSON merge patch: maps merge by key, anything else is replaced, and null deletes."""
        block, file = document.block, document.file
        self.findings += stray_keys(block, file, self._ignored)
        for key in filter(BY_KEY.__contains__, block):
            setting, written, origin = BY_KEY[key], block[key], block.place(file, key)
            self._check_key(block, key, Place(origin, key))
            if key in FLAG_ONLY and document.dialect == "kubelet":
                cause = f"{origin}: {key} is only a flag, so the kubelet ignores it here"
                self.findings.append(warning("flag-only", cause, f"pass --{setting.flag}"))
            elif written is None:
                self.forget(key)
            elif setting.kind in MAP_KINDS and isinstance(written, LocatedMap):
                self._set(key, self.values.get(key, {}), origin)
                self._patch_map(setting, written, document, is_main)
            elif (value := self._read(setting.kind, written, Place(origin, key), document)) is not None:
                self.forget(key)
                is_default = value == "" or value in _MEANS_DEFAULT.get(key, ())
                self._set(key, setting.default if is_default else value, origin, with_entries=True)

    def add_callers_files(self, added: Layers) -> None:
        """The kubelet never reads these files itself, so it cannot refuse how they are written."""
        earlier, self.findings = self.findings, list(added.findings)
        for document in added.documents:
            self.patch(document)
        self.set_flags(added.flags)
        relevant = [finding for finding in self.findings if finding.code not in FATAL_TO_THE_KUBELET]
        self.findings = earlier + relevant

    def set_flags(self, flags: Sequence[Flag]) -> None:
        """One command line: a flag replaces what was there, and its repeats accumulate."""
        self.findings += stray_flags(flags, self._ignored)
        seen = {"featureGates"}  # This is the one flag that merges with the files.
        for flag in (flag for flag in flags if flag.name in BY_FLAG):
            setting = BY_FLAG[flag.name]
            try:
                value = parse_text(setting.kind, flag.value)
            except BadValueError as fault:
                self.findings.append(fault.at(Place(flag.origin, setting.key)))
                continue
            if setting.key not in seen and not flag.adds:
                self.forget(setting.key)
            seen.add(setting.key)
            self._flags.add(setting.key)
            earlier = self.values.get(setting.key)
            self._set(setting.key, setting.default if value == "" else value, flag.origin, with_entries=True)
            if isinstance(earlier, (dict, list)):
                (earlier.update if isinstance(earlier, dict) else earlier.extend)(value)
                self.values[setting.key] = earlier

    def _set(self, key: str, value: Any, origin: str, *, with_entries: bool = False) -> None:
        self.values[key] = value
        places = self._places.setdefault(key, {})
        places[key] = origin
        if with_entries and isinstance(value, dict):
            places.update((f"{key}.{name}", origin) for name in value)

    def _patch_map(self, setting: Setting, block: LocatedMap, document: Document, is_main: bool) -> None:
        entries, places = self.values[setting.key], self._places[setting.key]
        for name, written in block.items():
            entry, origin = f"{setting.key}.{name}", block.place(document.file, name)
            place = Place(origin, entry)
            if name in OUR_KEYS:
                continue
            if written is not None or not is_main:
                self._check_key(block, name, place)
            if written is None and not is_main:
                entries.pop(name, None)
                places.pop(entry, None)
                continue
            if setting.kind == "gates":
                value = self._read("bool", written, place, document)
            elif written is None or type(written) is str:
                value = written or ""  # The amount's parser has a better error for an empty value.
            elif isinstance(written, Number):
                value = self._read("text", written, place, document)
            else:
                value = None
                self.findings.append(
                    error("bad-value", f"{shown(written)} is not an amount", "give an amount").at(place)
                )
            if value is not None:
                entries[name], places[entry] = value, origin
        self.findings += buried_keys(block, setting.key, document.file)

    def _check_key(self, block: LocatedMap, key: str, place: Place) -> None:
        if key in block.repeated:
            cause = "the key is repeated, and the kubelet reads only this last one"
            self.findings.append(error("key-repeated", cause, "merge the two, or remove one").at(place))
        if key in block.blank:
            cause = "the value is empty, which unsets it"
            self.findings.append(
                warning("value-empty", cause, "give a value, or write null if that is meant").at(place)
            )

    def _read(self, kind: ValueKind, written: object, place: Place, document: Document) -> Any:
        try:
            value = parse_value(kind, written)
        except BadValueError as fault:
            self.findings.append(fault.at(place))
            return None
        if document.dialect != "kops" and not has_kubelet_type(kind, written):
            self.findings.append(_refused_type(kind, written, value).at(place))
        return value


def _refused_type(kind: ValueKind, written: object, value: object) -> Finding:
    if kind == "text":
        cause = f"{written} is an unquoted number, so the kubelet will refuse this file"
        return warning("unquoted-number", cause, f'write it quoted: "{written}"')
    cause = f"{shown(written)} has the wrong type, so the kubelet will refuse this file"
    return warning("kubelet-refuses", cause, f"write {json.dumps(value)}")
