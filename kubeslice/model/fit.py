"""Findings about a config that depend on the machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeslice.errors import InputError
from kubeslice.findings import BOOT_WITH_V2, Finding, error, info, warning
from kubeslice.model.floors import BOTH
from kubeslice.model.kubelet_versions import find_version_faults
from kubeslice.model.limits import CPU_SHARE, LIMITS
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pods import Pod
from kubeslice.model.protection import MEBIBYTE, PROTECTING_OPTIONS, memory_to_reserve
from kubeslice.model.quantity import ZERO, Quantity, show_bytes, show_millis
from kubeslice.model.syntax import show_cpu_list
from kubeslice.model.tree import EVICTION_SIGNAL, PodRequestTotals, SliceTree


def require_pod_tree(tree: SliceTree) -> None:
    settings = tree.settings
    if not settings.cgroups_per_qos:
        cause = f"{settings.provenance.place('cgroupsPerQOS')} is false, so pods have no slices"
        raise InputError(error("no-pod-tree", cause, "set cgroupsPerQOS: true"))


def find_faults(tree: SliceTree) -> tuple[Finding, ...]:
    """Every fault and warning of the config, with those that depend on the machine."""
    settings = tree.settings
    by_size = (
        *_check_fit(tree),
        *_check_reserved_cpus(tree),
        *_check_numa_total(tree),
        *_check_huge_pages(tree),
    )
    return (
        *settings.findings,
        *(() if settings.is_capacity_assumed else by_size),
        *_check_protection(tree),
        *_check_weights(tree),
        *find_version_faults(settings),
    )


def find_pod_faults(tree: SliceTree, pods: Iterable[Pod]) -> Iterator[Finding]:
    for pod in pods:
        if pod.cpu_request_millis > tree.capacity.cpu_millis:
            asked, has = show_millis(pod.cpu_request_millis), show_millis(tree.capacity.cpu_millis)
            fix = f"if thousandths were meant, write {asked}m" if asked.isdigit() else "lower the request"
            cause = f"pod {pod.namespace}/{pod.name} requests {asked} CPUs of a node that has {has}"
            yield warning("amount-suspect", cause, fix, pod.uid)


def _show(resource: str, amount: Quantity) -> str:
    if resource == "cpu":
        return show_millis(amount.millis)
    return show_bytes(amount.value) if resource != "pid" else str(amount.value)


def _check_fit(tree: SliceTree) -> Iterator[Finding]:
    settings, place = tree.settings, tree.settings.provenance.place
    for resource in ("cpu", "memory", "pid", *([STORAGE] if tree.has_storage else [])):
        parts = {
            str(place(reserved.key, resource)): reserved.amount(resource)
            for reserved in settings.reservations
        }
        parts[str(place("evictionHard", EVICTION_SIGNAL.get(resource)))] = tree.hard_eviction(resource)
        capacity = tree.capacity.amount(resource)
        is_too_much = sum(parts.values(), ZERO) > capacity
        if resource == "memory" and not is_too_much:
            parts["huge pages"] = Quantity.of(sum(tree.capacity.hugepages.values()))
        if sum(parts.values(), ZERO).nano * 10 <= capacity.nano * 9:
            continue
        listed = " + ".join(f"{where} {_show(resource, amount)}" for where, amount in parts.items() if amount)
        has = f"the node's {resource} capacity of {_show(resource, capacity)}"
        largest = max(parts.values())
        fix = "reserve less, or keep fewer huge pages" if parts.get("huge pages") else "reserve less"
        if resource == "cpu" and largest > capacity and largest.millis % 1000 == 0:
            fix = f"a bare number counts whole CPUs: write {largest.value}m"
        if not is_too_much or resource == "pid":  # The kubelet does not compare PIDs with the capacity.
            yield warning("little-left", f"{listed} leaves pods under a tenth of {has}", fix)
        elif resource == STORAGE:  # No slice depends on storage, so `apply` can go on.
            yield warning("kubelet-refuses", f"{listed} is more than {has}, so the kubelet will exit", fix)
        else:
            yield error("reservation-exceeds-capacity", f"{listed} is more than {has}", fix)


def _check_reserved_cpus(tree: SliceTree) -> Iterator[Finding]:
    capacity = tree.capacity
    # The count may come from the command line, so it is capped to keep the set small.
    online = capacity.online_cpus or frozenset(range(min(capacity.amount("cpu").value, 2**16)))
    if absent := tree.settings.reserved_cpus - online:
        place = tree.settings.provenance.place("reservedSystemCPUs")
        cause = f"CPU {show_cpu_list(absent)} is not online"
        yield error("reserved-cpus-offline", cause, f"choose among {show_cpu_list(online)}").at(place)


def _check_numa_total(tree: SliceTree) -> Iterator[Finding]:
    settings = tree.settings
    needed = settings.reserved("memory") + tree.hard_eviction("memory")
    total = sum(settings.numa_reserved_memory.values(), ZERO)
    if settings.memory_manager_policy == "Static" and total != needed:
        yield error(
            "reserved-memory-mismatch",
            f"{settings.provenance.place('reservedMemory')}: it totals {total}, "
            f"but kube-reserved, system-reserved and the hard eviction threshold add up to {needed}",
            f'set reservedMemory: [{{numaNode: 0, limits: {{memory: "{needed}"}}}}]',
        )
    elif settings.memory_manager_policy == "Static" and not total:
        place = settings.provenance.place("memoryManagerPolicy")
        fix = 'set kubeReserved: {memory: "1Gi"} and reservedMemory: [{numaNode: 0, limits: {memory: "1Gi"}}]'
        yield warning("kubelet-refuses", "'Static' needs some memory in reservedMemory", fix).at(place)


def protecting_options(tree: SliceTree) -> tuple[str, ...]:
    """The options of `install` that protect this node. No amount is filled in over a written 0."""
    settings = tree.settings
    if settings.reserved("memory") or "memory" not in settings.daemons.amounts:
        return PROTECTING_OPTIONS
    pod_limit = tree.capacity.pod_limit(settings.max_pods, settings.pods_per_core)
    mebibytes = memory_to_reserve(tree.capacity, pod_limit) // MEBIBYTE
    return (f"--{settings.daemons.title}=memory={mebibytes}Mi", *PROTECTING_OPTIONS)


def _protect(tree: SliceTree) -> str:
    return f"run `kubeslice install {' '.join(protecting_options(tree))}`"


def _check_huge_pages(tree: SliceTree) -> Iterator[Finding]:
    settings, pages = tree.settings, sum(tree.capacity.hugepages.values())
    if pages <= settings.reserved("memory").value or tree.charges_hugepages:
        return
    cause = f"the pods' cap includes {show_bytes(pages)} of huge pages, and so lies above all ordinary memory"
    if tree.floors.of(BOTH).hard:
        yield info("hugepages-uncapped", f"{cause}: only the floors keep a leaking pod from the daemons")
    else:
        yield warning(
            "hugepages-uncapped", f"{cause}: nothing keeps a leaking pod from the daemons", _protect(tree)
        )


def _check_protection(tree: SliceTree) -> Iterator[Finding]:
    settings = tree.settings
    if not settings.protect:
        return
    if not tree.protects:
        cause = "on cgroup v1 the daemons get no memory floor, no swap limit and no disk weight"
        yield warning("protect-needs-v2", cause, BOOT_WITH_V2)
    elif not settings.reserved("memory"):
        cause = "no memory is reserved, so the daemons get no floor"
        yield warning("protect-ineffective", cause, f"{_protect(tree)}, which reserves some")
    for reservation in settings.reservations:
        if reservation.enforcement == "none":
            continue
        title, unit = reservation.title, reservation.slice.unit
        cause = f"a kubelet that enforces {title} overwrites the protection of {unit} when it starts"
        fix = f"take {title} out of enforceNodeAllocatable, as `install --configure-kubelet` does"
        yield warning("protect-overridden", cause, fix, unit)


def _check_weights(tree: SliceTree) -> Iterator[Finding]:
    name = CPU_SHARE[tree.version]
    default, provenance = LIMITS[name].default or 0, tree.settings.provenance
    fix = f"{_protect(tree)}, which protects the reservation and does not enforce it"
    if "enforceNodeAllocatable" in provenance.flags:  # No drop-in can take an item out of a flag.
        origin = provenance.place("enforceNodeAllocatable").origin
        fix = f"leave only pods in --enforce-node-allocatable ({origin}), then {fix}"
    for wanted in tree.node_slices(PodRequestTotals()):
        share = wanted.limits.get(name)
        if not wanted.in_pod_tree and share is not None and share < default:
            yield warning(
                "daemons-demoted",
                f"enforcing {wanted.role} gives {wanted.unit} a {name} of {share}, below systemd's default "
                f"of {default}: under contention its daemons get less CPU than if nothing were enforced",
                fix,
                wanted.unit,
            )
