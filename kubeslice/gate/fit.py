"""Whether the node's pods fit in the allocatable that the kubelet is about to have.

A restarted kubelet ends the pods that do not fit. `install`, `uninstall`, each start of the kubelet and
`check` all ask `find_misfits`.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from kubeslice.findings import Finding, error
from kubeslice.gate.node_pods import PODS, NodePods, amounts_of, requested_by
from kubeslice.inputs.desired import Desired
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.plan import allocatable
from kubeslice.model.quantity import show_bytes, show_millis

_SHOWN: Mapping[str, tuple[Callable[[int], str], str]] = {
    "cpu": (show_millis, "of CPU"),
    "memory": (show_bytes, "of memory"),
    STORAGE: (show_bytes, "of ephemeral storage"),
    PODS: (str, "places for pods"),
    "pid": (str, "PIDs"),
}


class Misfit(NamedTuple):
    finding: Finding
    is_certain: bool
    """False if the node does not show enough of the requests to tell."""
    is_avoidable: bool
    """Whether holding back a setting of kubeslice's would help."""


def find_misfits(pods: NodePods, coming: Desired) -> list[Misfit]:
    """`coming` is what the kubelet is about to get."""
    room, room_without_kubeslice = (
        amounts_of(allocatable(each.tree)) for each in (coming, pods.without_kubeslice)
    )
    misfits = [
        misfit._replace(
            is_avoidable=misfit.is_avoidable and left < room_without_kubeslice.get(resource, left)
        )
        for resource, left in room.items()
        for misfit in _check_resource(pods, resource, left)
    ]
    if pods.requests and _root_of(coming) != _root_of(pods.last):
        cause = f"{len(pods.requests)} pods run under {pods.last.settings.kubepods.path}"
        cause += ", and would lose their cgroups if that path changed"
        fix = f"keep cgroupRoot and cgroupsPerQOS; or {_drain(pods)}, and reboot"
        misfits.append(
            Misfit(
                error("pods-at-risk", cause, fix), True, _root_of(coming) != _root_of(pods.without_kubeslice)
            )
        )
    return misfits


def _check_resource(pods: NodePods, resource: str, left: int) -> Iterator[Misfit]:
    least, most = requested_by(list(pods.requests.values())).get(resource, (0, 0))
    make_room = f"reserve less, or {_drain(pods)}"
    # A setting that is already in force is held back only for requests that are known to exceed it.
    is_new = left < pods.last_allocatable.get(resource, 0)
    if least > left:
        verb = "take" if resource == PODS else "request" if least == most else "request at least"
        yield Misfit(error("pods-at-risk", shortfall(resource, least, left, verb), make_room), True, True)
    elif left >= pods.admitted_within.get(resource, 0):
        return  # The kubelet has admitted the pods within that much, whatever they request.
    elif (used := pods.used.get(resource) or 0) > left:
        yield Misfit(error("pods-at-risk", shortfall(resource, used, left, "use"), make_room), True, is_new)
    elif most is None:
        unseen = sorted(uid for uid, requests in pods.requests.items() if requests[resource].most is None)
        which = f"pod {unseen[0]}" + (f" and {len(unseen) - 1} more" if unseen[1:] else "")
        source = "neither the node nor --pods shows" if pods.has_list else "the node does not show"
        cause = f"allocatable {resource} would fall, and {source} the requests of {which}"
        yield Misfit(error("requests-unknown", cause, _fetch(pods)), False, is_new)
    elif most > left:
        cause = shortfall(resource, most, left, "may request up to")
        fix = f"for the exact amount, {_fetch(pods)}; or {_drain(pods)}"
        yield Misfit(error("pods-at-risk", cause, fix), False, is_new)


def show_amount(resource: str, amount: int) -> str:
    show, what = _SHOWN[resource]
    return f"{show(amount)} {what}"


def shortfall(resource: str, needed: int, left: int, verb: str = "request") -> str:
    show, _ = _SHOWN[resource]
    excess = f"{show(needed - left)} over an allocatable of {show(left)}"
    return f"the pods {verb} {show_amount(resource, needed)}, which is {excess}"


def _root_of(desired: Desired) -> tuple[str, bool]:
    return desired.settings.kubepods.path, desired.settings.cgroups_per_qos


def _drain(pods: NodePods) -> str:
    return f"run `{shlex.join(['kubectl', 'drain', pods.node_name, '--ignore-daemonsets'])}`"


def _fetch(pods: NodePods) -> str:
    words = ["kubectl", "get", "pods", "-A", f"--field-selector=spec.nodeName={pods.node_name}", "-o", "json"]
    return f"run `{shlex.join(words)} > pods.json`, and give install --pods pods.json"
