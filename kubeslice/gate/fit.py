"""Whether the node's pods fit in an allocatable. A restarted kubelet ends those that do not."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubeslice.findings import Finding, error
from kubeslice.gate.requests import Request, read_running_pods, read_saved_pods, requests_of, total
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.usage import read_current_use
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import show_bytes, show_millis

PODS = "pods"
_SHOWN: Mapping[str, tuple[Callable[[int], str], str]] = {
    "cpu": (show_millis, "of CPU"),
    "memory": (show_bytes, "of memory"),
    STORAGE: (show_bytes, "of ephemeral storage"),
    PODS: (str, "places for pods"),
    "pid": (str, "PIDs"),
}


def amounts_of(room: Allocatable) -> dict[str, int]:
    """Huge pages are left out, since no setting changes how many are allocatable."""
    amounts = {"cpu": room.cpu_millis, "memory": room.memory_bytes, PODS: room.pods, "pid": room.pids}
    storage = room.ephemeral_storage_bytes
    return amounts if storage is None else {**amounts, STORAGE: storage}


def requested_by(pods: Sequence[Mapping[str, Request]]) -> dict[str, Request]:
    totals = {resource: total([pod[resource] for pod in pods]) for resource in ("cpu", "memory", STORAGE)}
    return {**totals, PODS: Request(len(pods), len(pods))}


def show_amount(resource: str, amount: int) -> str:
    show, what = _SHOWN[resource]
    return f"{show(amount)} {what}"


def shortfall(resource: str, needed: int, left: int, verb: str = "request") -> str:
    show, _ = _SHOWN[resource]
    excess = f"{show(needed - left)} over an allocatable of {show(left)}"
    return f"the pods {verb} {show_amount(resource, needed)}, which is {excess}"


def check_change(
    kubelet: NodeKubelet, present: Desired, proposed: Desired, listed: Sequence[Pod] | None
) -> Iterator[Finding]:
    """An error for each way in which going from `present` to `proposed` may end a pod."""
    before, after = (amounts_of(allocatable(state.tree())) for state in (present, proposed))
    lowered = {resource: left for resource, left in after.items() if left < before.get(resource, left + 1)}
    old, new = present.settings, proposed.settings
    tree_moves = (old.kubepods, old.cgroups_per_qos) != (new.kubepods, new.cgroups_per_qos)
    if not (lowered or tree_moves):
        return
    pods, name = read_running_pods(present), node_name(kubelet)
    if listed is not None:
        pods.update((pod.uid, requests_of(pod)) for pod in listed)
    elif not (pods or (kubelet.process and old.cgroups_per_qos)):
        pods = read_saved_pods(present)
    drain = f"run `{drain_command(name)}`"
    if tree_moves and pods:
        cause = (
            f"{len(pods)} pods run under {old.kubepods.path}, and would lose their cgroups with another root"
        )
        yield error("pods-at-risk", cause, f"keep cgroupRoot and cgroupsPerQOS; or {drain}, and reboot")

    use = read_current_use(Cgroups.of(present.machine), old.kubepods.path)
    used, requested = {"memory": use.working_set_bytes, "pid": use.tasks}, requested_by(list(pods.values()))
    fetch = shlex.join(
        ["kubectl", "get", "pods", "-A", f"--field-selector=spec.nodeName={name}", "-o", "json"]
    )
    fetch = f"run `{fetch} > pods.json`, and add --pods pods.json"
    unknown = []
    for resource, left in lowered.items():
        least, most = requested.get(resource, Request(0, 0))
        if least > left:
            verb = "take" if resource == PODS else "request" if least == most else "request at least"
            yield error("pods-at-risk", shortfall(resource, least, left, verb), f"reserve less, or {drain}")
        elif (in_use := used.get(resource) or 0) > left:
            yield error("pods-at-risk", shortfall(resource, in_use, left, "use"), f"reserve less, or {drain}")
        elif most is None:
            unknown.append(resource)
        elif most > left:
            cause = shortfall(resource, most, left, "may request up to")
            yield error("pods-at-risk", cause, f"for the exact amount, {fetch}; or {drain}")
    if unknown:
        unseen = sorted(uid for uid, pod in pods.items() if any(pod[what].most is None for what in unknown))
        which = f"pod {unseen[0]}" + (f" and {len(unseen) - 1} more" if unseen[1:] else "")
        source = "the node does not show" if listed is None else "neither the node nor --pods shows"
        cause = f"allocatable {' and '.join(unknown)} would fall, and {source} the requests of {which}"
        yield error("requests-unknown", cause, fetch)


def check_next_restart(kubelet: NodeKubelet, own: Desired) -> Iterator[Finding]:
    """The kubelet readmits its pods by the API server's allocatable, which lags one restart behind."""
    room = amounts_of(allocatable(own.tree()))
    for resource, (least, _) in requested_by(list(read_running_pods(own).values())).items():
        if least > room.get(resource, least):
            excess = shortfall(resource, least, room[resource], "take" if resource == PODS else "request")
            fix = f"before it restarts, reserve less or run `{drain_command(node_name(kubelet))}`"
            yield error("pods-at-risk", f"a restart of the kubelet will end pods: {excess}", fix)


def drain_command(node: str) -> str:
    return shlex.join(["kubectl", "drain", node, "--ignore-daemonsets"])


def node_name(kubelet: NodeKubelet) -> str:
    named = kubelet.command and kubelet.command.option("hostname-override", "node-name")
    return (named or read(f"{kubelet.machine.root}/proc/sys/kernel/hostname") or "NODE").lower()
