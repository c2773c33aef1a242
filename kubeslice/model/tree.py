"""The wanted slices, with the kubelet's numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

import attrs

from kubeslice.model.capacity import Capacity
from kubeslice.model.floors import BOTH, Daemon, Floor, Floors, floors_within
from kubeslice.model.limits import (
    ACCOUNTING,
    CPU_SHARE,
    FLOORS_OF_MEMBERS,
    LIMITS,
    MEMORY_CAP,
    PERIOD,
    QUOTA,
    CgroupVersion,
    Limits,
    cpu_quota_usec,
    cpu_share,
    quota_per_second,
)
from kubeslice.model.names import SYSTEM_SLICE, QosClass, SliceName, pod_slice_name, tier_name
from kubeslice.model.parsed_settings import MEMORY, NODE_DISK, STORAGE, ParsedSettings, Reservation
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.protection import IO_WEIGHT, daemons_cpu_share
from kubeslice.model.quantity import ZERO, Quantity

EVICTION_SIGNAL = {"memory": MEMORY, STORAGE: NODE_DISK}
Role = Literal["parent", "kube-reserved", "system-reserved", "kubepods", "tier", "pod"]


@attrs.frozen
class Slice:
    """One wanted slice. `unit`, `path` and `properties` are public."""

    name: SliceName
    role: Role
    limits: Limits
    """Every limit that kubeslice manages on such a slice; None where it is to be unlimited."""
    derived_from_pods: frozenset[str] = frozenset()
    """The limits that are derived from the pods on the node."""
    pod: Pod | None = None
    optional: frozenset[str] = frozenset()
    """The limits that are left out, with a warning, where systemd or the kernel lacks them."""

    @property
    def unit(self) -> str:
        return self.name.unit

    @property
    def path(self) -> str:
        return self.name.path

    @property
    def properties(self) -> dict[str, int]:
        """Accounting and limits under systemd's D-Bus names, without what is unlimited."""
        limits = {name: value for name, value in self.limits.items() if value is not None}
        return {**dict.fromkeys(ACCOUNTING, True), **limits}

    @property
    def in_pod_tree(self) -> bool:
        return self.role in ("kubepods", "tier", "pod")


class PodRequestTotals(NamedTuple):
    """The sums of the pods' requests, from which the tiers' limits are derived."""

    burstable_cpu_millis: int = 0
    burstable_memory_bytes: int = 0
    guaranteed_memory_bytes: int = 0

    @classmethod
    def of(cls, pods: Iterable[Pod | PodSlice]) -> PodRequestTotals:
        cpu = burstable = guaranteed = 0
        for pod in pods:
            if pod.qos_class == "Burstable":
                cpu += pod.cpu_request_millis or 0
                burstable += pod.memory_request_bytes or 0
            elif pod.qos_class == "Guaranteed":
                guaranteed += pod.memory_request_bytes or 0
        return cls(cpu, burstable, guaranteed)


@attrs.frozen
class SliceTree:
    """One config on one machine: all that is needed to work out any slice."""

    settings: ParsedSettings
    capacity: Capacity
    version: CgroupVersion
    page_size: int = 4096
    mount_options: tuple[str, ...] | None = None
    """The mount options of cgroup2, if they are known."""
    left_behind: frozenset[Daemon] = frozenset()
    """The protected daemons that still run in system.slice, as containerd does while any shim is there."""

    @property
    def charges_hugepages(self) -> bool:
        """Whether the kernel counts huge pages against a memory cap, as it does from systemd 259."""
        return "memory_hugetlb_accounting" in (self.mount_options or ())

    @property
    def has_storage(self) -> bool:
        return self.settings.local_storage_capacity_isolation and bool(self.capacity.ephemeral_storage_bytes)

    def hard_eviction(self, resource: str) -> Quantity:
        """The amount of the resource that a hard eviction threshold keeps out of allocatable."""
        signal = EVICTION_SIGNAL.get(resource, "")
        return self.settings.hard_eviction(signal, self.capacity.amount(resource).value)

    def left_for_pods(self, resource: str) -> Quantity:
        """Capacity less both reservations. Eviction thresholds and huge pages do not lower it."""
        return max(ZERO, self.capacity.amount(resource) - self.settings.reserved(resource))

    def node_slices(self, totals: PodRequestTotals) -> list[Slice]:
        """Everything but the pods, parents first."""
        settings = self.settings
        # If both reservations name one slice, the enforced one comes last and sets its limits.
        reservations = sorted(
            (settings.system, settings.kube), key=lambda reservation: reservation.enforcement != "none"
        )
        named = {reservation.slice: self._reserved(reservation) for reservation in reservations}
        if settings.cgroups_per_qos:
            named.update((wanted.name, wanted) for wanted in self.pod_tree(totals))
        names = dict.fromkeys(ancestor for name in named for ancestor in name.lineage)
        if self.floors.covers_logins:
            names.setdefault(SYSTEM_SLICE)
        slices = (named.get(name) or Slice(name, "parent", self._unlimited()) for name in names)
        return [self._with_protection(self._with_floor(wanted)) for wanted in slices]

    def pod_tree(self, totals: PodRequestTotals) -> list[Slice]:
        """kubepods and the two tiers."""
        return [self._kubepods(totals), self._tier("Burstable", totals), self._tier("BestEffort", totals)]

    def pod_slice(self, pod: Pod) -> Slice:
        settings, period = self.settings, self.settings.cfs_period_usec
        limited = pod.qos_class != "BestEffort"
        limits = cpu_share(pod.cpu_request_millis if limited else 0, self.version)
        pinned = settings.cpu_manager_policy == "static" and pod.qos_class == "Guaranteed"
        pinned = pinned and settings.feature_gates.get("DisableCPUQuotaWithExclusiveCPUs", True)
        unthrottled = not settings.cpu_cfs_quota or (pinned and pod.has_whole_cpu_container)
        if limited and pod.cpu_limit_millis and not unthrottled:
            limits[QUOTA] = quota_per_second(cpu_quota_usec(pod.cpu_limit_millis, period), period)
            limits[PERIOD] = period
        else:
            limits[QUOTA] = limits[PERIOD] = None
        cap = pod.memory_limit_bytes if limited else None
        if cap and self.charges_hugepages and self.version == 2:
            cap += sum(pod.hugepages.values())  # Otherwise a pod would hang on the pages that it was granted.
        limits[MEMORY_CAP[self.version]] = cap
        limits["TasksMax"] = settings.pod_pids_limit if settings.pod_pids_limit > 0 else None
        if self.version == 2:
            protected = pod.memory_request_bytes if self._tiered and limited else 0
            limits["MemoryMin"] = protected if protected and pod.qos_class == "Guaranteed" else None
            limits["MemoryLow"] = protected if protected and pod.qos_class != "Guaranteed" else None
            limits["MemoryHigh"] = self._memory_high(pod)
        return Slice(pod_slice_name(self.settings.kubepods, pod.qos_class, pod.uid), "pod", limits, pod=pod)

    @property
    def protects(self) -> bool:
        """Whether reserved memory is a floor."""
        return bool(self.settings.protect) and self.version == 2

    @property
    def floors(self) -> Floors:
        settings, capacity = self.settings, self.capacity
        if not self.protects:
            return Floors()
        for_system = settings.system.amount("memory").value if settings.kube.amount("memory") else 0
        pod_limit = capacity.pod_limit(settings.max_pods, settings.pods_per_core)
        return floors_within(settings.reserved("memory").value, for_system, capacity, pod_limit)

    @property
    def daemons_cpu_share(self) -> int:
        """The CPU weight or shares that protection gives to the daemons."""
        name = CPU_SHARE[self.version]
        # Below a cgroupRoot, the daemons compete with that slice, which has the default weight.
        of_pods = None if self.settings.root.stem else self._kubepods(PodRequestTotals()).limits[name]
        reserved = self.settings.daemons.amount("cpu").millis
        return daemons_cpu_share(of_pods or LIMITS[name].default or 0, reserved, self.version)

    @property
    def _tiered(self) -> bool:
        return self.version == 2 and self.settings.tiered_reservation

    def _kubepods(self, totals: PodRequestTotals) -> Slice:
        amount = self.left_for_pods if self.settings.pods_enforced else self.capacity.amount
        fixed = cpu_share(amount("cpu").millis, self.version)
        fixed[MEMORY_CAP[self.version]] = amount("memory").value or None
        fixed["TasksMax"] = max(amount("pid").value, 1)
        if self.version == 2:
            fixed.update(MemoryMin=None, MemoryLow=None)
        derived = {}
        if self._tiered:
            derived["MemoryMin"] = totals.guaranteed_memory_bytes + totals.burstable_memory_bytes or None
            derived["MemoryLow"] = totals.burstable_memory_bytes or None
        return Slice(self.settings.kubepods, "kubepods", {**fixed, **derived}, frozenset(derived))

    def _tier(self, qos_class: QosClass, totals: PodRequestTotals) -> Slice:
        fixed = {**cpu_share(0, self.version), MEMORY_CAP[self.version]: None}
        derived: dict[str, int | None] = {}
        requests_above = [totals.guaranteed_memory_bytes]
        if qos_class == "BestEffort":
            requests_above.append(totals.burstable_memory_bytes)
        else:
            derived.update(cpu_share(totals.burstable_cpu_millis, self.version))
            if self.version == 2:
                fixed["MemoryLow"] = None
            if self._tiered:
                derived["MemoryLow"] = totals.burstable_memory_bytes or None
        percent, room = self.settings.qos_reserved_percent, self.left_for_pods("memory").value
        if percent is not None and room:
            set_aside = sum(requested * percent // 100 for requested in requests_above)
            derived[MEMORY_CAP[self.version]] = max(room - set_aside, 1)  # systemd refuses a cap of 0.
        return Slice(
            tier_name(self.settings.kubepods, qos_class), "tier", {**fixed, **derived}, frozenset(derived)
        )

    def _memory_high(self, pod: Pod) -> int | None:
        factor = self.settings.memory_throttling_factor
        request, limit = pod.memory_request_bytes, pod.memory_limit_bytes
        if not (self.settings.memory_qos and factor and pod.has_pod_level_resources and limit):
            return None
        high = int((request + factor * (limit - request)) // self.page_size) * self.page_size
        return high if high > request else None

    def _unlimited(self) -> dict[str, int | None]:
        """No limits. A parent gets these too, in case it was a reserved slice under an earlier config."""
        names = [CPU_SHARE[self.version], MEMORY_CAP[self.version], "TasksMax"]
        if self.version == 2:
            names += ["MemoryMin", "MemoryLow", *FLOORS_OF_MEMBERS, "MemorySwapMax", "IOWeight"]
        return dict.fromkeys(names)

    def _reserved(self, reservation: Reservation) -> Slice:
        limits = self._unlimited()
        amounts = reservation.amounts
        protect = self.settings.protect
        if reservation.enforcement != "none" and "cpu" in amounts and not protect:
            limits.update(cpu_share(amounts["cpu"].millis, self.version))
        elif reservation.enforcement != "none" and self.version == 2 and reservation.slice.parent.stem:
            # The kubelet demands the cpu controller, which a nested slice gets only by having a weight.
            limits["CPUWeight"] = LIMITS["CPUWeight"].default
        if reservation.enforcement == "full" and not protect:
            limits[MEMORY_CAP[self.version]] = reservation.amount("memory").value or None
            limits["TasksMax"] = max(amounts["pid"].value, 1) if "pid" in amounts else None
        return Slice(
            reservation.slice, "kube-reserved" if reservation.kind == "kube" else "system-reserved", limits
        )

    def _with_floor(self, wanted: Slice) -> Slice:
        if self.version == 1 or wanted.in_pod_tree:
            return wanted
        floor = self._floor_of(wanted.name) if self.protects else self._floor_by_memory_qos(wanted.name)
        limits = {**wanted.limits, "MemoryMin": floor.hard or None, "MemoryLow": floor.soft or None}
        return attrs.evolve(wanted, limits=limits)

    def _floor_of(self, name: SliceName) -> Floor:
        """The kernel honours a floor only as far as every ancestor has one, so parents get the sum."""
        floors, settings = self.floors, self.settings
        parts = (
            (settings.daemons.slice, floors.of(BOTH - self.left_behind)),
            (SYSTEM_SLICE, floors.of(self.left_behind)),
            (SYSTEM_SLICE, floors.login_services),
            (settings.system.slice, floors.system),
        )
        return Floor.total(floor for holder, floor in parts if name.contains(holder))

    def _floor_by_memory_qos(self, name: SliceName) -> Floor:
        """With MemoryQoS, the kubelet gives an enforced reservation a floor on its own slice alone."""
        reservations = self.settings.reservations if self.settings.memory_qos else ()
        enforced = (
            reservation
            for reservation in reservations
            if reservation.enforcement == "full" and reservation.slice == name
        )
        return Floor(hard=sum(reservation.amount("memory").value for reservation in enforced))

    def _with_protection(self, wanted: Slice) -> Slice:
        settings, home = self.settings, self.settings.daemons.slice
        if not settings.protect or wanted.in_pod_tree:
            return wanted
        added: dict[str, int | None] = {}
        # A weight counts only among siblings, so each level down to the daemons' slice gets it.
        if wanted.name.contains(home) and not wanted.name.contains(settings.kubepods):
            added[CPU_SHARE[self.version]] = self.daemons_cpu_share
            added.update({"IOWeight": IO_WEIGHT} if self.version == 2 else {})
        if self.version == 2 and wanted.name == home and not home.contains(settings.kubepods):
            added.update(self._limits_of_members(wanted))
        optional = frozenset({*added, "MemoryMin", "MemoryLow"})
        return attrs.evolve(wanted, limits={**wanted.limits, **added}, optional=optional)

    def _limits_of_members(self, home: Slice) -> dict[str, int | None]:
        """What the daemons' slice sets for every service in it."""
        # These are set even where floors are inherited, since one privileged pod can end that: its
        # runtime mounts cgroup2 anew, which clears memory_recursiveprot for the whole node.
        floors = dict(zip(FLOORS_OF_MEMBERS, (home.limits["MemoryMin"], home.limits["MemoryLow"])))
        if home.name not in (SYSTEM_SLICE, self.settings.system.slice):
            return {**floors, "MemorySwapMax": 0}
        # The system's services may count on swap, and would each claim a share of the daemons' floors.
        # So once `install` has given the daemons their own limits, the other services get none.
        return {} if self.settings.daemons_kind else floors
