"""Whether a boot ended with a shutdown."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from kubeslice.postmortem.boot import Boot, last_errors
from kubeslice.postmortem.events import MINUTE
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.journal import KERNEL, SYSTEMD, Entry


def shutdown_of(boot: Boot) -> Entry | None:
    # The journal also stops when journald restarts, and when the initrd hands over.
    events = boot.events("shutdown", "journal-started", "multi-user")
    return events[-1].entry if events and events[-1].sign == "shutdown" else None


def unclean_reboot(boot: Boot, tail: list[Entry], others: Sequence[Incident], back_at: datetime) -> Incident:
    """`tail` are the boot's last entries, and `others` its other incidents."""
    end = tail[-1].time
    evidence = "the journal breaks off with no shutdown, as after a crash, a reset or a loss of power"
    if causes := dict.fromkeys(other.cause for other in others if other.last_time >= end - 5 * MINUTE):
        evidence += f"; just before came {', '.join(causes)}"
    # What a pod wrote proves nothing, and may be secret.
    trusted = [entry for entry in tail if entry.source in (KERNEL, SYSTEMD, *boot.setup.daemons)]
    if lines := (last_errors(trusted, end) or trusted)[-2:]:
        evidence += f"; among its last lines: {' | '.join(boot.quote(line.text, 120) for line in lines)}"
    fix = f"see {boot.journalctl('-e')}, and the machine's console or its provider's events"
    return Incident(
        time=end,
        last_time=max(back_at, end),
        cause="unclean-reboot",
        culprit=None,
        evidence=evidence,
        fix=fix,
    )
