"""The changes that a call made, and its findings."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from kubeslice.findings import Finding, errors_in, printable
from kubeslice.model.limits import Value, show_value
from kubeslice.model.pods import PodSlice

ACTIVE_STATE = "ActiveState"


class Change(NamedTuple):
    """One changed property. None means unlimited. A slice that starts or stops changes `ActiveState`."""

    unit: str
    property: str
    old: Value
    new: Value

    def transition(self) -> str:
        """The change without its unit, with exact figures where rounded ones would look alike."""
        old, new = show_value(self.property, self.old), show_value(self.property, self.new)
        if old == new:
            old, new = str(self.old), str(self.new)
        return printable(f"{self.property} {old} -> {new}")

    def __str__(self) -> str:
        return f"{self.unit}: {self.transition()}"


@attrs.frozen
class Report:
    """The changes that a call made to slices, and its findings."""

    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    orphans: tuple[PodSlice, ...] = ()
    """The remaining slices of pods that were not in the list."""

    @property
    def changed(self) -> bool:
        return bool(self.changes)

    @property
    def failures(self) -> tuple[Finding, ...]:
        """What was not done, and why. The `subject` of each is a pod's UID or a unit."""
        return errors_in(self.findings)

    def __add__(self, other: Report) -> Report:
        findings = tuple(dict.fromkeys(self.findings + other.findings))
        return Report(self.changes + other.changes, findings, self.orphans + other.orphans)
