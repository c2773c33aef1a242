"""What the node's pods request, as far as the node itself shows it.

No single source has it all. From 1.33 the kubelet saves the containers' requests, but not those of a pod as
a whole. The kernel has the rest in rounded form: CPU as a weight, and memory as a cap or an OOM score.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.errors import KubesliceError
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.files import read
from kubeslice.kernel.usage import children, read_memory_limit, read_processes
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.limits import CPU_SHARE, millis_behind
from kubeslice.model.names import QosClass
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import parse_amount
from kubeslice.usage.meter import Meter

_REQUESTED_RESOURCES = ("cpu", "memory", STORAGE)
_SANDBOX_OOM_SCORE = -998
_BURSTABLE_OOM_SCORES = range(4, 1000)

Containers = Mapping[str, Mapping[str, int]]
"""Each container's requests, by its name."""


class RequestRange(NamedTuple):
    """Bounds on a request, in thousandths of a CPU or in bytes. `most` is None if no upper one is known."""

    least: int
    most: int | None


def requests_of(pod: Pod) -> dict[str, RequestRange]:
    amounts = (pod.cpu_request_millis, pod.memory_request_bytes, pod.storage_request_bytes)
    return {resource: RequestRange(amount, amount) for resource, amount in zip(_REQUESTED_RESOURCES, amounts)}


def read_running_pods(desired: Desired, *, needs_process: bool) -> dict[str, dict[str, RequestRange]]:
    """The requests of each pod that has a slice, by its UID. `desired` is the kubelet's present input."""
    reader = _Reader(desired)
    paths = Meter(desired.tree, desired.machine, reader.cgroups, None).pod_paths()
    slices = ((read_pod_slice(unit), path) for unit, path in paths.items())
    return {
        pod.uid: reader.requests(pod.uid, pod.qos_class, path)
        for pod, path in slices
        if pod and (not needs_process or read_processes(reader.cgroups, path))
    }


def read_saved_pods(desired: Desired) -> dict[str, dict[str, RequestRange]]:
    """The requests of each pod that has a folder. After a boot, pods have no slice until the kubelet runs."""
    reader = _Reader(desired)
    folders = {uid: f"{reader.folder}/pods/{uid}" for uid in children(f"{reader.folder}/pods")}
    return {
        uid: reader.requests(uid, None, None) for uid, folder in folders.items() if not _has_ended(folder)
    }


def _has_ended(folder: str) -> bool:
    """A pod that has ended keeps its folder and a subfolder for each kind of volume, but no volumes."""
    kinds = children(f"{folder}/volumes")
    return bool(kinds) and not any(children(f"{folder}/volumes/{kind}") for kind in kinds)


class _Reader:
    def __init__(self, desired: Desired) -> None:
        self._desired = desired
        self.cgroups = Cgroups.of(desired.machine)
        self.folder = desired.machine.locate(desired.settings.root_dir)
        self._allocated = _read_state(f"{self.folder}/allocated_pods_state")
        self._actuated = _read_state(f"{self.folder}/actuated_pods_state")

    def requests(self, uid: str, qos_class: QosClass | None, path: str | None) -> dict[str, RequestRange]:
        # Each container that has ever started has a folder, and so has an init container that has ended.
        started = set(children(f"{self.folder}/pods/{uid}/containers"))
        saved = {resource: self._saved(uid, resource, started) for resource in _REQUESTED_RESOURCES}
        if qos_class == "BestEffort":
            return {**saved, "cpu": RequestRange(0, 0), "memory": RequestRange(0, 0)}
        if not path:
            return saved
        cap = read_memory_limit(self.cgroups, path)
        if qos_class == "Guaranteed" and cap:
            memory = RequestRange(cap, cap)
        else:
            memory = self._burstable_memory(uid, path, saved["memory"], len(started))
        return {
            **saved,
            "cpu": self._cpu(path, saved["cpu"]),
            "memory": RequestRange(memory.least, cap) if memory.most is None else memory,
        }

    def _saved(self, uid: str, resource: str, started: set[str]) -> RequestRange:
        lasting, actuated = self._allocated.get(uid), self._actuated.get(uid, {})
        if not lasting:
            return RequestRange(0, None)
        amounts = [requests.get(resource, 0) for requests in lasting.values()]
        init = max((actuated[name].get(resource, 0) for name in actuated.keys() - lasting), default=0)
        least = max(sum(amounts), init)
        if started - lasting.keys() - actuated.keys():
            return RequestRange(least, None)
        # An init container runs beside the sidecars, and the files do not say which those are.
        return RequestRange(least, max(least, init + sum(amounts) - min(amounts)))

    def _cpu(self, path: str, saved: RequestRange) -> RequestRange:
        name = CPU_SHARE[self.cgroups.version]
        share = self.cgroups.read_limits(path, [name]).get(name)
        if not share:
            return saved
        least, most = millis_behind(share, self.cgroups.version)
        if saved.most is not None and saved.least >= least:
            return RequestRange(saved.least, max(saved.least, min(saved.most, most)))
        return RequestRange(least, most)

    def _burstable_memory(self, uid: str, path: str, saved: RequestRange, started: int) -> RequestRange:
        """A container's OOM score is 1000, less its request in thousandths of the node's memory."""
        scores, step = self._oom_scores(path), self._desired.capacity.memory_bytes / 1000
        if not scores or any(score not in _BURSTABLE_OOM_SCORES for score in scores):
            return saved  # A node-critical pod has a fixed score, whatever it requests.
        # 999 stands for anything below two thousandths.
        floors = [int((1000 - score) * step) if score < 999 else 0 for score in scores]
        if saved.most is None:
            most = sum(int((1001 - score) * step) + 1 for score in scores)
            # A sidecar may have the score of the container that it serves, so equal scores count once.
            return RequestRange(max(saved.least, sum(set(floors))), most if started <= len(scores) else None)
        # What a pod requests as a whole is shared out equally, on top of each container's own request.
        lasting = self._allocated[uid]
        share = max(floors) - max(requests.get("memory", 0) for requests in lasting.values())
        if share <= 0:
            return saved
        count = len({*lasting, *self._actuated.get(uid, {})})
        return RequestRange(saved.least + count * share, saved.most + count * (share + int(step) + 1))

    def _oom_scores(self, path: str) -> list[int]:
        scores = []
        for scope in children(self.cgroups.directory("systemd", path)):
            # CRI-O gives its monitor of each container a scope too.
            pids = None if "conmon" in scope else read_processes(self.cgroups, f"{path}/{scope}")
            text = read(f"{self._desired.machine.root}/proc/{min(pids)}/oom_score_adj") if pids else None
            if text and int(text) != _SANDBOX_OOM_SCORE:
                scores.append(int(text))
        return scores


def _read_state(file: str) -> dict[str, Containers]:
    """The file is JSON inside JSON. If it cannot be understood, the requests stay unknown."""
    with contextlib.suppress(
        ValueError, LookupError, TypeError, AttributeError, RecursionError, KubesliceError
    ):
        entries = json.loads(json.loads(read(file) or "")["data"])["entries"]
        return {
            uid: {name: _amounts(resources) for name, resources in entry["ContainerResources"].items()}
            for uid, entry in entries.items()
        }
    return {}


def _amounts(resources: Mapping[str, Any]) -> dict[str, int]:
    written = resources.get("requests") or {}
    amounts = {name: parse_amount(name, written[name]) for name in _REQUESTED_RESOURCES if name in written}
    return {name: amount.millis if name == "cpu" else amount.value for name, amount in amounts.items()}


def total(requests: Sequence[RequestRange]) -> RequestRange:
    bounds = [request.most for request in requests if request.most is not None]
    return RequestRange(
        sum(request.least for request in requests), sum(bounds) if len(bounds) == len(requests) else None
    )
