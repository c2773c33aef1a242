"""The commands that fixes recommend for reserving more and for protecting the daemons."""

from __future__ import annotations

from kubeslice.boot.record import has_boot_unit
from kubeslice.inputs.desired import Desired
from kubeslice.model.fit import protecting_options
from kubeslice.model.headroom import as_quantity
from kubeslice.model.parsed_settings import Reservation
from kubeslice.model.protection import PROTECTING_OPTIONS


def protect_command(desired: Desired) -> str:
    """The one recommendation for a stock node. It reserves memory and PIDs where the input has none."""
    return desired.install_command(*protecting_options(desired.tree))


def reserve_command(desired: Desired, resource: str, total: int) -> str:
    """Brings both reservations together up to `total`, by raising one that already has the resource."""
    settings = desired.settings
    raised = next(
        (reservation for reservation in settings.reservations if reservation.amount(resource)),
        settings.daemons,
    )
    amount = total - settings.reserved(resource).value + raised.amount(resource).value
    return set_command(desired, raised, resource, as_quantity(resource, amount))


def set_command(desired: Desired, reservation: Reservation, resource: str, amount: str) -> str:
    """On a node with nothing installed, the command protects the daemons too."""
    is_stock = desired.is_discovered and desired.kubelet and not has_boot_unit(desired.machine)
    options = PROTECTING_OPTIONS if is_stock else ("--configure-kubelet", "--restart")
    return desired.install_command(f"--{reservation.title}={resource}={amount}", *options)
