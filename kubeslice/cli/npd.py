"""The result of `check` by the protocol of node-problem-detector's custom plugins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, errors_in, printable

HEALTHY, PROBLEM, UNKNOWN = 0, 1, 2
_MOST_BYTES = 80


class Answer(NamedTuple):
    status: int
    message: str

    def line(self) -> bytes:
        """node-problem-detector cuts a longer line itself, even in the middle of a character."""
        whole = printable(self.message).encode()
        if len(whole) <= _MOST_BYTES:
            return whole
        return whole[: _MOST_BYTES - 3].decode(errors="ignore").encode() + b"..."


def answer_to(findings: Sequence[Finding]) -> Answer:
    if errors := errors_in(findings):
        more = f" (+{len(errors) - 1})" if len(errors) > 1 else ""
        return Answer(PROBLEM, f"{errors[0].code}{more}: {errors[0].message}")
    warnings = [finding for finding in findings if finding.severity == "warning"]
    # A node that was only partly checked, as when its bus is down, is not known to be healthy.
    if gap := next((finding for finding in warnings if finding.code == "checks-left-out"), None):
        return Answer(UNKNOWN, f"{gap.code}: {gap.message}")
    codes = ", ".join(dict.fromkeys(finding.code for finding in warnings))
    return Answer(HEALTHY, f"no errors; warnings: {codes}" if codes else "no errors")


def answer_to_failure(failure: Exception) -> Answer:
    if isinstance(failure, KubesliceError):
        cause = (errors_in(failure.findings) or failure.findings)[0]
        return Answer(UNKNOWN, f"{cause.code}: {cause.message}")
    return Answer(UNKNOWN, f"kubeslice failed: {failure!r}")
