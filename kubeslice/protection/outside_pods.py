"""Whether what runs outside the pods fits in the memory that is kept from them."""

from __future__ import annotations

from typing import NamedTuple

from kubeslice.inputs.desired import Desired
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.footprint import swapped_outside
from kubeslice.model.floors import BOTH
from kubeslice.model.protection import MEBIBYTE, most_to_fill_in
from kubeslice.model.quantity import ceil_div, show_bytes
from kubeslice.protection.advice import protect_command, reserve_command
from kubeslice.sizing.sampling import Sampler

_MARGIN_PERCENT, _STEP_BYTES = 20, 32 * MEBIBYTE


class OutsideUse(NamedTuple):
    """Memory that the kernel cannot take back for a pod."""

    daemons: int
    """The daemons' use, or their hard floor if that is larger, since page cache can fill the floor."""
    system: int
    """The use of the kernel and of every other service."""

    @property
    def total(self) -> int:
        return self.daemons + self.system

    @property
    def enough(self) -> int:
        """A reservation with so much to spare that the next measurement asks for no more."""
        return ceil_div(self.total * (100 + _MARGIN_PERCENT) // 100, _STEP_BYTES) * _STEP_BYTES


def measure_outside_pods(desired: Desired) -> OutsideUse | None:
    """None where there is nothing to measure, as in an image or without a memory controller."""
    machine, cgroups = desired.machine, Cgroups.of(desired.machine)
    if machine.is_image or "memory" not in cgroups.controllers or machine.meminfo("MemFree") is None:
        return None
    sample = Sampler(desired).take()
    swapped = swapped_outside(machine, cgroups, desired.settings.kubepods.path)
    return OutsideUse(
        daemons=max(sample.kube.memory, desired.tree.floors.of(BOTH).hard),
        system=max(0, sample.system.memory - swapped),
    )


class Shortage(NamedTuple):
    cause: str
    fix: str


def find_shortage(desired: Desired, reserved: int) -> Shortage | None:
    """None if the use outside the pods fits in `reserved` plus the hard eviction threshold."""
    withheld, use = reserved + desired.tree.hard_eviction("memory").value, measure_outside_pods(desired)
    if not use or use.total <= withheld:
        return None
    cause = f"the system and the daemons take {show_bytes(use.total)}"
    cause += f", and only {show_bytes(withheld)} is kept from the pods"
    if use.enough > most_to_fill_in(desired.capacity):
        return Shortage(cause, "see what uses the memory with `kubeslice status`, or use a larger node")
    if desired.settings.fills_in_memory or not desired.settings.reserved("memory"):
        return Shortage(cause, f"run `{protect_command(desired)}`")  # That measures the node again.
    return Shortage(cause, f"run `{reserve_command(desired, 'memory', use.enough)}`")
