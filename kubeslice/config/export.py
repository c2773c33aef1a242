"""The KubeletConfiguration drop-in that makes a kubelet agree with a plan."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from kubeslice.config.settings import API_VERSION, FLAG_ONLY, KIND, SETTINGS, Settings
from kubeslice.findings import printable
from kubeslice.model.tree import SliceTree

# Written even at their defaults, so that the main file cannot say otherwise.
_ALWAYS = ("cgroupDriver", "cgroupRoot", "cgroupsPerQOS", "enforceNodeAllocatable", "evictionHard")


def kubelet_dropin(written: Settings, tree: SliceTree) -> str:
    settings = tree.settings
    values = {setting.key: getattr(written, setting.attribute) for setting in SETTINGS}
    enforced = list(values["enforceNodeAllocatable"]) or ["none"]  # an empty list is lost in the merge
    for each in settings.reservations:
        # The kubelet refuses reserved cgroups beside reserved CPUs.
        values[f"{each.key}Cgroup"] = "" if settings.reserved_cpus else each.slice.path
        if tree.protects and each.title in enforced:
            enforced[enforced.index(each.title)] = f"{each.title}-compressible"
    values["enforceNodeAllocatable"] = enforced

    lines = [f"apiVersion: {API_VERSION}", f"kind: {KIND}"]
    for setting in SETTINGS:
        value = values[setting.key]
        if (
            value == setting.default
            and setting.key not in _ALWAYS
            and not setting.key.endswith("ReservedCgroup")
        ):
            continue
        if setting.key in FLAG_ONLY:
            lines.append(f"# The kubelet takes this only as a flag: --{setting.flag}={_scalar(value)}")
        elif isinstance(value, Mapping) and value:
            lines.append(f"{setting.key}:")
            # Amounts are quoted, since the kubelet refuses a bare number.
            entries = (
                value if setting.kind == "gates" else {name: str(entry) for name, entry in value.items()}
            )
            lines += (f"  {_key(name)}: {_scalar(entry)}" for name, entry in entries.items())
        else:
            lines.append(f"{setting.key}: {_scalar(value)}")
    return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if name.isascii() and name.replace(".", "").replace("-", "").isalpha() else _scalar(name)


def _scalar(value: Any) -> str:
    """JSON is YAML, and its quoting keeps any text a text."""
    return json.dumps(value, default=dict)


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
