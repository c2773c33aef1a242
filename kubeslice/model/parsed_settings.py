"""What the kubelet's settings mean, once they have been parsed and checked."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Literal

import attrs

from kubeslice.findings import Finding, Place
from kubeslice.model.frozen import freeze
from kubeslice.model.names import SliceName
from kubeslice.model.protection import FORMULA, MEASURED, Protection
from kubeslice.model.quantity import ZERO, Quantity

DEFAULT_MAX_PODS = 110
Enforcement = Literal["none", "compressible", "full"]
ReservationKind = Literal["kube", "system"]
STORAGE = "ephemeral-storage"
RESOURCES = ("cpu", "memory", STORAGE, "pid")
KubeletVersion = tuple[int, int]
MEMORY = "memory.available"
ALLOCATABLE_MEMORY = "allocatableMemory.available"
PIDS = "pid.available"
NODE_DISK = "nodefs.available"
SIGNALS = (
    MEMORY,
    ALLOCATABLE_MEMORY,
    PIDS,
    *(f"{disk}fs.{what}" for disk in ("node", "image", "container") for what in ("available", "inodesFree")),
)


@attrs.frozen
class Provenance:
    """Where settings came from."""

    files: tuple[str, ...] = ()
    origins: Mapping[str, str] = attrs.field(default={}, converter=freeze)
    """A place, such as `config.yaml:7`, for each key (`maxPods`) and map entry (`kubeReserved.cpu`) given."""
    findings: tuple[Finding, ...] = ()
    """What the readers found wrong in the files and flags that they could read."""
    unreadable: tuple[Finding, ...] = ()
    """An error for each file that could not be read at all."""
    is_complete: bool = True
    """False if there is no config, or if a file that `install` recorded is absent."""
    filled_in: Mapping[str, str] = attrs.field(default={}, converter=freeze)
    """The amounts that a preset or protection filled in, by names such as `kubeReserved.memory`."""
    flags: frozenset[str] = frozenset()
    """The keys of the settings that a flag gave."""

    def place(self, key: str, entry: str | None = None) -> Place:
        name = key if entry is None else f"{key}.{entry}"
        return Place(self.origins.get(name) or self.origins.get(key, ""), name)


@attrs.frozen
class Reservation:
    kind: ReservationKind
    amounts: Mapping[str, Quantity]
    cgroup: str
    """The name as it was written. It is empty if the config names none."""
    slice: SliceName
    enforcement: Enforcement

    @property
    def key(self) -> str:
        return f"{self.kind}Reserved"

    @property
    def title(self) -> str:
        return f"{self.kind}-reserved"

    def amount(self, resource: str) -> Quantity:
        return self.amounts.get(resource, ZERO)


def _float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


@attrs.frozen
class Level:
    """A fixed amount, or a percentage of capacity."""

    amount: Quantity = ZERO
    percent: float | None = None

    def of(self, capacity: int) -> Quantity:
        if self.percent is None:
            return self.amount
        # The kubelet keeps the fraction in a 32-bit float, so that 5% of 10Gi is 536870920 and not 536870912.
        return Quantity.of(int(capacity * _float32(_float32(self.percent) / 100)))

    def __str__(self) -> str:
        return str(self.amount) if self.percent is None else f"{self.percent:g}%"


@attrs.frozen
class Threshold:
    signal: str
    level: Level
    grace_seconds: float = 0
    """A hard threshold has no grace period."""
    minimum_reclaim: Level = Level()


@attrs.frozen(kw_only=True)
class ParsedSettings:
    """Every field has a value, even when `findings` hold errors: a faulty setting counts as its default."""

    provenance: Provenance
    findings: tuple[Finding, ...]
    kube: Reservation
    system: Reservation
    reserved_cpus: frozenset[int]
    numa_reserved_memory: Mapping[int, Quantity]
    """The memory that is reserved on each NUMA node."""
    root: SliceName
    kubepods: SliceName
    pods_enforced: bool
    cfs_period_usec: int
    qos_reserved_percent: int | None
    memory_qos: bool
    thresholds: tuple[Threshold, ...]
    transition_seconds: float
    max_pods: int
    limited_swap: bool
    """Whether memorySwap.swapBehavior lets Burstable containers use swap."""
    tiered_reservation: bool
    """Whether memoryReservationPolicy protects the pods' memory requests."""

    # These need no parsing, and have the same names and values as in `Settings`.
    cgroups_per_qos: bool
    kubelet_cgroups: str
    runtime_cgroups: str
    system_cgroups: str
    fail_cgroup_v1: bool | None
    feature_gates: Mapping[str, bool]
    cpu_manager_policy: str
    memory_manager_policy: str
    cpu_cfs_quota: bool
    pod_pids_limit: int
    pods_per_core: int
    memory_throttling_factor: float | None
    allocatable_ignore_eviction: bool
    fail_swap_on: bool
    root_dir: str
    local_storage_capacity_isolation: bool
    single_process_oom_kill: bool | None
    cpu_manager_policy_options: Mapping[str, str]
    protect: Protection

    # These come from the node and from kubeslice's options, and not from the settings.
    daemons_kind: ReservationKind | None = None
    """The reservation in whose slice `install` has put the protected daemons."""
    kubelet_version: KubeletVersion | None = None
    is_capacity_assumed: bool = False
    """Whether this machine's size stands in for that of an image, which has none."""

    @property
    def reservations(self) -> tuple[Reservation, Reservation]:
        return self.kube, self.system

    @property
    def daemons(self) -> Reservation:
        """The reservation in whose slice the kubelet and the runtime run.

        Where only the system has memory reserved, as on OpenShift, a move would cost the daemons their floor.
        """
        if self.protect and self.daemons_kind:
            return self.system if self.daemons_kind == "system" else self.kube
        only_system = self.system.amount("memory") and not (self.kube.amount("memory") or self.kube.cgroup)
        return self.system if self.protect and only_system else self.kube

    @property
    def fills_in_memory(self) -> bool:
        """Whether the daemons' reserved memory was filled in by protection."""
        return self.provenance.place(self.daemons.key, "memory").origin in (FORMULA, MEASURED)

    def reserved(self, resource: str) -> Quantity:
        return self.kube.amount(resource) + self.system.amount(resource)

    def hard_eviction(self, signal: str, capacity: int) -> Quantity:
        """The amount that the signal's hard threshold keeps out of allocatable."""
        if self.allocatable_ignore_eviction:
            return ZERO
        hard = (
            threshold
            for threshold in self.thresholds
            if threshold.signal == signal and not threshold.grace_seconds
        )
        return next((threshold.level.of(capacity) for threshold in hard), ZERO)
