"""The memory floors of the daemons and of logins. docs/protection.md gives the rule and its reason."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from kubeslice.model.capacity import Capacity
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.protection import MEBIBYTE, memory_for_system, pods_that_fit

Daemon = Literal["kubelet", "runtime"]
BOTH: frozenset[Daemon] = frozenset({"kubelet", "runtime"})

# What each daemon cannot do without: its heap, and the pages of its program that it keeps using.
# The shims count towards the runtime.
_BASE_MEBIBYTES: Mapping[Daemon, int] = {"kubelet": 96, "runtime": 104}
_MEBIBYTES_PER_POD: Mapping[Daemon, int] = {"kubelet": 1, "runtime": 5}

# These are hard floors. The kernel's multi-generational LRU reclaims pages below a soft floor too readily.
_SSHD = 16 * MEBIBYTE
_JOURNAL = 12 * MEBIBYTE
_BUS = 8 * MEBIBYTE
_LOGIND = 4 * MEBIBYTE
_SYSTEMD = 16 * MEBIBYTE
_SESSIONS = 24 * MEBIBYTE
LOGIN_FLOORS: Mapping[str, int] = {
    "ssh.service": _SSHD,
    "sshd.service": _SSHD,
    "systemd-journald.service": _JOURNAL,
    "dbus.service": _BUS,
    "dbus-broker.service": _BUS,
    "systemd-logind.service": _LOGIND,
    "init.scope": _SYSTEMD,
    "user.slice": _SESSIONS,
}
"""The hard floor of each unit that a login needs. A node has one of the two names of sshd, and of the bus."""
_LOGIN_SERVICES = _SSHD + _JOURNAL + _BUS + _LOGIND
_ALL_FOR_LOGINS = _LOGIN_SERVICES + _SYSTEMD + _SESSIONS


class Floor(NamedTuple):
    hard: int = 0
    """MemoryMin. The kernel kills a process before it takes a page below this, even one of cold cache."""
    soft: int = 0
    """MemoryLow. The kernel takes a page below this only when it finds no other."""

    @classmethod
    def total(cls, floors: Iterable[Floor]) -> Floor:
        return cls(*map(sum, zip(*floors)))


class Floors(NamedTuple):
    kubelet: Floor = Floor()
    runtime: Floor = Floor()
    system: Floor = Floor()
    covers_logins: bool = False
    """Whether the reservation has room for `LOGIN_FLOORS` too."""

    @property
    def login_services(self) -> Floor:
        """What system.slice needs, so that the floors of the services in it count."""
        return Floor(hard=_LOGIN_SERVICES if self.covers_logins else 0)

    def of(self, daemons: Iterable[Daemon]) -> Floor:
        return Floor.total(self.kubelet if daemon == "kubelet" else self.runtime for daemon in daemons)


def floors_within(reserved: int, for_system: int, capacity: Capacity, pod_limit: int) -> Floors:
    """`reserved` is all the memory that is reserved. Of that, `for_system` is not meant for the daemons."""
    pods = pods_that_fit(capacity, pod_limit)
    needs = {name: base + _MEBIBYTES_PER_POD[name] * pods for name, base in _BASE_MEBIBYTES.items()}
    # Whole mebibytes are whole pages on every machine.
    total = reserved // MEBIBYTE
    room = total - max(for_system, memory_for_system(capacity)) // MEBIBYTE

    # The other half of the room is left for system services that take more than their share.
    affordable = max(room // 2, sum(_BASE_MEBIBYTES.values()))
    budget = total * 3 // 4
    hard = min(sum(needs.values()), affordable, budget)
    soft = max(hard, room)
    # The kubelet is served first, since its heartbeat keeps the node in the cluster.
    kubelet_hard = min(needs["kubelet"], hard // 2)
    kubelet_soft = soft * kubelet_hard // hard if hard else 0
    return Floors(
        kubelet=Floor(kubelet_hard * MEBIBYTE, kubelet_soft * MEBIBYTE),
        runtime=Floor((hard - kubelet_hard) * MEBIBYTE, (soft - kubelet_soft) * MEBIBYTE),
        system=Floor(0, min(for_system // MEBIBYTE, total - soft) * MEBIBYTE),
        covers_logins=hard + _ALL_FOR_LOGINS // MEBIBYTE <= budget,
    )


def daemons_in(service: str, *, holds_kubelet: bool = False) -> frozenset[Daemon]:
    """A service such as k3s holds both daemons. A service with no kubelet gets the floor of a runtime."""
    distributions = [known for known in DISTRIBUTIONS if service in known.units]
    if not distributions:
        return BOTH if holds_kubelet else frozenset({"runtime"})
    return BOTH if any(known.has_own_runtime for known in distributions) else frozenset({"kubelet"})
