"""Each setting's value, and where it came from."""

from __future__ import annotations

import json
from collections.abc import Mapping

from kubeslice.findings import printable
from kubeslice.model.settings import SETTINGS, Settings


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
