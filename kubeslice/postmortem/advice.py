"""The fixes that depend on the node's setup. None advises what is in force already."""

from __future__ import annotations

import math

from kubeslice.model.protection import PROTECT
from kubeslice.postmortem.node_setup import NodeSetup
from kubeslice.postmortem.owners import is_pod, pod_of

RESERVE_MORE = "reserve more for what runs outside the pods: `kubeslice recommend --measured` says how much"
LIMIT_DISK = "protect the disk with --disk-limits: `kubeslice check` gives the command"


def protect_or(setup: NodeSetup, other_fix: str) -> str:
    return PROTECT if setup.may_add_protection else other_fix


def for_memory(setup: NodeSetup, culprit: str | None) -> str:
    if culprit and not is_pod(culprit):
        return f"find that unit's leak, or cap it with `systemctl set-property {culprit} MemoryMax=SIZE`"
    return protect_or(setup, "give that pod a memory limit" if culprit else RESERVE_MORE)


def for_full_disk(resource: str = "ephemeral-storage") -> str:
    measure = "--inodes" if resource == "inodes" else "-h"
    return f"find what fills the disk, as with `du -x -d 3 {measure} /var | sort -h | tail`"


def for_pids(setup: NodeSetup) -> str:
    if setup.pod_pids_limit != math.inf:
        return "see what forks so much, or lower the kubelet's podPidsLimit"
    return protect_or(setup, "bound each pod with --pod-max-pids")


def for_refused_fork(setup: NodeSetup, cgroup: str) -> str:
    """The kernel does not say which limit was hit, so this names the lowest that applies to the cgroup."""
    look = "see why it forks so much"
    if not pod_of(cgroup):
        return f"{look}, or raise its TasksMax"
    limits = {"the kubelet's podPidsLimit": setup.pod_pids_limit}
    if cgroup.endswith(".scope") and "/crio-" not in cgroup:  # CRI-O replaces systemd's default.
        limits["systemd's DefaultTasksMax"] = setup.default_tasks_max
    if None in limits.values():
        return f"{look}, or raise {' and '.join(name for name in limits if limits[name] != math.inf)}"
    lowest, name = min((limit, name) for name, limit in limits.items() if limit is not None)
    if lowest == math.inf:
        return f"{look}, and bound each pod with --pod-max-pids"
    return f"{look}, or raise {name}, which is {lowest:.0f}"
