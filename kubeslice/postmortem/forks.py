"""Processes and threads that could not be started."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.postmortem import advice
from kubeslice.postmortem.boot import Boot
from kubeslice.postmortem.events import MINUTE, grouped, merged
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.owners import pod_of
from kubeslice.postmortem.suspects import Suspects


def find_refused_forks(boot: Boot) -> Iterator[Incident]:
    """The forks that failed at a cgroup's limit on tasks."""
    refusals = boot.events("fork-refused")
    of_pods = [event for event in refusals if pod_of(event.values["cgroup"])]
    of_units = [[event] for event in refusals if not pod_of(event.values["cgroup"])]
    # The pods also share one limit. Once a pod has used that up, the forks of other pods are refused too.
    for group in (*grouped(of_pods, MINUTE), *of_units):
        cgroups = [event.values["cgroup"] for event in group]
        first, *others = dict.fromkeys(boot.owners.of_cgroup(cgroup) for cgroup in cgroups)
        evidence = f"the kernel refused a fork in {first or cgroups[0]}"
        if others:
            evidence += f", and then in {others[0]}, so the pods likely hit their shared limit"
            fix = advice.for_pids(boot.setup)
        else:
            evidence += ", though something else may have used up the limit"
            fix = advice.for_refused_fork(boot.setup, cgroups[0])
        yield merged(group).incident("pids", first, evidence, fix)


def find_lack_of_pids(boot: Boot, suspects: Suspects) -> Iterator[Incident]:
    """The kernel logs nothing when the machine's PIDs are used up, but the daemons do."""
    for event in map(merged, grouped(boot.events("no-pid", "no-thread"), MINUTE)):
        # No log shows who holds the machine's PIDs, but a fork loop takes much CPU.
        suspect = suspects.during(event.start, event.end, "cpu")
        evidence = f"{event.entry.unit} could not start a process or a thread"
        evidence += f"; {suspect}" if suspect else ""
        yield event.incident(
            "pids", suspect.owner if suspect else None, evidence, advice.for_pids(boot.setup)
        )
