"""The names of pods and containers. cgroupfs has only a pod's UID, and a container's ID."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import attrs

from kubeslice.errors import KubesliceError
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import children
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.names import container_in_unit
from kubeslice.model.pods import PodSlice

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

log = logging.getLogger(__name__)

# The wait is short, because agents ask for a summary when memory is low, which is when systemd is slowest.
_TIMEOUT_SECONDS = 2.0
SANDBOX = "POD"
"""The name that cAdvisor and CRI-O give to a pod's sandbox."""

_RUNTIME_SCOPE = re.compile(r"(?:cri-containerd|crio|docker)-([0-9a-f]{64})\.scope")
_BUNDLES = (
    "/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json",
    *{known.bundle for known in DISTRIBUTIONS if known.bundle},
    "/run/containers/storage/overlay-containers/{}/userdata/config.json",
)


def names_in_logs(machine: Machine) -> dict[str, tuple[str, str]]:
    """Each pod's namespace and name, by its UID. A kubelet keeps a pod's logs in NAMESPACE_NAME_UID."""
    folders = (name.split("_") for name in children(machine.locate("/var/log/pods")))
    return {parts[2]: (parts[0], parts[1]) for parts in folders if len(parts) == 3}


class PodNames:
    def __init__(self, machine: Machine, manager: Manager | None) -> None:
        self._machine = machine
        self._manager = manager
        self.known: dict[str, PodSlice] = {}
        """The pod slices by unit. Their requests are those from when each slice was first seen."""

    async def look_up(self, units: list[str]) -> list[PodSlice]:
        """These pod slices with their names. systemd is asked only about slices that are new."""
        known = self.known
        new = [unit for unit in units if unit not in known]
        descriptions = await self._descriptions(new)
        described = (
            known.get(unit) or read_pod_slice(unit, (descriptions or {}).get(unit, "")) for unit in units
        )
        pods = self._with_kubelets_names([pod for pod in described if pod])
        self.known = {pod.unit: pod for pod in pods if descriptions is not None or pod.unit in known}
        return pods

    async def describe(self, pod: PodSlice) -> PodSlice:
        """The slice with the name and the requests that it has now."""
        description = (await self._descriptions([pod.unit]) or {}).get(pod.unit, "")
        return self._with_kubelets_names([read_pod_slice(pod.unit, description) or pod])[0]

    async def _descriptions(self, units: list[str]) -> Mapping[str, str] | None:
        """Each unit's Description, or None if systemd does not answer."""
        if not units or not self._manager:
            return {}
        try:
            answer = await asyncio.wait_for(self._manager.units(units), _TIMEOUT_SECONDS)
        except (KubesliceError, asyncio.TimeoutError) as failure:
            log.warning("new pods have no names in this summary: %s", str(failure) or "systemd is slow")
            return None
        return {name: unit.description for name, unit in answer.items()}

    def _with_kubelets_names(self, pods: list[PodSlice]) -> list[PodSlice]:
        if all(pod.name for pod in pods):
            return pods
        names = names_in_logs(self._machine)
        return [
            attrs.evolve(pod, namespace=names[pod.uid][0], name=names[pod.uid][1])
            if not pod.name and pod.uid in names
            else pod
            for pod in pods
        ]


class ContainerNames:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._known: dict[str, str] = {}

    def of(self, unit: str) -> str:
        """The name of the container in this unit, or the unit's name if the container's is unknown."""
        scope = None if unit in self._known else _RUNTIME_SCOPE.fullmatch(unit)
        if scope and (name := self._from_bundle(scope[1]) or self._from_log_link(scope[1])):
            self._known[unit] = name
        return self._known.get(unit) or container_in_unit(unit) or unit

    def keep_only(self, units: Collection[str]) -> None:
        self._known = {unit: name for unit, name in self._known.items() if unit in units}

    def _from_bundle(self, container_id: str) -> str | None:
        """containerd and CRI-O put the name in the OCI config of a container that runs."""
        for bundle in _BUNDLES:
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                config = read(self._machine.locate(bundle.format(container_id)))
                annotations = json.loads(config or "")["annotations"]
                if annotations.get("io.kubernetes.cri.container-type") == "sandbox":
                    return SANDBOX
                return str(
                    annotations.get("io.kubernetes.cri.container-name")
                    or annotations["io.kubernetes.container.name"]
                )
        return None

    def _from_log_link(self, container_id: str) -> str | None:
        """A kubelet keeps a link called POD_NAMESPACE_CONTAINER-ID.log, also after the container's end."""
        suffix = f"-{container_id}.log"
        links = self._machine.glob(f"/var/log/containers/*_*_*{suffix}")
        return next((link.removesuffix(suffix).rpartition("_")[2] for link in links), None)
