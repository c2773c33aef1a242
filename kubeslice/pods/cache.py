"""A cache of the pods' slices in systemd, together with what the agent has said about the pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs

from kubeslice.model.admission import requests_of
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.model.names import QOS_CLASSES, tier_name
from kubeslice.model.observed import Unit
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.tree import PodRequestTotals, Slice, SliceTree
from kubeslice.slices.installed_limits import with_installed_limits


class PodCache:
    def __init__(self, tree: SliceTree, installed: Sequence[Slice] = ()) -> None:
        self._tree, self._installed = tree, installed
        self.kubepods = kubepods = tree.settings.kubepods
        self._enclosing: tuple[PodRequestTotals | None, list[Slice]] = None, []
        self.slices: dict[str, PodSlice] = {}
        """Each pod's slice, by unit. Only `put` and `forget` change it."""
        self.written: dict[str, tuple[Pod | Slice, bool]] = {}
        """For each unit, the pod or slice that it last matched, and whether kubeslice owned it."""
        self.inodes: dict[str, int | None] = {}
        """For each pod's unit, the inode that its cgroup had when it was written."""
        self.manifests: dict[str, Pod] = {}
        """For each pod's unit, the manifest that this node last brought it to."""
        self._replaced: dict[str, set[int]] = {}
        """For each pod's unit, the fingerprints of its earlier manifests."""
        self.orphans: set[str] = set()
        """Units whose pods were missing from the last list. Only `mark_orphans` changes it."""
        self.admitted: Counter[str] = Counter()
        """The running total of the requests of the pods that count."""
        self._stopped: set[str] = set()
        """Stopped units that stay loaded because they still hold a process."""
        self._counted: dict[str, PodSlice] = {}
        """The slices that count for the tiers: all but the orphans and the stopped."""
        self._prefixes = tuple(f"{tier_name(kubepods, qos_class).stem}-pod" for qos_class in QOS_CLASSES)

    def enclosing(self, totals: PodRequestTotals) -> list[Slice]:
        """The wanted slices that pods lie in: cgroupRoot, kubepods and the tiers, parents first."""
        if self._enclosing[0] != totals:
            planned = self._tree.node_slices(totals)
            names = {part.name for part in planned if part.in_pod_tree or part.name.contains(self.kubepods)}
            slices, _ = with_installed_limits(planned, self._installed)
            self._enclosing = totals, [wanted for wanted in slices if wanted.name in names]
        return self._enclosing[1]

    def units_for(self, uid: str) -> list[str]:
        """The units that this pod could have, one for each class."""
        component = uid.replace("-", "_")
        return [f"{prefix}{component}.slice" for prefix in self._prefixes]

    def unit_of(self, pod: Pod) -> str:
        return f"{self._prefixes[QOS_CLASSES.index(pod.qos_class)]}{pod.uid.replace('-', '_')}.slice"

    def counted(self, uid: str) -> PodSlice | None:
        return next((self._counted[unit] for unit in self.units_for(uid) if unit in self._counted), None)

    def uncounted(self) -> list[PodSlice]:
        return [self.slices[unit] for unit in sorted(self.orphans | self._stopped)]

    def slices_of(self, uid: str) -> list[PodSlice]:
        return [self.slices[unit] for unit in self.units_for(uid) if unit in self.slices]

    def is_active(self, unit: str) -> bool:
        return unit in self.slices and unit not in self._stopped

    def remember(self, unit: str, pod: Pod) -> None:
        earlier, self.manifests[unit] = self.manifests.get(unit, pod), pod
        if earlier is not pod and earlier != pod:
            self._replaced.setdefault(unit, set()).add(hash(repr(earlier)))

    def unless_replaced(self, pod: Pod) -> Pod:
        """The pod's newest manifest if `pod` has been replaced, else `pod`. A caller may hold an old one."""
        unit = self.unit_of(pod)
        return self.manifests[unit] if hash(repr(pod)) in self._replaced.get(unit, ()) else pod

    def read(self, units: Iterable[Unit]) -> dict[str, PodSlice]:
        """The pod slices among these units, including stopped ones that still hold a process."""
        candidates = (
            unit for unit in units if (unit.active or unit.ours) and unit.name.startswith(self._prefixes)
        )
        pods = (read_pod_slice(unit.name, unit.description) for unit in candidates)
        return {pod.unit: pod for pod in pods if pod}

    def learn(self, units: Mapping[str, Unit], asked: Iterable[str]) -> None:
        """Update the cache from a listing of units. An `asked` unit that is missing is forgotten."""
        listed = self.read(units.values())
        for name in [name for name in asked if name in self.slices and name not in listed]:
            self.forget(name)
        for name, pod in listed.items():
            self.put(pod, active=units[name].active)

    def put(self, pod: PodSlice, *, active: bool = True) -> None:
        self.slices[pod.unit] = pod
        (self._stopped.discard if active else self._stopped.add)(pod.unit)
        self._recount(pod.unit)

    def forget(self, unit: str) -> None:
        self.slices.pop(unit, None)
        self.written.pop(unit, None)
        self.inodes.pop(unit, None)
        self.manifests.pop(unit, None)
        self._replaced.pop(unit, None)
        self.orphans.discard(unit)
        self._stopped.discard(unit)
        self._recount(unit)

    def mark_orphans(self, uids: Iterable[str], *, orphaned: bool) -> None:
        units = [pod.unit for uid in uids for pod in self.slices_of(uid)] if orphaned or self.orphans else []
        changed = {unit for unit in units if (unit in self.orphans) != orphaned}
        self.orphans.symmetric_difference_update(changed)
        for unit in changed:
            self._recount(unit)

    def is_current(self, unit: Unit | None, wanted: Pod | Slice) -> bool:
        """Whether the unit still has the values that were last written for `wanted`.

        A slice that was stopped, and then started by a unit inside it, has lost its limits and Description.
        """
        return unit is not None and unit.active and self.written.get(unit.name) == (wanted, unit.ours)

    def totals(self, arriving: Mapping[str, Pod] | None = None) -> PodRequestTotals | None:
        """The total requests, including the `arriving` pods (by unit). None if any are unknown."""
        arriving = arriving or {}
        others = [pod for unit, pod in self._counted.items() if unit not in arriving]
        if any(pod.name is None for pod in others):
            return None
        return PodRequestTotals.of(
            [*others, *(self.with_larger_requests(unit, pod) for unit, pod in arriving.items())]
        )

    def with_larger_requests(self, unit: str, pod: Pod) -> Pod:
        """The pod with the greater of its old and new requests, which is what it may use during a resize."""
        old = self.slices.get(unit)
        cpu, memory = (old.cpu_request_millis or 0, old.memory_request_bytes or 0) if old else (0, 0)
        if cpu <= pod.cpu_request_millis and memory <= pod.memory_request_bytes:
            return pod
        return attrs.evolve(
            pod,
            cpu_request_millis=max(cpu, pod.cpu_request_millis),
            memory_request_bytes=max(memory, pod.memory_request_bytes),
        )

    def _recount(self, unit: str) -> None:
        old = self._counted.pop(unit, None)
        new = None if unit in self.orphans or unit in self._stopped else self.slices.get(unit)
        if new:
            self._counted[unit] = new
        if new != old:
            self.admitted.subtract(requests_of(old) if old else {})
            self.admitted.update(requests_of(new) if new else {})
