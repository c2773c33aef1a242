"""`Finding`, the common form of input errors, warnings, refusals and check results."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

import attrs

SECRET_NAME = r"token|passw|secret|credential|authorization|header|cookie|(?:api|access|private)[-_]?key"
Severity = Literal["error", "warning", "info"]
BOOT_WITH_V2 = "boot with systemd.unified_cgroup_hierarchy=1"
"""The fix for whatever cgroup v1 cannot do."""
FATAL_TO_THE_KUBELET = ("kubelet-refuses", "unquoted-number")
"""The codes for input that kubeslice can read and the kubelet cannot. `check_config` makes them errors."""


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that a user's text cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object, most: int = 80) -> str:
    """A user's value as it is shown inside a message."""
    if isinstance(value, int) and value.bit_length() > 4 * most:
        return "a huge number"  # From Python 3.11, repr() refuses integers of over 4,300 digits.
    text = repr(value) if isinstance(value, (str, int, float, type(None))) else f"a {type(value).__name__}"
    # A lost quote or line break can glue the next line, with its secret, to a value.
    if secret := re.search(rf"(?i)({SECRET_NAME}|key)\w*(:\s|=| -)|://(?=\S+@)", text):
        most = min(most, secret.end())
    return text if len(text) <= most else f"{text[:most]}..."


@attrs.frozen
class Place:
    """Where in the input a finding lies."""

    origin: str = ""
    """A file, often with a line, as in `config.yaml:7`. For a typed flag, it is that flag."""
    name: str = ""
    """A setting or one of its entries, as in `kubeReserved.cpu`."""

    @property
    def file(self) -> str:
        return re.sub(r":\d+$", "", self.origin)

    @property
    def setting(self) -> Place:
        """The place of the whole setting, if this is one of its entries."""
        return Place(self.origin, self.name.partition(".")[0])

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.origin, self.name)))


_NOWHERE = Place()


@attrs.frozen
class Finding:
    """An error, warning or note. `message` says what was found, and `fix` says what to do."""

    code: str
    severity: Severity
    message: str = attrs.field(converter=printable)
    fix: str = attrs.field(converter=printable)
    subject: str = ""
    """The unit name or pod UID that the finding concerns, or an empty string."""
    place: Place = attrs.field(default=_NOWHERE, eq=False, repr=False)
    """The location in the input. Code must read it from here, and never search `message` for it."""

    def at(self, place: Place) -> Finding:
        """The same finding, with its place recorded and put before its message."""
        return attrs.evolve(self, message=f"{place}: {self.message}", place=place)

    def as_dict(self) -> dict[str, str]:
        """The form that it has in JSON output."""
        return {name: getattr(self, name) for name in ("code", "severity", "message", "fix", "subject")}

    def with_severity(self, severity: Severity) -> Finding:
        return attrs.evolve(self, severity=severity)

    def __str__(self) -> str:
        return f"{self.message.removesuffix('.')}. Fix: {self.fix}" if self.fix else self.message


def error(code: str, message: str, fix: str, subject: str = "", place: Place = _NOWHERE) -> Finding:
    return Finding(code, "error", message, fix, subject, place)


def warning(code: str, message: str, fix: str, subject: str = "", place: Place = _NOWHERE) -> Finding:
    return Finding(code, "warning", message, fix, subject, place)


def info(code: str, message: str, fix: str = "", subject: str = "") -> Finding:
    return Finding(code, "info", message, fix, subject)


def errors_in(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.severity == "error")
