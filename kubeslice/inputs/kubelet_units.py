"""Which of a machine's services hold its kubelet."""

from __future__ import annotations

import posixpath
import re

from kubeslice.config.services import kubelet_of
from kubeslice.errors import InputError
from kubeslice.inputs.unit_files import UnitFiles
from kubeslice.kernel.processes import Process
from kubeslice.model.distributions import DISTRIBUTIONS

_USUAL_UNITS = dict.fromkeys(unit for known in DISTRIBUTIONS for unit in known.units)


def kubelet_units(units: UnitFiles, process: Process | None) -> list[str]:
    """The likeliest comes first: the one that the kubelet runs in, and then those that start at boot."""
    running = process.unit if process else None
    others = [*units.names("*kubelet*.service"), *units.names("k3s-*.service"), *filter(None, [running])]
    names = [name for name in _USUAL_UNITS if units.fragment(name)]
    names += [name for name in dict.fromkeys(others) if name not in names and _starts_kubelet(units, name)]
    return sorted(names, key=lambda name: (name != running, not units.is_enabled(name)))


def _starts_kubelet(units: UnitFiles, name: str) -> bool:
    """This is strict, because helpers such as kubelet-cleanup.service mention the kubelet too."""
    try:
        command = None if "@." in name else kubelet_of(units.read_service(name).service)
    except InputError:
        return False
    words = (
        [posixpath.basename(command.program), *(word.text for word in command.arguments)] if command else []
    )
    return bool(re.match(r"kubelet --|k3s (server|agent)\b", " ".join(words)))
