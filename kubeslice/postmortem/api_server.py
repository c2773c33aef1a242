"""Times at which the kubelet's reports did not reach the API server."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, Event, grouped, merged
from kubeslice.postmortem.incident import Cause, Incident
from kubeslice.postmortem.wordings import error_in

_FIXES_BY_ERROR = {
    "Unauthorized": "renew the kubelet's client certificate",
    "forbidden": "check the kubelet's credentials, and that they name this node",
    "x509": "check the node's clock, and the certificates of the kubelet and the API server",
    "not found": "restart the kubelet, so that it registers its deleted node again",
    "": "check the API server, and the network between it and this node",
}
# A restarting API server causes these errors for a while, and no node is marked NotReady meanwhile.
_ERRORS_OF_A_RESTART = ("connection refused", "connection reset", "EOF", "shutting down")


def find_lost_contact(boot: Boot, unexplained: list[Event]) -> Iterator[Incident]:
    """`unexplained` are the failures that no stall of this node explains."""
    for failures in grouped(unexplained, MINUTE):
        period = merged(failures)
        error = error_in(max(failures, key=lambda failure: failure.count).entry.text)
        timeout_count = sum(failure.count for failure in failures if failure.sign == "lease-timeout")
        may_be_transient = timeout_count or any(words in error for words in _ERRORS_OF_A_RESTART)
        cause: Cause
        if period.end - period.start >= (2 * MINUTE if may_be_transient else MINUTE):
            cause, evidence = (
                "api-server",
                f"the kubelet could not report to the API server: {boot.quote(error)}",
            )
        elif timeout_count > 1:
            cause, evidence = (
                "stall",
                "the kubelet could not renew its lease in time, with no sign of starvation",
            )
        else:
            continue
        fix = next(fix for words, fix in _FIXES_BY_ERROR.items() if words in error)
        if fault := boot.during(period.start - 2 * MINUTE, period.end, "network-fault"):
            evidence += f"; the kernel said: {boot.quote(fault.entry.text)}"
            fix = "check this node's network, starting with what the kernel said"
        yield period.incident(cause, None, evidence, fix)
