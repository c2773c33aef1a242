"""What is known about an OOM victim beforehand, and whose limit caused the kill."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, NamedTuple, TypeVar

from kubeslice.model.pods import Container, Pod

K = TypeVar("K")
V = TypeVar("V")
LimitOwner = Literal["container", "pod", "node"]

_MOST_REMEMBERED = 10_000
_KILLED = -9
_CHILD_KILLED = 128 + 9  # This is how a shell reports that its child got SIGKILL.
_NEARLY_FULL = 0.9


class Placed(NamedTuple):
    """A container that this agent has put a process into."""

    path: str
    memory_limit_bytes: int | None
    """The limit that the container itself declares."""
    sets_pod_limit: bool
    """Whether the pod's limit is simply this container's, as in a pod with one container."""


class PlacedProcesses:
    """The processes that this agent last put into containers. An OOM victim's scope is soon gone."""

    def __init__(self) -> None:
        self.by_pid: dict[int, Placed] = {}
        self.by_path: dict[str, Placed] = {}
        self.killed: dict[str, int] = {}
        """For each scope in which a process has ended by SIGKILL, `kill_count` as of its latest such kill."""
        self.kill_count = 0

    def add(self, pid: int, path: str, pod: Pod, container: Container) -> None:
        _remember(self.by_pid, pid, self.describe(path, pod, container))

    def describe(self, path: str, pod: Pod, container: Container) -> Placed:
        """Note the limits that the container has from now on."""
        limit = container.memory_limit_bytes
        placed = Placed(path, limit, bool(limit) and limit == pod.memory_limit_bytes and not pod.pod_level)
        _remember(self.by_path, path, placed)
        return placed

    def note_exit(self, pid: int, status: int | None) -> None:
        # The ID of a process that was no victim is forgotten, because the kernel may give it to another.
        placed = self.by_pid.get(pid) if status == _KILLED else self.by_pid.pop(pid, None)
        if placed and status in (_KILLED, _CHILD_KILLED):
            self.kill_count += 1
            _remember(self.killed, placed.path, self.kill_count)


def _remember(latest: dict[K, V], key: K, value: V) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > _MOST_REMEMBERED:
        del latest[next(iter(latest))]


def limit_owner(
    suspects: Collection[LimitOwner], placed: Placed | None, victim_bytes: int
) -> LimitOwner | None:
    """Pick the limit that caused the kill from these candidates. None if that is ambiguous."""
    owners = {_as_declared(owner, placed) for owner in suspects}
    if len(owners) > 1 and placed:
        if not placed.memory_limit_bytes:
            owners = set(suspects) - {"container"}
        elif "container" in owners and victim_bytes >= _NEARLY_FULL * placed.memory_limit_bytes:
            return "container"
    return owners.pop() if len(owners) == 1 else None


def _as_declared(owner: LimitOwner, placed: Placed | None) -> LimitOwner:
    """Where a container and its pod have the same limit, either may cause the kill. The manifest decides."""
    if placed and owner == "pod" and placed.sets_pod_limit:
        return "container"
    return "pod" if placed and owner == "container" and not placed.memory_limit_bytes else owner
