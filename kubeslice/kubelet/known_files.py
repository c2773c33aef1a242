"""Tells a node's distribution by its files."""

from __future__ import annotations

import re

from kubeslice.errors import InputError
from kubeslice.formats.text import is_absent, read_text
from kubeslice.kernel.machine import Machine
from kubeslice.model.distributions import DISTRIBUTIONS, Distribution


def find_distribution(machine: Machine, kind: str | None = None) -> Distribution | None:
    """The distribution of `kind`, or else the first whose files exist. Empty flag files are left out."""

    def matches(candidate: Distribution) -> bool:
        if kind:
            return candidate.kind == kind
        signs = filter(None, (candidate.config, *candidate.signs))
        return any(_holds(machine.locate(path), candidate.content) for path in signs)

    distribution = next(filter(matches, DISTRIBUTIONS), None)
    if not distribution:
        return None
    # Packages ship environment files that hold only a comment or an empty variable.
    with_flags = (
        path
        for path in distribution.flag_files
        if _holds(machine.locate(path), r"^[^#\n]*--", if_unreadable=True)
    )
    return distribution._replace(flag_files=tuple(with_flags))


def _holds(path: str, pattern: str, *, if_unreadable: bool = False) -> bool:
    try:
        return not is_absent(path) and (
            not pattern or bool(re.search(pattern, read_text(path), re.MULTILINE))
        )
    except InputError:
        return if_unreadable  # Reading it as input then reports the fault.
