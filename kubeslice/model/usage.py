"""What the node and its cgroups use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from kubeslice.model.frozen import FrozenMap
from kubeslice.model.names import QosClass
from kubeslice.model.parsed_settings import MEMORY

Psi = Mapping[str, Mapping[str, float]]
"""For `some` and `full`: `avg10`, `avg60` and `avg300` in percent, and `total` in microseconds."""


class Usage(NamedTuple):
    """One cgroup, with all that is below it. None where the kernel gives no figure, or has no limit."""

    path: str
    cpu_nanoseconds: int | None = None
    cpu_nanocores: int | None = None
    """The mean CPU use since the previous summary."""
    cpu_limit_millis: int | None = None
    cpu_periods: int | None = None
    cpu_throttled_periods: int | None = None
    cpu_throttled_nanoseconds: int | None = None
    memory_bytes: int | None = None
    working_set_bytes: int | None = None
    rss_bytes: int | None = None
    memory_limit_bytes: int | None = None
    peak_bytes: int | None = None
    page_faults: int | None = None
    major_page_faults: int | None = None
    oom_kills: int | None = None
    swap_bytes: int | None = None
    swap_limit_bytes: int | None = None
    tasks: int | None = None
    tasks_limit: int | None = None
    cpu_psi: Psi | None = None
    memory_psi: Psi | None = None
    io_psi: Psi | None = None

    @property
    def available_bytes(self) -> int | None:
        return _remaining(self.memory_limit_bytes, self.working_set_bytes)

    @property
    def swap_available_bytes(self) -> int | None:
        return _remaining(self.swap_limit_bytes, self.swap_bytes)


class ContainerUsage(NamedTuple):
    """What one container uses. Each cgroup directly below a pod's slice counts as a container."""

    name: str
    unit: str
    processes: int
    usage: Usage


class PodUsage(NamedTuple):
    """What one pod uses."""

    uid: str
    namespace: str | None
    name: str | None
    qos_class: QosClass
    processes: int
    """This count includes the sandbox's processes, which the kubelet leaves out."""
    usage: Usage
    containers: Mapping[str, ContainerUsage] = FrozenMap()
    """By name."""


class Reading(NamedTuple):
    """An eviction signal, in bytes or PIDs."""

    available: int
    capacity: int


@attrs.frozen(kw_only=True)
class Summary:
    """The use of a node at one moment. A cgroup that does not exist is left out."""

    node_name: str
    time: str
    """In UTC, as RFC 3339."""
    node: Usage
    system_containers: Mapping[str, Usage]
    """By the kubelet's names: `pods`, `kubelet`, `runtime` and `misc`."""
    slices: Mapping[str, Usage]
    """The reserved slices and the QoS tiers, by unit."""
    pods: Mapping[str, PodUsage]
    """By UID."""
    signals: Mapping[str, Reading]

    def as_dict(self) -> dict[str, Any]:
        """A subset of the kubelet's Summary API. Figures that the API lacks are under `kubeslice`."""
        containers = [{"name": name, **self._stats(usage)} for name, usage in self.system_containers.items()]
        node: dict[str, Any] = {
            "nodeName": self.node_name,
            "systemContainers": containers,
            **self._stats(self.node),
            **self._sections(rlimit=_without_none(maxpid=self.node.tasks_limit, curproc=self.node.tasks)),
        }
        if MEMORY in self.signals:  # As in the kubelet, this signal counts huge pages as used.
            node["memory"]["availableBytes"] = self.signals[MEMORY].available
        pods = [
            {
                "podRef": _without_none(name=pod.name, namespace=pod.namespace, uid=pod.uid),
                **self._stats(pod.usage),
                "containers": [
                    {"name": name, **self._stats(container.usage)}
                    for name, container in pod.containers.items()
                ],
                "process_stats": {"process_count": pod.processes},
            }
            for pod in self.pods.values()
        ]
        additions = {
            "signals": {name: reading._asdict() for name, reading in self.signals.items()},
            "node": _without_none(**self.node._asdict()),
            "system_containers": _figures(self.system_containers),
            "slices": _figures(self.slices),
            "pods": _figures({uid: pod.usage for uid, pod in self.pods.items()}),
        }
        return {"node": node, "pods": pods, "kubeslice": additions}

    def _stats(self, usage: Usage) -> dict[str, Any]:
        return self._sections(
            cpu=_without_none(
                usageNanoCores=usage.cpu_nanocores,
                usageCoreNanoSeconds=usage.cpu_nanoseconds,
                psi=usage.cpu_psi,
            ),
            memory=_without_none(
                availableBytes=usage.available_bytes,
                usageBytes=usage.memory_bytes,
                workingSetBytes=usage.working_set_bytes,
                rssBytes=usage.rss_bytes,
                pageFaults=usage.page_faults,
                majorPageFaults=usage.major_page_faults,
                psi=usage.memory_psi,
            ),
            io=_without_none(psi=usage.io_psi),
            swap=_without_none(
                swapAvailableBytes=usage.swap_available_bytes, swapUsageBytes=usage.swap_bytes
            ),
        )

    def _sections(self, **sections: Mapping[str, Any]) -> dict[str, Any]:
        return {name: {"time": self.time, **fields} for name, fields in sections.items() if fields}


def _remaining(limit: int | None, used: int | None) -> int | None:
    return None if limit is None or used is None else max(0, limit - used)


def _without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _figures(usages: Mapping[str, Usage]) -> dict[str, Any]:
    return {name: _without_none(**usage._asdict()) for name, usage in usages.items()}
