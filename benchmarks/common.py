"""What the benchmarks share."""

from __future__ import annotations

import math
import os
import statistics
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parent.parent
LIBRARIES = ("dbus_next", "dbus_fast")


def environment_for(library: str) -> dict[str, str]:
    """An environment in which kubeslice uses this D-Bus library."""
    paths = [CHECKOUT / "tests/without_dbus_fast"] if library == "dbus_next" else []
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*paths, CHECKOUT]))}


def manifest(number: int) -> dict[str, Any]:
    """A pod whose slice has the name and the limits that the peers give theirs."""
    resources = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"web-{number}", "namespace": "default", "uid": str(number)},
        "spec": {"containers": [{"name": "web", "image": "web", "resources": resources}]},
    }


def spread(values: list[float], form: str) -> str:
    """The median, with the lowest and the highest value. Infinity stands for a run that failed."""
    least, middle, most = (
        "failed" if value == math.inf else form.format(value)
        for value in (min(values), statistics.median(values), max(values))
    )
    return middle if least == most else f"{middle} ({least} to {most})"
