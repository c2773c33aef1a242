"""Holds back those of kubeslice's settings that would end a pod or keep the kubelet from starting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kubeslice.boot.kubelet_files import config_drop_in
from kubeslice.boot.kubelet_route import Route
from kubeslice.findings import Finding, errors_in, warning
from kubeslice.gate.fit import find_misfits
from kubeslice.gate.next_start import as_held_back
from kubeslice.gate.node_pods import read_node_pods
from kubeslice.inputs.desired import ApplyMode, Desired
from kubeslice.installer.caps import check_caps
from kubeslice.installer.kubelet_drop_in import (
    Patch,
    find_conflicts,
    patch_between,
    with_drop_in,
)
from kubeslice.installer.would_start import find_start_faults

_Entries = dict[tuple[str, str], Any]
"""A patch by key and by the name in that key's map. The name is empty for a setting that is no map."""


class Choice(NamedTuple):
    text: str
    """The text of the drop-in for the kubelet's config."""
    is_whole: bool
    """False if some settings were held back."""
    findings: list[Finding]


def choose_settings(route: Route, desired: Desired) -> Choice:
    """If the input is absent or faulty, the installed settings are tried again."""
    trials, installed = _Trials(route, desired), desired.node.installed.kubelet_settings
    is_usable, original = desired.mode is ApplyMode.ALL_LIMITS, trials.pods.without_kubeslice.written
    wanted = patch_between(original, (desired if is_usable else trials.installed).written)
    text = trials.text_of(wanted) if is_usable else installed
    result = with_drop_in(route, text, desired)
    findings = [conflict.with_severity("warning") for conflict in find_conflicts(wanted, result, route)]

    misfits = [] if trials.pods.are_cleared_for(text) else trials.misfits(result)
    faults = [] if misfits else trials.start_faults(result)
    if not (misfits or faults):
        return Choice(text, True, findings)
    findings += [*map(as_held_back, misfits), *map(_as_start_warning, faults)]
    # A setting that is no longer wanted must not come back: it could override the kubelet's own config.
    earlier = _entries(patch_between(original, trials.pods.last.written))
    fallbacks = {name: value for name, value in earlier.items() if name in _entries(wanted)}
    for first_choices in (_entries(wanted), fallbacks, {}):
        patch = trials.fitting_part(first_choices, fallbacks)
        if not trials.start_faults(trials.result_of(patch)):
            return Choice(trials.text_of(patch), False, findings)
    # Every trial had a fault, so keep the installed settings. A kubelet that is down serves no pod.
    return Choice(installed, False, findings)


class _Trials:
    """Works out what a patch would do to the pods and to the kubelet's start."""

    def __init__(self, route: Route, desired: Desired) -> None:
        self._route, self._desired = route, desired
        self.installed = with_drop_in(route, desired.node.installed.kubelet_settings, desired)
        self.pods = read_node_pods(desired)

    def text_of(self, patch: Patch) -> str:
        return config_drop_in(patch, self._desired.capacity)

    def result_of(self, patch: Patch) -> Desired:
        return with_drop_in(self._route, self.text_of(patch), self._desired)

    def misfits(self, result: Desired) -> list[Finding]:
        return [misfit.finding for misfit in find_misfits(self.pods, result) if misfit.is_avoidable]

    def start_faults(self, result: Desired) -> list[Finding]:
        """Asking the kubelet takes seconds, so it is asked only about settings that are new."""
        # If the installed settings make up for a fault of the kubelet's own input, that fault counts too.
        anyway = (
            self.pods.without_kubeslice
            if self.installed.errors or not self.pods.without_kubeslice.errors
            else self.installed
        )
        if result.written == self.installed.written:
            return [fault for fault in result.errors if fault not in anyway.errors]
        faults = find_start_faults(self.installed, result, unless_also_in=anyway)
        return [*faults, *errors_in(check_caps(result, {}))]

    def fitting_part(self, first_choices: _Entries, fallbacks: _Entries) -> Patch:
        """Each entry with which the pods still fit, or else its fallback if they fit with that."""
        kept: _Entries = {}
        for name, value in first_choices.items():
            trials = ({**kept, name: candidate} for candidate in (value, fallbacks.get(name, value)))
            kept = next((trial for trial in trials if not self.misfits(self.result_of(_patch(trial)))), kept)
        return _patch(kept)


def _entries(patch: Patch) -> _Entries:
    maps = {key: value if isinstance(value, Mapping) else {"": value} for key, value in patch.items()}
    return {(key, name): value for key, entries in maps.items() for name, value in entries.items()}


def _patch(entries: _Entries) -> Patch:
    patch: dict[str, Any] = {}
    for (key, name), value in entries.items():
        patch[key] = {**patch.get(key, {}), name: value} if name else value
    return patch


def _as_start_warning(fault: Finding) -> Finding:
    cause = f"the kubelet does not get kubeslice's new settings: {fault.message}"
    return warning("kubelet-not-configurable", cause, f"{fault.fix}, then run `kubeslice install`")
