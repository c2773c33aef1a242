"""The one shape of everything kubeslice has to say: faults in input, warnings, refusals and check results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import attrs

Severity = Literal["error", "warning", "info"]


def printable(text: str) -> str:
    """Escape line ends and control characters, so that a user's text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object, most: int = 80) -> str:
    """A user's value as it is shown inside a message."""
    if isinstance(value, int) and value.bit_length() > 4 * most:
        return "a huge number"  # Python refuses to print the longest
    text = repr(value) if isinstance(value, (str, int, float, type(None))) else f"a {type(value).__name__}"
    return text if len(text) <= most else f"{text[:most]}..."


@attrs.frozen
class Finding:
    """A fault or a caution, with its evidence in `message` and what to do in `fix`."""

    code: str
    severity: Severity
    message: str = attrs.field(converter=printable)
    fix: str = attrs.field(converter=printable)
    subject: str = ""
    """The unit, or the pod's UID, that this is about, if it is about one."""

    def __str__(self) -> str:
        return f"{self.message}. Fix: {self.fix}" if self.fix else self.message


def error(code: str, message: str, fix: str, subject: str = "") -> Finding:
    return Finding(code, "error", message, fix, subject)


def warning(code: str, message: str, fix: str, subject: str = "") -> Finding:
    return Finding(code, "warning", message, fix, subject)


def info(code: str, message: str, fix: str = "", subject: str = "") -> Finding:
    return Finding(code, "info", message, fix, subject)


def errors_in(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.severity == "error")
