"""All that the node shows of its pods' needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from kubeslice.boot.kubelet_files import size_noted_in
from kubeslice.gate.requests import Request, read_running_pods, read_saved_pods, requests_of, total
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.usage import read_current_use, read_memory_limit
from kubeslice.model.limits import CPU_SHARE, MEMORY_CAP, millis_behind
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.pods import Pod
from kubeslice.model.tree import PodRequestTotals

PODS = "pods"


class NodePods(NamedTuple):
    present: Desired
    """What the kubelet's input says now, with the installed settings."""
    requests: Mapping[str, Mapping[str, Request]]
    """Each pod's requests, by its UID."""
    used: Mapping[str, int | None]
    admitted_within: Mapping[str, int]
    """The allocatable with which the kubelet last ran."""
    has_list: bool

    @property
    def node_name(self) -> str:
        command = self.present.kubelet and self.present.kubelet.command
        named = command and command.option("hostname-override", "node-name")
        return (named or read(f"{self.present.machine.root}/proc/sys/kernel/hostname") or "NODE").lower()


def read_node_pods(present: Desired, listed: Sequence[Pod] | None = None) -> NodePods:
    """`listed` are the pods as the API server has them. An empty slice that they leave out is no pod."""
    requests = read_running_pods(present, needs_process=listed is not None)
    has_slices = present.kubelet and present.kubelet.process and present.settings.cgroups_per_qos
    if listed is not None:
        requests.update((pod.uid, requests_of(pod)) for pod in listed)
    elif not (requests or has_slices):
        requests = read_saved_pods(present)
    cgroups = Cgroups.of(present.machine)
    use = read_current_use(cgroups, present.settings.kubepods.path)
    used = {"memory": use.working_set_bytes, "pid": use.tasks}
    return NodePods(present, requests, used, _last_allocatable(present, cgroups), has_list=listed is not None)


def _last_allocatable(present: Desired, cgroups: Cgroups) -> dict[str, int]:
    """The files may have changed since the kubelet read them, and the machine may have grown at a reboot."""
    noted, capacity = size_noted_in(present.node.installed.kubelet_settings), present.capacity
    smaller = {name: amount for name, amount in noted.items() if amount < capacity.amount(name).value}
    amounts = amounts_of(allocatable(attrs.evolve(present.tree, capacity=capacity.overridden(smaller))))

    # The kubelet has left its own numbers on the pods' slice, and any excess there was allocatable too.
    kubepods = present.tree.pod_tree(PodRequestTotals())[0]
    cap, planned_cap = read_memory_limit(cgroups, kubepods.path), kubepods.limits[MEMORY_CAP[cgroups.version]]
    if cap and planned_cap:
        amounts["memory"] += max(0, cap - planned_cap)
    name = CPU_SHARE[cgroups.version]
    share = cgroups.read_limits(kubepods.path, [name]).get(name)
    if share and share > (kubepods.limits[name] or 0):
        amounts["cpu"] = min(millis_behind(share, cgroups.version)[1], present.capacity.cpu_millis)
    return amounts


def amounts_of(room: Allocatable) -> dict[str, int]:
    """Huge pages are left out, since no setting changes how many are allocatable."""
    amounts = {"cpu": room.cpu_millis, "memory": room.memory_bytes, PODS: room.pods, "pid": room.pids}
    storage = room.ephemeral_storage_bytes
    return amounts if storage is None else {**amounts, STORAGE: storage}


def requested_by(pods: Sequence[Mapping[str, Request]]) -> dict[str, Request]:
    totals = {resource: total([pod[resource] for pod in pods]) for resource in ("cpu", "memory", STORAGE)}
    return {**totals, PODS: Request(len(pods), len(pods))}
