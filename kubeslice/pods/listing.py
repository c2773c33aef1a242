"""List the pods' units, and bring the cache up to date with them."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from kubeslice.errors import RefusedError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.model.daemons import KUBELET
from kubeslice.model.descriptions import container_pattern
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod
from kubeslice.model.tree import PodRequestTotals
from kubeslice.pods.cache import PodCache

# systemd tests every unit against every pattern, so for more pods than this it is cheaper to list them all.
_MOST_NAMED_PODS = 64


class Lister:
    def __init__(self, host: Host, cache: PodCache) -> None:
        self._host = host
        self._cache = cache
        self._enclosing = [wanted.unit for wanted in cache.enclosing(PodRequestTotals())]
        self._epoch = -1

    @property
    def is_stale(self) -> bool:
        return self._epoch != self._host.write_lock.epoch

    def may_be_outdated(self) -> bool:
        """Like `is_stale`, for a caller that does not hold the write lock."""
        return self.is_stale or self._host.write_lock.others_have_written()

    def is_intact(self, pod: Pod) -> bool:
        """Whether the pod's slice is still as it was written, judged without a call to systemd.

        A slice that was stopped has lost its cgroup, so the inode is new even if the slice runs again.
        """
        cache = self._cache
        unit = cache.unit_of(pod)
        if unit in cache.orphans or cache.written.get(unit) != (pod, True) or self.may_be_outdated():
            return False
        inode = self._host.cgroups.inode(cache.slices[unit].cgroup_parent)
        return inode is not None and inode == cache.inodes.get(unit)

    async def list_all(self) -> dict[str, Unit]:
        pods = f"{self._cache.kubepods.stem}-*.slice"
        return await self._host.manager.units_matching(
            [pods, container_pattern(None), KUBELET, *self._enclosing]
        )

    async def reload(self, *, force: bool = False) -> dict[str, Unit]:
        """List every pod's units."""
        cache, units = self._cache, await self.list_all()
        # Searching /proc for a kubelet is too slow to do on every call.
        if not force and (self.is_stale or _has_kubelet_unit(units)):
            await self.refuse_beside_kubelet()
        if self.is_stale:
            cache.written.clear()
        cache.learn(units, cache.slices)
        self._epoch = self._host.write_lock.epoch
        return units

    async def look_up(self, uids: Collection[str], *, force: bool = False) -> dict[str, Unit]:
        """List these pods' units and the slices that enclose them.

        Always ask systemd: SetUnitProperties on a stopped slice stores the values without starting it.
        """
        if self.is_stale or len(uids) > _MOST_NAMED_PODS:
            return await self.reload(force=force)
        slices = [unit for uid in uids for unit in self._cache.units_for(uid)]
        patterns = [KUBELET, *self._enclosing, *slices, *map(container_pattern, uids)]
        units = await self._host.manager.units_matching(patterns)
        if _has_kubelet_unit(units) and not force:
            await self.refuse_beside_kubelet()
        # Stopping an enclosing slice stops the pods in it.
        if not all(name in units and units[name].active for name in self._enclosing):
            return await self.reload(force=force)
        self._cache.learn(units, slices)
        return units

    async def refuse_beside_kubelet(self) -> None:
        if pid := await self._host.kubelet_pid():
            cause = f"a kubelet is running (pid {pid}); it manages the pods' slices, and removes unknown ones"
            raise RefusedError(error("kubelet-owns", cause, "stop the kubelet"))


def _has_kubelet_unit(units: Mapping[str, Unit]) -> bool:
    return KUBELET in units and units[KUBELET].active
