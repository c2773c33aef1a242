"""Carry out one batch of requests for the pods' slices."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from kubeslice.containers.limits import ContainerLimits
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.model.fit import require_pod_tree
from kubeslice.model.observed import Unit
from kubeslice.model.oom import PlacedProcesses
from kubeslice.model.plan import allocatable
from kubeslice.pods.admitting import Admission
from kubeslice.pods.batches import Outcomes, SliceRequest
from kubeslice.pods.cache import PodCache
from kubeslice.pods.listing import Lister
from kubeslice.pods.update import PodUpdate
from kubeslice.slices.installed_limits import installed_slices
from kubeslice.slices.writer import BeforeStop, Writer


class PodSlices:
    """`before_removal` is called with the UIDs of the pods that a batch is about to remove."""

    def __init__(
        self,
        host: Host,
        desired: Desired,
        placed: PlacedProcesses,
        before_removal: Callable[[Collection[str]], None],
        save_exits: BeforeStop,
    ) -> None:
        desired.raise_if_invalid()
        self.tree = desired.tree_for(host.cgroups.version)
        require_pod_tree(self.tree)
        self.host = host
        self.desired = desired
        self.cache = PodCache(self.tree, installed_slices(host, desired))
        self.lister = Lister(host, self.cache)
        self.container_limits = ContainerLimits(host, self.tree, placed)
        self._allocatable = allocatable(self.tree)
        self._before_removal = before_removal
        self._save_exits = save_exits

    def admission(self) -> Admission:
        return Admission(self.cache, self.host.cgroups, self._allocatable)

    async def serve(
        self, writer: Writer, units: Mapping[str, Unit], requests: Mapping[str, SliceRequest]
    ) -> tuple[Outcomes, list[Finding]]:
        """Returns each pod's slice or error, and the other findings. Errors about the whole node are raised.

        The caller holds the write lock, and has listed these pods' `units` since it took it.
        """
        refusals: dict[str, KubesliceError] = {}
        if any(request.admit_under is not None or request.admit_resize for request in requests.values()):
            refusals = self.admission().refusals(requests)
            requests = {uid: request for uid, request in requests.items() if uid not in refusals}
        leaving = [uid for uid, request in requests.items() if request.remove]
        if leaving:
            self._before_removal(leaving)
        update = PodUpdate(
            writer, self.desired, self.tree, self.cache, units, self.container_limits, self._save_exits
        )
        await update.run(requests)
        cache = self.cache
        ensured = {
            uid: cache.slices.get(cache.unit_of(request.pod))
            for uid, request in requests.items()
            if request.pod
        }
        return {**ensured, **refusals, **update.failures}, update.findings
