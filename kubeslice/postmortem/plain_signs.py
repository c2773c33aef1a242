"""The kinds of log line that are an incident by themselves, either at once or after some minutes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kubeslice.postmortem import advice
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, grouped, merged
from kubeslice.postmortem.incident import Cause, Incident
from kubeslice.postmortem.wordings import error_in


class _Rule(NamedTuple):
    cause: Cause
    evidence: str
    """{line} stands for the first line, and {error} for the error in it."""
    fix: str
    """{kernel_log} stands for the command that shows the kernel's log."""
    least_minutes: int = 0


_RULES = {
    "oops": _Rule("kernel-bug", "{line}", "see the trace in {kernel_log}, and look for a newer kernel"),
    "lockup": _Rule("stall", "a CPU was stuck: {line}", "see {kernel_log}; on a VM, check its host"),
    "file-system-lost": _Rule(
        "disk-error", "{line}", "see {kernel_log}, and check the disk and its file system"
    ),
    "journal-full": _Rule("disk-full", "journald lost lines: {line}", advice.for_full_disk()),
    "oomd-kill": _Rule("node-oom", "{line}", "see why in `journalctl -u systemd-oomd`"),
    "systemd-frozen": _Rule("stall", "systemd crashed: {line}", "reboot the node, unless that has been done"),
    "systemd-silent": _Rule("stall", "systemd did not answer: {error}", "run `systemctl daemon-reexec`", 1),
    "no-sync": _Rule("stall", "the kubelet did not manage its pods: {error}", "see the runtime's log", 3),
    "no-network": _Rule(
        "network-plugin",
        "the runtime's network was not ready: {error}",
        "see why the network plug-in's pod does not run on this node, and what is in /etc/cni/net.d",
        3,
    ),
}


def find_plain_incidents(boot: Boot) -> Iterator[Incident]:
    for sign, rule in _RULES.items():
        for event in map(merged, grouped(boot.events(sign), MINUTE)):
            if event.end - event.start >= rule.least_minutes * MINUTE:
                line, error = boot.quote(event.entry.text), boot.quote(error_in(event.entry.text))
                fix = rule.fix.format(kernel_log=boot.journalctl("-k"))
                yield event.incident(rule.cause, None, rule.evidence.format(line=line, error=error), fix)
