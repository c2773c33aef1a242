"""kube-reserved and system-reserved: how much, in which slice, and how far it is enforced."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import attrs

from kubeslice.config.faults import Faults
from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.model.capacity import HUGEPAGES_PREFIX
from kubeslice.model.names import RUNTIME_SLICE, SYSTEM_SLICE, parse_reserved_cgroup
from kubeslice.model.parsed_settings import RESOURCES, STORAGE, Reservation
from kubeslice.model.quantity import ZERO, Quantity, parse_amount
from kubeslice.model.syntax import parse_choice, parse_cpu_list

_ENFORCE = "enforceNodeAllocatable"
_ENFORCEABLE = (
    "pods",
    "kube-reserved",
    "system-reserved",
    "kube-reserved-compressible",
    "system-reserved-compressible",
    "none",
)


def read_enforcement(faults: Faults) -> frozenset[str]:
    words = faults.settings.enforce_node_allocatable
    enforced = frozenset(word for word in words if faults.read(_ENFORCE, parse_choice, word, _ENFORCEABLE))

    def reject(cause: str, fix: str) -> None:
        faults.reject("enforcement-invalid", _ENFORCE, cause, fix)

    for word in sorted(enforced):
        if words.count(word) > 1:
            reject(f"{word} is listed twice", "list it once")
        if f"{word}-compressible" in enforced:
            reject(f"{word} and {word}-compressible exclude each other", "keep one of them")
    if "none" in enforced and len(enforced) > 1:
        reject("none cannot be combined with other values", "remove none, or the others")
    if enforced - {"none"} and not faults.settings.cgroups_per_qos:
        reject("nothing can be enforced while cgroupsPerQOS is false", f"set {_ENFORCE}: [none]")
    return enforced


def read_reserved_cpus(faults: Faults) -> frozenset[int]:
    settings, key = faults.settings, "reservedSystemCPUs"
    cpus = faults.read(key, parse_cpu_list, settings.reserved_system_cpus) or frozenset()
    if cpus and (settings.kube_reserved_cgroup or settings.system_reserved_cgroup):
        faults.reject(
            "reserved-cpus-with-cgroups",
            key,
            f"the kubelet refuses {quoted(settings.reserved_system_cpus)} together with a reserved cgroup",
            f"remove kubeReservedCgroup and systemReservedCgroup, or {key}",
        )
    return cpus


def read_reservations(
    faults: Faults, enforced: Collection[str], reserved_cpus: Collection[int]
) -> tuple[Reservation, Reservation]:
    settings = faults.settings
    kube = _read_amounts(faults, "kubeReserved", settings.kube_reserved)
    system = _read_amounts(faults, "systemReserved", settings.system_reserved)
    if reserved_cpus:
        kube.pop("cpu", None)
        system["cpu"] = Quantity.of(len(reserved_cpus))
    pair = (
        Reservation("kube", kube, settings.kube_reserved_cgroup, RUNTIME_SLICE, "none"),
        Reservation("system", system, settings.system_reserved_cgroup, SYSTEM_SLICE, "none"),
    )
    first, second = (
        _with_slice(faults, _with_enforcement(faults, reservation, enforced)) for reservation in pair
    )
    _check_nesting(faults, first, second)
    return first, second


def _read_amounts(faults: Faults, key: str, texts: Mapping[str, str]) -> dict[str, Quantity]:
    pages = [name for name in texts if name.startswith(HUGEPAGES_PREFIX)]
    for name in pages:
        cause = "kubeslice ignores reserved huge pages, and kubelets up to 1.37 refuse them"
        faults.warn("hugepages-reserved", key, cause, "remove it, unless the kubelet is newer", name)
    known = {name: text for name, text in texts.items() if name not in pages}
    amounts = faults.read_map(key, known, RESOURCES, parse_amount)
    for name in ("memory", STORAGE):
        if 0 < (size := amounts.get(name, ZERO).value) < 2**20:
            meant = f"{str(texts[name]).rstrip('Kki')}Mi"
            faults.warn("amount-suspect", key, f"{texts[name]} is only {size} bytes", f"write {meant}", name)
    return amounts


def _with_enforcement(faults: Faults, reservation: Reservation, enforced: Collection[str]) -> Reservation:
    key, title = reservation.key, reservation.title
    if title not in enforced and f"{title}-compressible" not in enforced:
        return reservation
    if not reservation.cgroup:
        fix = f"set {key}Cgroup: {reservation.slice.path}"
        faults.reject(
            "reserved-cgroup-unnamed", _ENFORCE, f"{title} is enforced, but {key}Cgroup is not set", fix
        )
    if not getattr(faults.settings, f"{reservation.kind}_reserved"):
        fix = f'set {key}: {{cpu: "200m", memory: "512Mi"}}'
        faults.reject("enforcement-invalid", _ENFORCE, f"{title} is enforced, but {key} is empty", fix)
    return attrs.evolve(reservation, enforcement="full" if title in enforced else "compressible")


def _with_slice(faults: Faults, reservation: Reservation) -> Reservation:
    """The reservation in the slice that its cgroup names, or in the default one if that name is invalid."""
    text, key = reservation.cgroup, f"{reservation.key}Cgroup"
    if not text:
        return reservation
    # The kubelet ignores the cgroup's name unless it enforces the reservation.
    report = faults.warn if reservation.enforcement == "none" else faults.reject
    use_default = f"set {key}: {reservation.slice.path}"
    try:
        name = parse_reserved_cgroup(text)
    except BadValueError as fault:
        report("bad-value", key, fault.findings[0].message, use_default)
        return reservation
    if name.stem.endswith(".slice"):
        report("doubled-suffix", key, f"{quoted(text)} ends in .slice twice", f"set {key}: /{name.stem}")
        return reservation
    if name.stem.endswith((".service", ".scope")):
        cause = f"{quoted(text)} is not a slice: under the systemd driver the kubelet looks for {name.path}"
        report("service-as-cgroup", key, cause, use_default)
        return reservation
    if "/" + text.strip("/").removesuffix(".slice") + ".slice" != name.path:
        if "-" in name.stem:
            code, why = "dash-nests", "each dash in a slice's name starts a new level"
        else:
            code, why = "parents-dropped", "the kubelet uses only the last element"
        faults.warn(code, key, f"{quoted(text)} means {name.path}, because {why}", f"set {key}: {name.path}")
    return attrs.evolve(reservation, slice=name)


def _check_nesting(faults: Faults, first: Reservation, second: Reservation) -> None:
    for outer, inner in ((second, first), (first, second)):
        same = outer.slice == inner.slice
        written_inside = inner.cgroup.startswith(f"{outer.slice.path}/") and inner.enforcement != "none"
        if outer.enforcement == "none" or not (outer.slice.contains(inner.slice) or written_inside):
            continue
        limits = ", ".join(
            f"{name} {outer.amounts[name]}" for name in ("memory", "cpu") if name in outer.amounts
        )
        harmless = same and not inner.cgroup
        (faults.warn if harmless else faults.reject)(
            "reserved-nested",
            f"{inner.key}Cgroup",
            f"{quoted(inner.cgroup or inner.slice.path)} lies within {outer.slice.path}, "
            f"so the outer {outer.title} limit ({limits or 'none yet'}) also caps the inner reservation",
            f"set kubeReservedCgroup: {RUNTIME_SLICE.path} and systemReservedCgroup: {SYSTEM_SLICE.path}",
        )
