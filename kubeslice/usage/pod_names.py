"""Find a pod slice's namespace and name. cgroupfs has only the UID."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from kubeslice.errors import KubesliceError
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import children
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.pods import PodSlice

if TYPE_CHECKING:
    from kubeslice.systemd.manager import Manager

log = logging.getLogger(__name__)

# The wait is short, because agents ask for a summary when memory is low, which is when systemd is slowest.
_TIMEOUT_SECONDS = 2.0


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
        """systemd is asked only about slices that are new."""
        known = self.known
        new = [unit for unit in units if unit not in known]
        descriptions = await self._descriptions(new)
        found = (
            known.get(unit) or read_pod_slice(unit, (descriptions or {}).get(unit, "")) for unit in units
        )
        pods = self._with_kubelets_names([pod for pod in found if pod])
        self.known = {pod.unit: pod for pod in pods if descriptions is not None or pod.unit in known}
        return pods

    async def describe(self, pod: PodSlice) -> PodSlice:
        """The slice with the name and the requests that it has now."""
        description = (await self._descriptions([pod.unit]) or {}).get(pod.unit, "")
        return self._with_kubelets_names([read_pod_slice(pod.unit, description) or pod])[0]

    async def _descriptions(self, units: list[str]) -> Mapping[str, str] | None:
        """None if systemd does not answer."""
        if not units or not self._manager:
            return {}
        try:
            found = await asyncio.wait_for(self._manager.units(units), _TIMEOUT_SECONDS)
        except (KubesliceError, asyncio.TimeoutError) as failure:
            log.warning("new pods have no names in this summary: %s", str(failure) or "systemd is slow")
            return None
        return {name: unit.description for name, unit in found.items()}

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
