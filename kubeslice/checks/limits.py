"""Measured use against caps and reservations."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.checks.context import BusContext
from kubeslice.findings import Finding, warning
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.footprint import footprint_of_cgroups
from kubeslice.kernel.usage import read_current_use, read_oom_kills
from kubeslice.model.headroom import as_quantity, estimate, with_margin
from kubeslice.model.limits import MEMORY_CAP, show_value
from kubeslice.model.parsed_settings import Reservation
from kubeslice.model.plan import allocatable
from kubeslice.protection.advice import set_command

_NEAR_PERCENT = 90


def check_limits(context: BusContext) -> Iterator[Finding]:
    settings, cgroups = context.tree.settings, context.host.cgroups
    for reservation in settings.reservations:
        yield from _check_reserved(context, reservation)
    for _, name, use, cap in _measures(cgroups, settings.kubepods.path):
        if cap and use * 100 >= cap * _NEAR_PERCENT:
            cause = _near_cap(settings.kubepods.unit, name, use, cap)
            yield warning("near-cap", cause, "move pods off this node", settings.kubepods.unit)


def _check_reserved(context: BusContext, reservation: Reservation) -> Iterator[Finding]:
    cgroups, unit, path = context.host.cgroups, reservation.slice.unit, reservation.slice.path
    for resource, name, use, cap in _measures(cgroups, path):
        reserved = reservation.amount(resource).value
        is_near_cap = cap and use * 100 >= cap * _NEAR_PERCENT
        if resource == "memory" and not is_near_cap:
            # A reservation need not cover page cache, and `recommend --measured` leaves it out too.
            use = min(use, sum(footprint_of_cgroups(cgroups, [path])))
        if not (is_near_cap or 0 < reserved < use):
            continue
        amount = _advice(context, reservation, resource, use)
        fix = f"run `{set_command(context.desired, reservation, resource, amount)}`"
        if cap and is_near_cap:
            lift = f"raise {name}, which this config does not set: see `{context.systemctl('cat', unit)}`"
            is_ours = reserved and reservation.enforcement == "full"
            yield warning("near-cap", _near_cap(unit, name, use, cap), fix if is_ours else lift, unit)
        else:
            place = context.tree.settings.provenance.place(reservation.key, resource)
            cause = f"{place} is {show_value(name, reserved)}, but {unit} uses {show_value(name, use)}"
            yield warning("reservation-too-small", f"{cause}, so allocatable is too high", fix, unit)
    if kills := sum(read_oom_kills(cgroups, path).values()):
        yield warning(
            "oom-killed",
            f"the kernel has killed {kills} process{'es' * (kills != 1)} in {unit} for lack of memory",
            f"see `journalctl -k -g oom-kill`, and raise {reservation.key}.memory or the victim's own limit; "
            "the count lasts until a reboot",
            unit,
        )


def _advice(context: BusContext, reservation: Reservation, resource: str, use: int) -> str:
    """What `recommend --measured` would give. It is never less than what clears the finding."""
    # These are imported here, because a healthy node needs no advice, and they take time to load.
    from kubeslice.sizing.evidence import read_history_of_this_machine, weigh
    from kubeslice.sizing.sampling import Sampler

    pod_limit = allocatable(context.tree).pods
    if context.host.is_system and "memory" in context.host.cgroups.controllers:
        history, _ = read_history_of_this_machine(context.desired)
        history.samples.append(Sampler(context.desired).take())
        history.times.append(None)
        evidence = weigh(history)
        estimated = evidence.estimate(reservation.kind, resource, evidence.pods_to_size_for(pod_limit))
    else:
        estimated = estimate([], reservation.kind, resource, pod_limit)
    return as_quantity(resource, max(estimated.amount, with_margin(resource, use, estimated.margin)))


def _measures(cgroups: Cgroups, path: str) -> Iterator[tuple[str, str, int, int | None]]:
    """The resource, its limit's name, the use and the cap in force."""
    use, memory_cap = read_current_use(cgroups, path), MEMORY_CAP[cgroups.version]
    caps = cgroups.read_limits(path, (memory_cap, "TasksMax"))
    for resource, name, used in (
        ("memory", memory_cap, use.working_set_bytes),
        ("pid", "TasksMax", use.tasks),
    ):
        if used is not None:
            yield resource, name, used, caps.get(name)


def _near_cap(unit: str, name: str, use: int, cap: int) -> str:
    harm = "nothing there can fork" if name == "TasksMax" else "the kernel kills processes there"
    return f"{unit} uses {show_value(name, use)} of its {name} of {show_value(name, cap)}, at which {harm}"
