"""What the settings mean, and everything about them that the kubelet would reject on any machine."""

from __future__ import annotations

import re

from kubeslice.config.faults import Faults
from kubeslice.config.managers import check_cpu_manager, read_reserved_memory
from kubeslice.config.reservations import read_enforcement, read_reservations, read_reserved_cpus
from kubeslice.config.settings import Settings
from kubeslice.config.thresholds import read_thresholds
from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.model.limits import DEFAULT_PERIOD_USEC
from kubeslice.model.names import ROOT, SliceName, parse_cgroup_root
from kubeslice.model.parsed_settings import DEFAULT_MAX_PODS, ParsedSettings, Reservation
from kubeslice.model.syntax import parse_choice, parse_duration


def parse_settings(written: Settings) -> ParsedSettings:
    faults = Faults(written)
    settings = faults.settings
    enforced = read_enforcement(faults)
    reserved_cpus = read_reserved_cpus(faults)
    kube, system = read_reservations(faults, enforced, reserved_cpus)
    root = _read_root(faults)
    kubepods = root.child("kubepods")
    for reservation in (kube, system):
        _check_overlap(faults, reservation, kubepods)
    _check_driver(faults)
    _check_pod_counts(faults)
    check_cpu_manager(faults, kube.amount("cpu") + system.amount("cpu"))
    transition = faults.read(
        "evictionPressureTransitionPeriod", parse_duration, settings.eviction_pressure_transition_period
    )
    return ParsedSettings(
        provenance=settings.provenance,
        kube=kube,
        system=system,
        reserved_cpus=reserved_cpus,
        numa_reserved_memory=read_reserved_memory(faults),
        root=root,
        kubepods=kubepods,
        pods_enforced="pods" in enforced,
        cfs_period_usec=faults.read("cpuCFSQuotaPeriod", _parse_period, settings.cpu_cfs_quota_period)
        or DEFAULT_PERIOD_USEC,
        qos_reserved_percent=_read_qos_reserved(faults),
        memory_qos=_read_memory_qos(faults),
        thresholds=read_thresholds(faults, pods_enforced="pods" in enforced),
        transition_seconds=(transition or 0) / 10**6,
        max_pods=max(0, settings.max_pods) or DEFAULT_MAX_PODS,
        tiered_reservation=settings.memory_reservation_policy == "TieredReservation",
        cgroups_per_qos=settings.cgroups_per_qos,
        kubelet_cgroups=settings.kubelet_cgroups,
        runtime_cgroups=settings.runtime_cgroups,
        system_cgroups=settings.system_cgroups,
        fail_cgroup_v1=settings.fail_cgroup_v1,
        feature_gates=settings.feature_gates,
        cpu_manager_policy=settings.cpu_manager_policy,
        memory_manager_policy=settings.memory_manager_policy,
        cpu_cfs_quota=settings.cpu_cfs_quota,
        pod_pids_limit=settings.pod_pids_limit,
        pods_per_core=settings.pods_per_core,
        memory_throttling_factor=settings.memory_throttling_factor,
        allocatable_ignore_eviction=settings.allocatable_ignore_eviction,
        limited_swap=settings.memory_swap.get("swapBehavior") == "LimitedSwap",
        fail_swap_on=settings.fail_swap_on,
        root_dir=settings.root_dir,
        local_storage_capacity_isolation=settings.local_storage_capacity_isolation,
        single_process_oom_kill=settings.single_process_oom_kill,
        cpu_manager_policy_options=settings.cpu_manager_policy_options,
        protect=settings.protect,
        findings=tuple(faults.findings),  # This comes last, so that it holds the faults found above.
    )


def _read_root(faults: Faults) -> SliceName:
    text = faults.settings.cgroup_root
    root = faults.read("cgroupRoot", parse_cgroup_root, text) or ROOT
    if ".slice.slice" in root.path:
        cause = f"the kubelet adds .slice itself, so {quoted(text)} means {root.path}"
        faults.warn("doubled-suffix", "cgroupRoot", cause, f"set cgroupRoot: {text.replace('.slice', '')}")
    return root


def _check_overlap(faults: Faults, reservation: Reservation, kubepods: SliceName) -> None:
    caps_pods = reservation.slice.contains(kubepods) and reservation.enforcement != "none"
    if faults.settings.cgroups_per_qos and (caps_pods or kubepods.contains(reservation.slice)):
        faults.reject(
            "reserved-nested",
            f"{reservation.key}Cgroup",
            f"{reservation.slice.path} and the pods' {kubepods.path} overlap, so one limit would cap both",
            "name a slice that is separate from the pods', such as /podruntime.slice",
        )


def _check_driver(faults: Faults) -> None:
    settings = faults.settings
    driver = faults.read("cgroupDriver", parse_choice, settings.cgroup_driver, ("systemd", "cgroupfs"))
    if driver == "cgroupfs":
        faults.reject(
            "cgroupfs-driver",
            "cgroupDriver",
            "a kubelet on 'cgroupfs' uses no slices, so kubeslice makes none for it",
            "set cgroupDriver: systemd, and SystemdCgroup = true for containerd",
        )
    if settings.system_cgroups == "/" or (settings.system_cgroups and not settings.cgroup_root):
        faults.reject(
            "system-cgroups-invalid",
            "systemCgroups",
            f"the kubelet refuses {quoted(settings.system_cgroups)}: it needs cgroupRoot, and cannot be /",
            "remove systemCgroups: systemd already keeps the system's daemons in system.slice",
        )


def _check_pod_counts(faults: Faults) -> None:
    settings = faults.settings
    for key, count in (("maxPods", settings.max_pods), ("podsPerCore", settings.pods_per_core)):
        if count < 0:
            faults.reject("bad-value", key, f"{count} is negative", "give zero or more")


def _parse_period(text: str) -> int:
    period = parse_duration(text)
    if not 1000 <= period <= 10**6:
        raise BadValueError(f"{quoted(text)} is outside 1ms to 1s", "write 100ms, the default")
    return period


def _parse_qos_percent(_resource: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}%", text) or int(text[:-1]) > 100:
        raise BadValueError(f"{quoted(text)} is not a whole percentage from 0 to 100", "write it like 50%")
    return int(text[:-1])


def _has_gate(faults: Faults, gate: str) -> bool:
    gates = faults.settings.feature_gates
    return gates.get(gate, gates.get("AllAlpha", False) and gate == "QOSReserved")


def _read_qos_reserved(faults: Faults) -> int | None:
    percents = faults.read_map("qosReserved", faults.settings.qos_reserved, ("memory",), _parse_qos_percent)
    if percents and not _has_gate(faults, "QOSReserved"):
        fix = "set featureGates: {QOSReserved: true}"
        faults.warn("gate-off", "qosReserved", "it is ignored while the QOSReserved gate is off", fix)
        return None
    return percents.get("memory")


def _read_memory_qos(faults: Faults) -> bool:
    settings, key = faults.settings, "memoryReservationPolicy"
    factor = settings.memory_throttling_factor
    if factor is not None and not 0 < factor <= 1:
        faults.reject(
            "bad-value", "memoryThrottlingFactor", f"{factor} is outside (0, 1]", "write it like 0.9"
        )
    policy = faults.read(key, parse_choice, settings.memory_reservation_policy, ("None", "TieredReservation"))
    if policy != "TieredReservation":
        return _has_gate(faults, "MemoryQoS")
    if settings.feature_gates.get("MemoryQoS") is False:
        fix = "set featureGates: {MemoryQoS: true}"
        faults.reject("gate-off", key, "'TieredReservation' needs the MemoryQoS gate", fix)
    # The newest kubelet has the gate on by default, so asking for the policy is enough.
    return True
