"""Whether the daemons fit under the cap of an enforced reservation."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator, Mapping

from kubeslice.boot.units import patterns_of
from kubeslice.findings import Finding, error
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.usage import read_current_use
from kubeslice.model.limits import MEMORY_CAP
from kubeslice.model.names import SliceName
from kubeslice.model.quantity import show_bytes
from kubeslice.model.tree import PodRequestTotals
from kubeslice.usage.meter import Meter


def check_caps(desired: Desired, moves: Mapping[str, SliceName]) -> Iterator[Finding]:
    """An enforced reservation is a cap, which must hold what is in its slice and what will move there."""
    tree, cgroups = desired.tree, Cgroups.of(desired.machine)
    running = list(Meter(tree, desired.machine, cgroups, None).services())
    for capped in (wanted for wanted in tree.node_slices(PodRequestTotals()) if not wanted.in_pod_tree):
        patterns = patterns_of(name for name, home in moves.items() if capped.name.contains(home))
        arriving = [
            (name, path)
            for name, path in running
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
            and not path.startswith(f"{capped.path}/")
        ]
        uses = [read_current_use(cgroups, path) for path in (capped.path, *(path for _, path in arriving))]
        memory, tasks = sum(use.working_set_bytes or 0 for use in uses), sum(use.tasks or 0 for use in uses)
        for limit, used, show in ((MEMORY_CAP[tree.version], memory, show_bytes), ("TasksMax", tasks, str)):
            if (cap := capped.limits.get(limit)) and cap < used:
                users = " and ".join(dict.fromkeys(name for name, _ in arriving))
                cause = f"enforcing {capped.role} gives {capped.unit} a {limit} of {show(cap)}, but it "
                cause += f"would use {show(used)} with {users} in it" if users else f"uses {show(used)}"
                fix = "reserve more, or add --protection full --configure-kubelet, under which it is no cap"
                yield error("limit-below-use", cause, fix, capped.unit)
