"""A unit's Description, in which kubeslice stores what it has to know after a restart.

This is a stored format: every later release must read what is written here.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from kubeslice.model.limits import LIMITS
from kubeslice.model.names import QosClass, container_in_unit
from kubeslice.model.pods import Pod, PodSlice

OWNER_MARK = "kubeslice v1 "
"""A unit whose Description starts with this was made by kubeslice."""
_SETS = " sets "
_DESCRIPTION = re.compile(OWNER_MARK + r"pod ([^/ ]*)/([^/ ]*) cpu=([0-9]{1,20})m memory=([0-9]{1,20})( .*)?")
# These fields are optional, and a reader skips any others that a later release adds.
_HUGEPAGES = re.compile(r" hugepages-([0-9]{1,20})=([0-9]{1,20})")
_STORAGE = re.compile(r" ephemeral-storage=([0-9]{1,20})")
_RESIZING = re.compile(r" resizing=([0-9]{1,20})")
_CONTAINER = OWNER_MARK + "container in "
_COMMAND = re.compile(r" command=([0-9a-f]+)")
_SETTINGS = re.compile(r" settings=([0-9a-f]+)")
_SLICE_STEM = re.compile(r"(.*kubepods)(?:-(burstable|besteffort))?-pod([^-]+)")
_TIERS: Mapping[str | None, QosClass] = {
    None: "Guaranteed",
    "burstable": "Burstable",
    "besteffort": "BestEffort",
}


class Digests(NamedTuple):
    """What a container's service was started with."""

    command: str | None
    """The checksum of the program, its arguments, its folder, its user and its group."""
    settings: str | None
    """The keyed hash of its variables and privileges. Services from release 0.3.0 have none."""


def describe_role(role: str, claims: Collection[str] = ()) -> str:
    return OWNER_MARK + role + (_SETS + ",".join(claims) if claims else "")


def describe(pod: Pod, resize_started: int | None = None) -> str:
    """A pod slice's Description. It stores the name and requests, which cannot be derived from the limits."""
    words = [
        f"{OWNER_MARK}pod {_encode(pod.namespace)}/{_encode(pod.name)}",
        f"cpu={pod.cpu_request_millis}m memory={pod.memory_request_bytes}",
        *(f"hugepages-{size}={amount}" for size, amount in sorted(pod.hugepages.items()) if amount),
    ]
    if pod.storage_request_bytes:
        words.append(f"ephemeral-storage={pod.storage_request_bytes}")
    if resize_started is not None:
        words.append(f"resizing={resize_started}")
    return " ".join(words)


def container_units(uid: str, container: str) -> tuple[str, str]:
    """The container's scope and its service. Their names show the pod and container of a cgroup."""
    stem = f"kubeslice-{uid.replace('-', '_')}-{container}"
    return f"{stem}.scope", f"{stem}.service"


def container_pattern(uid: str | None) -> str:
    """A pattern for the units of one pod's containers, or of all containers if `uid` is None."""
    return "kubeslice-*-*" if uid is None else f"kubeslice-{uid.replace('-', '_')}-*"


def describe_container(pod_unit: str) -> str:
    return _CONTAINER + pod_unit


def describe_service(pod_unit: str, digests: Digests, token: str) -> str:
    command, settings = digests
    return f"{describe_container(pod_unit)} command={command} start={token} settings={settings}"


def timer_of(service: str) -> str:
    """The timer that keeps a container's service loaded after its exit."""
    return f"{service.removesuffix('.service')}.timer"


def describe_timer(service: str) -> str:
    return f"{OWNER_MARK}keeps the exit of {service}"


def is_container_in(description: str, pod_unit: str) -> bool:
    return f"{description} ".startswith(f"{describe_container(pod_unit)} ")


def read_digests(description: str) -> Digests:
    command, settings = _COMMAND.search(description), _SETTINGS.search(description)
    return Digests(command[1] if command else None, settings[1] if settings else None)


def read_container(unit: str, description: str) -> tuple[PodSlice, str] | None:
    """The pod and the container's name, or None if kubeslice did not make this unit."""
    if not description.startswith(_CONTAINER):
        return None
    pod, name = (
        read_pod_slice(description.removeprefix(_CONTAINER).partition(" ")[0]),
        container_in_unit(unit),
    )
    return (pod, name) if pod and name else None


def read_pod_slice(unit: str, description: str = "") -> PodSlice | None:
    """The pod that a unit stands for, or None if it is not named like a pod's slice."""
    named = _SLICE_STEM.fullmatch(unit.removesuffix(".slice"))
    if not named or not unit.endswith(".slice"):
        return None
    uid, qos_class = named[3].replace("_", "-"), _TIERS[named[2]]
    described = _DESCRIPTION.fullmatch(description)
    if not described:
        return PodSlice(uid=uid, qos_class=qos_class, unit=unit)
    more = described[5] or ""
    storage, resizing = _STORAGE.search(more), _RESIZING.search(more)
    return PodSlice(
        uid=uid,
        qos_class=qos_class,
        unit=unit,
        namespace=_decode(described[1]),
        name=_decode(described[2]),
        cpu_request_millis=int(described[3]),
        memory_request_bytes=int(described[4]),
        hugepages={int(size): int(amount) for size, amount in _HUGEPAGES.findall(more)},
        storage_request_bytes=int(storage[1]) if storage else 0,
        resize_started=int(resizing[1]) if resizing else None,
    )


def _encode(text: str) -> str:
    # systemd saves a Description in a unit file, where a line end, "\" or "%" would be syntax.
    return quote(text, safe="", errors="surrogatepass").replace("%", "+")


def _decode(text: str) -> str:
    return unquote(text.replace("+", "%"))


def read_role(description: str) -> str:
    """The role that `describe_role` wrote."""
    return description.removeprefix(OWNER_MARK).partition(" ")[0]


def read_claims(description: str) -> list[str]:
    """The limits that `describe_role` listed as set by kubeslice."""
    listed = description.partition(_SETS)[2].partition(" ")[0]
    return [name for name in listed.split(",") if name in LIMITS]
