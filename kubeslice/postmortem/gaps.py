"""What `incidents` could not read. Without these warnings, a gap would look like a quiet time."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kubeslice.findings import Finding, warning
from kubeslice.postmortem.journal import FROM_KERNEL, Journal, from_units
from kubeslice.postmortem.node_setup import NodeSetup

# Where these kinds of distribution keep their kubelet's lines.
_OTHER_LOGS = {
    "rke2": "/var/lib/rancher/rke2/agent/logs/kubelet.log",
    "k0s": "`journalctl -u 'k0s*' --grep component=kubelet`",
}


def find_gaps(journal: Journal, setup: NodeSetup) -> Iterator[Finding]:
    machine, distribution = setup.machine, setup.distribution
    if not os.path.isdir(machine.locate("/var/log/journal")):
        yield gap("the journal is lost at each reboot", "run `mkdir /var/log/journal && journalctl --flush`")
    elif machine.glob("/run/log/journal/*/system.journal"):
        fix = "set Storage=persistent in journald.conf, restart journald, and run `journalctl --flush`"
        yield gap("the journal is kept in memory, and so is lost at each reboot", fix)
    if not journal.first(*FROM_KERNEL):
        yield gap("the journal has no line from the kernel, so OOM kills were not seen", "see `dmesg`")
    unseen = "so evictions and lost leases were not seen"
    if log := _OTHER_LOGS.get(distribution.kind):
        yield gap(f"the log of {distribution.name}'s kubelet was not read, {unseen}", f"see {log}")
    elif not journal.first(*from_units(setup.kubelet_units)):
        cause = f"the journal has no line from {setup.kubelet_unit or 'a kubelet'}, {unseen}"
        yield gap(cause, "see whether the kubelet runs, and where it logs")
    for complaint in journal.damage:
        yield gap(f"a part of the journal could not be read: {complaint}", "see `journalctl --verify`")


def gap(cause: str, fix: str) -> Finding:
    return warning("journal-incomplete", cause, fix)
