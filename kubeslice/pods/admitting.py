"""Admission against the cache. A pod counts while it is wanted, and after that until its slice is empty."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Mapping

from kubeslice.errors import KubesliceError, RefusedError
from kubeslice.findings import Finding
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.usage import read_processes
from kubeslice.model.admission import find_obstacles, requests_of
from kubeslice.model.plan import Allocatable
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.pods.batches import SliceRequest
from kubeslice.pods.cache import PodCache


class Admission:
    """The node's allocatable and the pods' requests, at one moment."""

    def __init__(self, cache: PodCache, cgroups: Cgroups, allocatable: Allocatable) -> None:
        self._cache = cache
        self._allocatable = allocatable
        # If this systemd's cgroups cannot be read, any slice may hold a process.
        self._still_running = {
            pod.uid: pod
            for pod in cache.uncounted()
            if cgroups.mount == os.devnull or read_processes(cgroups, pod.cgroup_parent)
        }
        self._admitted = cache.admitted.copy()
        for pod in self._still_running.values():
            self._admitted.update(requests_of(pod))

    def present(self, uid: str) -> PodSlice | None:
        """The pod's slice, if its requests count against allocatable."""
        return self._cache.counted(uid) or self._still_running.get(uid)

    def obstacles(self, pod: Pod, conditions: Collection[str]) -> list[Finding]:
        return list(find_obstacles(pod, self.present(pod.uid), self._allocatable, self._admitted, conditions))

    def refusals(self, requests: Mapping[str, SliceRequest]) -> dict[str, KubesliceError]:
        """Test each request in turn, counting the pods that were admitted earlier in this batch."""
        refusals: dict[str, KubesliceError] = {}
        for uid, request in requests.items():
            if not (pod := request.pod):
                continue
            present, conditions = self.present(uid), request.admit_under
            if request.admit_resize and present and present.name is not None:
                conditions = ()
            if conditions is not None and (obstacles := self.obstacles(pod, conditions)):
                refusals[uid] = RefusedError(*obstacles)
            else:
                # A pod that shrinks frees nothing yet, because its resize may still fail.
                held = Counter(requests_of(present) if present else {})
                self._admitted.update(Counter(requests_of(pod)) - held)
        return refusals
