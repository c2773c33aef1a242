"""Settings as a KubeletConfiguration, or as rows that say where each came from."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.config.flags import as_flag
from kubeslice.config.settings import API_VERSION, FLAG_ONLY, KIND, SETTINGS, Settings
from kubeslice.findings import printable
from kubeslice.formats.yaml_json import dump_yaml
from kubeslice.model.kubelet_versions import (
    COMPRESSIBLE,
    CONFIG_DIR_ENABLED,
    CONFIG_DIR_VARIABLE,
    HUGEPAGE_GATE,
    HUGEPAGE_GATE_KNOWN,
    gates_needed,
    is_before,
    name_of_kubelet,
)
from kubeslice.model.parsed_settings import ParsedSettings

# These are written even at their defaults, so that the kubelet's main file cannot override them.
_ALWAYS = (
    "cgroupDriver",
    "cgroupRoot",
    "cgroupsPerQOS",
    "enforceNodeAllocatable",
    "evictionHard",
    "kubeReservedCgroup",
    "systemReservedCgroup",
)


class KubeletConfiguration(NamedTuple):
    values: Mapping[str, Any]
    """The settings, by their keys."""
    comments: Sequence[str] = ()
    flags: Sequence[str] = ()
    """Settings that the kubelet takes only on its command line."""

    def as_dict(self) -> dict[str, Any]:
        return {"apiVersion": API_VERSION, "kind": KIND, **self.values}

    def as_yaml(self) -> str:
        notes = [*self.comments, *(f"The kubelet takes this only as a flag: {flag}" for flag in self.flags)]
        return "".join(f"# {printable(note)}\n" for note in notes) + dump_yaml(self.as_dict())


def kubelet_dropin(written: Settings, settings: ParsedSettings) -> KubeletConfiguration:
    """The drop-in that makes a kubelet agree with the plan for these settings."""
    values = {setting.key: getattr(written, setting.attribute) for setting in SETTINGS}
    enforced = list(values["enforceNodeAllocatable"])
    for reservation in settings.reservations:
        # The kubelet refuses reserved cgroups together with reserved CPUs.
        values[f"{reservation.key}Cgroup"] = "" if settings.reserved_cpus else reservation.slice.path
        if settings.protect:
            # Either kind of enforcement would make the kubelet overwrite the slice's CPU weight.
            enforced = [word for word in enforced if not word.startswith(reservation.title)]
    if is_before(settings, COMPRESSIBLE):
        enforced = [word for word in enforced if not word.endswith("-compressible")]
    # The kubelet loses an empty list when it merges a drop-in.
    values["enforceNodeAllocatable"] = enforced or ["none"]
    values["featureGates"] = gates = {**dict.fromkeys(gates_needed(settings), True), **written.feature_gates}
    if (settings.kubelet_version or (1, 0)) < HUGEPAGE_GATE_KNOWN:
        gates.pop(HUGEPAGE_GATE, None)

    keys, flags = {}, []
    for setting in SETTINGS:
        value = values[setting.key]
        if value == setting.default and setting.key not in _ALWAYS:
            continue
        if setting.key in FLAG_ONLY:
            flags.append(shlex.quote(as_flag(setting.key, value).text))
        elif setting.kind in ("map", "thresholds"):
            # The kubelet refuses an amount that is a bare number.
            keys[setting.key] = {name: str(amount) for name, amount in value.items()}
        else:
            keys[setting.key] = value
    return KubeletConfiguration(keys, list(_comments(settings)), flags)


def _comments(settings: ParsedSettings) -> Iterator[str]:
    if settings.provenance.files:
        yield f"Read {', '.join(settings.provenance.files)}"
    if settings.kubelet_version:
        yield f"For {name_of_kubelet(settings)}"
    if is_before(settings, CONFIG_DIR_ENABLED):
        yield f"It reads --config-dir only with {CONFIG_DIR_VARIABLE} set in its environment."


def explain(settings: Settings) -> list[tuple[str, str, str]]:
    """`(key, value, origin)` for every setting, with a row for each entry of a map."""
    origins = settings.provenance.origins
    rows = []
    for setting in SETTINGS:
        value = getattr(settings, setting.attribute)
        if isinstance(value, Mapping) and value:
            named = [(f"{setting.key}.{name}", value[name], setting.default.get(name)) for name in value]
        else:
            named = [(setting.key, value, setting.default)]
        for key, given, default in named:
            origin = origins.get(key) or ("default" if given == default or not given else "given")
            rows.append((printable(key), printable(_text(given)), printable(origin)))
    return rows


def _text(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) and value else json.dumps(value)
