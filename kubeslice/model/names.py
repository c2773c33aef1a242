"""Slice names. A name is also a position: each dash nests, so `a-b.slice` lies inside `a.slice`."""

from __future__ import annotations

import re
from typing import Literal

import attrs

from kubeslice.errors import BadValueError
from kubeslice.findings import quoted

QosClass = Literal["Guaranteed", "Burstable", "BestEffort"]
QOS_CLASSES: tuple[QosClass, ...] = ("Guaranteed", "Burstable", "BestEffort")

# Leaves room for "-kubepods-besteffort-pod" and the longest UID within systemd's 255 bytes.
MAX_NAME_LENGTH = 90
MAX_UID_LENGTH = 128

_STEM = re.compile(r"[A-Za-z0-9][\w:.\\]*(-[\w:.\\]+)*", re.ASCII)
_UID = re.compile(rf"[A-Za-z0-9:.-]{{1,{MAX_UID_LENGTH}}}")
_CONTAINER = re.compile(r"[\w.-]{1,63}", re.ASCII)
_CONTAINER_UNIT = re.compile(r"kubeslice-([^-]+)-(.+)\.(?:scope|service)")
# systemd puts "_" before the directory of such a name, and the kubelet would not find it there.
_ESCAPED_BY_SYSTEMD = re.compile(
    r"(cgroup|cpu|cpuacct|cpuset|io|blkio|memory|devices|pids|notify_on_release|release_agent)([.-]|$)"
)


@attrs.frozen(order=True, cache_hash=True)
class SliceName:
    stem: str
    """The unit's name without `.slice`; empty for the root."""

    @classmethod
    def of_unit(cls, unit: str) -> SliceName:
        return cls("" if unit == "-.slice" else unit.removesuffix(".slice"))

    @property
    def unit(self) -> str:
        return f"{self.stem or '-'}.slice"

    @property
    def parent(self) -> SliceName:
        return SliceName(self.stem.rpartition("-")[0])

    @property
    def lineage(self) -> list[SliceName]:
        """The slices from just below the root down to this one."""
        return [*self.parent.lineage, self] if self.stem else []

    @property
    def path(self) -> str:
        """The cgroup, relative to systemd's root cgroup."""
        parts = self.stem.split("-") if self.stem else []
        return "/" + "/".join("-".join(parts[: depth + 1]) + ".slice" for depth in range(len(parts)))

    @property
    def in_pod_tree(self) -> bool:
        """Whether this is a kubepods or lies in one, under whichever cgroupRoot."""
        return "kubepods" in self.stem.split("-")

    def child(self, component: str) -> SliceName:
        escaped = component.replace("-", "_")
        return SliceName(f"{self.stem}-{escaped}" if self.stem else escaped)

    def contains(self, other: SliceName) -> bool:
        """Whether `other` is this slice or lies below it."""
        return not self.stem or f"{other.stem}-".startswith(f"{self.stem}-")

    def __str__(self) -> str:
        return self.unit


ROOT = SliceName("")
SYSTEM_SLICE = SliceName("system")
RUNTIME_SLICE = SliceName("podruntime")


def parse_reserved_cgroup(text: str) -> SliceName:
    """The slice that the kubelet makes of a reserved cgroup: only its last element counts."""
    return _checked(text, SliceName(text.rstrip("/").rpartition("/")[2].removesuffix(".slice")))


def parse_cgroup_root(text: str) -> SliceName:
    """The slice that the kubelet makes of cgroupRoot: each element is a level, and gains `.slice`."""
    if text in ("", "/"):
        return ROOT
    components = text.removeprefix("/").split("/")
    if "_" in text or not all(components):
        raise BadValueError(
            f"{quoted(text)} has an underscore or an empty element, on which the kubelet panics",
            f"write {quoted('/' + '/'.join(filter(None, components)).replace('_', '-'))}",
        )
    return _checked(text, SliceName("-".join(part.replace("-", "_") for part in components)))


def _checked(text: str, name: SliceName) -> SliceName:
    if len(name.stem) > MAX_NAME_LENGTH or not _STEM.fullmatch(name.stem):
        raise BadValueError(
            f"{quoted(text)} cannot be the name of a slice",
            f"use up to {MAX_NAME_LENGTH} letters and digits, as in /podruntime",
        )
    if _ESCAPED_BY_SYSTEMD.match(name.stem):
        raise BadValueError(f"{quoted(text)} starts like a file in cgroupfs", "use a name like /podruntime")
    return name


def parse_pod_uid(text: str) -> str:
    # No underscore: it stands for the dash in a unit's name, so the UID could not be read back.
    if not _UID.fullmatch(text):
        raise BadValueError(
            f"the UID {quoted(text)} cannot be part of a unit's name",
            f"use up to {MAX_UID_LENGTH} letters, digits and dashes",
        )
    return text


def tier_name(kubepods: SliceName, qos_class: QosClass) -> SliceName:
    """The slice that holds pods of this class: Guaranteed ones lie directly in kubepods."""
    return kubepods if qos_class == "Guaranteed" else kubepods.child(qos_class.lower())


def pod_slice_name(kubepods: SliceName, qos_class: QosClass, uid: str) -> SliceName:
    return tier_name(kubepods, qos_class).child(f"pod{uid}")


def parse_container_name(name: object) -> str:
    if not isinstance(name, str) or not _CONTAINER.fullmatch(name):
        raise BadValueError(
            f"the container name {quoted(name)} cannot be part of a unit's name",
            "use up to 63 letters, digits and dashes",
        )
    return name


def container_in_unit(unit: str) -> str | None:
    named = _CONTAINER_UNIT.fullmatch(unit)
    return named[2] if named else None


def hugetlb_size_name(size: int) -> str:
    """A page size as the kernel's files and CRI spell it, such as `2MB`."""
    return next(
        f"{size >> bits}{unit}" for bits, unit in ((30, "GB"), (20, "MB"), (10, "KB")) if size >> bits
    )
