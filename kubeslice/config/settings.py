"""The kubelet's settings as they were written, and the one table of their keys and flags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from kubeslice.model.frozen import freeze
from kubeslice.model.parsed_settings import DEFAULT_MAX_PODS, Provenance
from kubeslice.model.protection import Protection, parse_protection

ValueKind = Literal["text", "bool", "int", "float", "list", "map", "thresholds", "gates", "reserved-memory"]

DEFAULT_ROOT_DIR = "/var/lib/kubelet"
DEFAULT_EVICTION_HARD: Mapping[str, str] = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


def _setting(key: str, flag: str | None, kind: ValueKind, default: object) -> Any:
    return attrs.field(default=default, converter=freeze, metadata={"key": key, "flag": flag, "kind": kind})


@attrs.frozen(kw_only=True)
class Settings:
    """The settings are not checked here, so that `check` can go on past a fault.

    `NodeConfig` is the checked form.
    """

    kube_reserved: Mapping[str, str] = _setting("kubeReserved", "kube-reserved", "map", {})
    system_reserved: Mapping[str, str] = _setting("systemReserved", "system-reserved", "map", {})
    kube_reserved_cgroup: str = _setting("kubeReservedCgroup", "kube-reserved-cgroup", "text", "")
    system_reserved_cgroup: str = _setting("systemReservedCgroup", "system-reserved-cgroup", "text", "")
    enforce_node_allocatable: Sequence[str] = _setting(
        "enforceNodeAllocatable", "enforce-node-allocatable", "list", ("pods",)
    )
    reserved_system_cpus: str = _setting("reservedSystemCPUs", "reserved-cpus", "text", "")
    reserved_memory: Sequence[Mapping[str, Any]] = _setting(
        "reservedMemory", "reserved-memory", "reserved-memory", ()
    )

    cgroup_driver: str = _setting("cgroupDriver", "cgroup-driver", "text", "systemd")
    cgroup_root: str = _setting("cgroupRoot", "cgroup-root", "text", "")
    cgroups_per_qos: bool = _setting("cgroupsPerQOS", "cgroups-per-qos", "bool", True)
    kubelet_cgroups: str = _setting("kubeletCgroups", "kubelet-cgroups", "text", "")
    runtime_cgroups: str = _setting("runtimeCgroups", "runtime-cgroups", "text", "")
    system_cgroups: str = _setting("systemCgroups", "system-cgroups", "text", "")
    fail_cgroup_v1: bool | None = _setting("failCgroupV1", "fail-cgroupv1", "bool", None)
    feature_gates: Mapping[str, bool] = _setting("featureGates", "feature-gates", "gates", {})

    cpu_manager_policy: str = _setting("cpuManagerPolicy", "cpu-manager-policy", "text", "none")
    cpu_manager_policy_options: Mapping[str, str] = _setting(
        "cpuManagerPolicyOptions", "cpu-manager-policy-options", "map", {}
    )
    memory_manager_policy: str = _setting("memoryManagerPolicy", "memory-manager-policy", "text", "None")
    cpu_cfs_quota: bool = _setting("cpuCFSQuota", "cpu-cfs-quota", "bool", True)
    cpu_cfs_quota_period: str = _setting("cpuCFSQuotaPeriod", "cpu-cfs-quota-period", "text", "100ms")
    pod_pids_limit: int = _setting("podPidsLimit", "pod-max-pids", "int", -1)
    max_pods: int = _setting("maxPods", "max-pods", "int", DEFAULT_MAX_PODS)
    pods_per_core: int = _setting("podsPerCore", "pods-per-core", "int", 0)
    qos_reserved: Mapping[str, str] = _setting("qosReserved", "qos-reserved", "map", {})
    memory_reservation_policy: str = _setting("memoryReservationPolicy", None, "text", "None")
    memory_throttling_factor: float | None = _setting("memoryThrottlingFactor", None, "float", None)
    fail_swap_on: bool = _setting("failSwapOn", "fail-swap-on", "bool", True)
    memory_swap: Mapping[str, str] = _setting("memorySwap", None, "map", {})
    single_process_oom_kill: bool | None = _setting("singleProcessOOMKill", None, "bool", None)
    root_dir: str = _setting("rootDir", "root-dir", "text", DEFAULT_ROOT_DIR)
    local_storage_capacity_isolation: bool = _setting(
        "localStorageCapacityIsolation", "local-storage-capacity-isolation", "bool", True
    )

    eviction_hard: Mapping[str, str] = _setting(
        "evictionHard", "eviction-hard", "thresholds", DEFAULT_EVICTION_HARD
    )
    eviction_soft: Mapping[str, str] = _setting("evictionSoft", "eviction-soft", "thresholds", {})
    eviction_soft_grace_period: Mapping[str, str] = _setting(
        "evictionSoftGracePeriod", "eviction-soft-grace-period", "map", {}
    )
    eviction_minimum_reclaim: Mapping[str, str] = _setting(
        "evictionMinimumReclaim", "eviction-minimum-reclaim", "map", {}
    )
    eviction_pressure_transition_period: str = _setting(
        "evictionPressureTransitionPeriod", "eviction-pressure-transition-period", "text", "5m"
    )
    allocatable_ignore_eviction: bool = _setting(
        "experimentalAllocatableIgnoreEviction", "experimental-allocatable-ignore-eviction", "bool", False
    )

    protect: Protection = attrs.field(default=False, converter=parse_protection)
    """kubeslice's own setting. "full", or True for short, protects the daemons from the pods."""
    provenance: Provenance = attrs.field(factory=Provenance, eq=False, repr=False)


def changed(settings: Settings, **changes: Any) -> Settings:
    """An unchecked copy. `attrs.evolve` would check a `NodeConfig` again, and raise at its first fault."""
    return Settings(**{**fields_of(settings), **changes})


def fields_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in attrs.fields_dict(Settings)}


@attrs.frozen
class Setting:
    attribute: str
    default: Any
    key: str
    flag: str | None
    kind: ValueKind


SETTINGS = tuple(
    Setting(field.name, field.default, **field.metadata) for field in attrs.fields(Settings) if field.metadata
)


MERGE_DEFAULTS = "mergeDefaultEvictionSettings"
FLAG_ONLY = ("runtimeCgroups", "rootDir", "experimentalAllocatableIgnoreEviction")
BY_KEY = {setting.key: setting for setting in SETTINGS}
OUR_KEYS = frozenset({*BY_KEY, MERGE_DEFAULTS})
BY_FLAG = {setting.flag: setting for setting in SETTINGS if setting.flag}
KIND = "KubeletConfiguration"
API_VERSION = "kubelet.config.k8s.io/v1beta1"
