"""What the node's pods request and use, and the allocatable within which the kubelet admitted them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from kubeslice.boot.kubelet_files import digest_of, size_noted_in
from kubeslice.gate.requests import RequestRange, read_running_pods, read_saved_pods, requests_of, total
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import as_kubelet_has_it
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.processes import boot_time
from kubeslice.kernel.usage import children, read_current_use, read_memory_limit
from kubeslice.kubelet.signs import start_finished_at
from kubeslice.model.limits import CPU_SHARE, MEMORY_CAP, millis_behind
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.pods import Pod
from kubeslice.model.protection import MEBIBYTE
from kubeslice.model.tree import PodRequestTotals

PODS = "pods"


class NodePods(NamedTuple):
    requests: Mapping[str, Mapping[str, RequestRange]]
    """Each pod's requests, by its UID."""
    used: Mapping[str, int | None]
    has_list: bool
    without_kubeslice: Desired
    """What the kubelet's input says now, without kubeslice's settings."""
    last: Desired
    """That input, with the settings that kubeslice gave the kubelet at its last start."""
    last_allocatable: Mapping[str, int]
    """The allocatable that results from `last`."""
    admitted_within: Mapping[str, int]
    """The allocatable that the kubelet really had. It may be larger if the input has been edited since."""

    @property
    def node_name(self) -> str:
        command = self.without_kubeslice.kubelet and self.without_kubeslice.kubelet.command
        named = command and command.option("hostname-override", "node-name")
        root = self.without_kubeslice.machine.root
        return (named or read(f"{root}/proc/sys/kernel/hostname") or "NODE").lower()

    def every_uid(self) -> Collection[str]:
        """Every pod's UID. Pods that have ended count too, since a later reading may take them for live."""
        machine, settings = self.without_kubeslice.machine, self.without_kubeslice.settings
        folders = children(machine.locate(f"{settings.root_dir}/pods"))
        return {*self.requests, *folders, *read_running_pods(self.last, needs_process=False)}

    def are_cleared_for(self, drop_in: str) -> bool:
        """Whether `install` has already accepted this drop-in for all of these pods, by --pods or --force."""
        _, settings, pods = self.without_kubeslice.node.installed.last_start
        return bool(settings) and settings == digest_of(drop_in) and set(pods) >= self.requests.keys()


def read_node_pods(desired: Desired, listed: Sequence[Pod] | None = None) -> NodePods:
    """`listed` are the pods as the API server has them. An empty slice that is not listed is ignored."""
    node, cgroups = desired.node, Cgroups.of(desired.machine)
    drop_in = node.installed.last_start.drop_in
    kubelet, last_kubelet = node.kubelet, node.kubelet_with(drop_in)
    assert kubelet and last_kubelet
    original, last = (as_kubelet_has_it(each, node, desired.options) for each in (kubelet, last_kubelet))
    # Until a kubelet has run in this boot, the limits on the pods' slice are only the boot unit's.
    has_run = bool(kubelet.process) or start_finished_at(kubelet) > (boot_time(node.machine) or 0)
    cap = read_memory_limit(cgroups, last.settings.kubepods.path) if has_run else None
    cap_without_kubeslice, last_cap = (
        _planned(each, MEMORY_CAP[cgroups.version]) for each in (original, last)
    )
    if cap and last_cap < cap_without_kubeslice < cap + MEBIBYTE:
        last = original  # The kubelet has started without kubeslice, whose program may have been gone.

    requests = read_running_pods(last, needs_process=listed is not None)
    if listed is not None:
        requests.update((pod.uid, requests_of(pod)) for pod in listed)
    elif not (requests or (kubelet.process and last.settings.cgroups_per_qos)):
        requests = read_saved_pods(last)
    use = read_current_use(cgroups, last.settings.kubepods.path)
    last_allocatable = _room_at_noted_size(last, drop_in)
    return NodePods(
        requests=requests,
        used={"memory": use.working_set_bytes, "pid": use.tasks},
        has_list=listed is not None,
        without_kubeslice=original,
        last=last,
        last_allocatable=last_allocatable,
        admitted_within={
            **last_allocatable,
            **(_room_by_kernel(last, last_allocatable, cgroups) if has_run else {}),
        },
    )


def _room_at_noted_size(last: Desired, drop_in: str) -> dict[str, int]:
    """Allocatable at the machine size that the drop-in notes, as the machine may have grown at a reboot."""
    capacity = last.capacity
    smaller = {
        name: size for name, size in size_noted_in(drop_in).items() if size < capacity.amount(name).value
    }
    return amounts_of(allocatable(attrs.evolve(last.tree, capacity=capacity.overridden(smaller))))


def _room_by_kernel(last: Desired, room: Mapping[str, int], cgroups: Cgroups) -> dict[str, int]:
    """Allocatable as the limits on the pods' slice show it, if the kubelet set higher ones than planned."""
    path, weight = last.settings.kubepods.path, CPU_SHARE[cgroups.version]
    excess = (read_memory_limit(cgroups, path) or 0) - _planned(last, MEMORY_CAP[cgroups.version])
    amounts = {"memory": room["memory"] + max(0, excess)}
    share = cgroups.read_limits(path, [weight]).get(weight) or 0
    if share > _planned(last, weight):
        amounts["cpu"] = min(millis_behind(share, cgroups.version)[1], last.capacity.cpu_millis)
    return amounts


def _planned(desired: Desired, limit: str) -> int:
    """The limit that a kubelet with this input puts on the pods' slice."""
    return desired.tree.pod_tree(PodRequestTotals())[0].limits.get(limit) or 0


def amounts_of(room: Allocatable) -> dict[str, int]:
    """Huge pages are left out, since no setting changes how many are allocatable."""
    amounts = {"cpu": room.cpu_millis, "memory": room.memory_bytes, PODS: room.pods, "pid": room.pids}
    storage = room.ephemeral_storage_bytes
    return amounts if storage is None else {**amounts, STORAGE: storage}


def requested_by(pods: Sequence[Mapping[str, RequestRange]]) -> dict[str, RequestRange]:
    totals = {resource: total([pod[resource] for pod in pods]) for resource in ("cpu", "memory", STORAGE)}
    return {**totals, PODS: RequestRange(len(pods), len(pods))}
