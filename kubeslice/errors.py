"""The error classes. There is one for each way in which a caller has to react."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from kubeslice.findings import Finding, Place


class KubesliceError(Exception):
    """The base of every error. `findings` holds each cause, with its code and its fix."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(str(finding) for finding in self.findings if finding.severity != "warning")


class InputError(KubesliceError):
    """A config, flag or manifest is wrong. Nothing was changed: correct the input."""


class RefusedError(KubesliceError):
    """The change would harm what runs, or cannot take effect on this node. Nothing was changed."""


class UnavailableError(KubesliceError):
    """There is no bus, no systemd or no permission."""


class DeadlineError(KubesliceError):
    """No answer came in time, and the outcome is unknown. It is safe to make the call again."""


class ApplyError(KubesliceError):
    """systemd or the kernel rejected a change. The findings say what was rolled back, and what was not."""


class UnitExistsError(ApplyError):
    """A unit of this name already exists, so it cannot be created."""


class BadValueError(InputError):
    """One value cannot be parsed. A caller that knows the value's location adds it with `at`."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(Finding("bad-value", "error", cause, fix))

    def __reduce__(self) -> tuple[object, ...]:
        (finding,) = self.findings
        return type(self), (finding.message, finding.fix)

    def at(self, place: Place) -> Finding:
        (finding,) = self.findings
        return finding.at(place)


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Convert a `BadValueError` to an `InputError` that gives the value's location."""
    try:
        yield
    except BadValueError as fault:
        raise InputError(fault.at(Place(place))) from None


def bad_argument(cause: str, fix: str) -> InputError:
    return InputError(Finding("bad-value", "error", cause, fix))


def closed_error() -> UnavailableError:
    return UnavailableError(Finding("no-bus", "error", "this node is closed", "call it inside `async with`"))
