"""What is known about an OOM victim beforehand, and whose limit it met."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, NamedTuple

from kubeslice.model.pods import Container, Pod

Level = Literal["container", "pod", "node"]

_MOST_REMEMBERED = 20_000
_KILLED_STATUSES = (-9, 128 + 9)  # The latter is how a shell reports that its child got SIGKILL.
_NEARLY_FULL = 0.9


class Placed(NamedTuple):
    """A container that this agent has put a process into."""

    path: str
    memory_limit_bytes: int | None
    """The limit that the container itself declares."""
    sets_pod_limit: bool
    """Whether the pod's limit is simply this container's, as in a pod with one container."""


class PlacedProcesses:
    """The latest placed processes. They are remembered because a victim's scope is soon gone."""

    def __init__(self) -> None:
        self.by_pid: dict[int, Placed] = {}
        self.by_path: dict[str, Placed] = {}
        self.killed: dict[str, int] = {}
        """For each scope whose process has ended by SIGKILL, the number of the latest such end."""
        self.kill_count = 0

    def add(self, pid: int, path: str, pod: Pod, container: Container) -> None:
        limit = container.memory_limit_bytes
        placed = Placed(path, limit, bool(limit) and limit == pod.memory_limit_bytes and not pod.pod_level)
        self.forget(pid)
        self.by_pid[pid] = self.by_path[path] = placed
        if len(self.by_pid) > _MOST_REMEMBERED:
            self.forget(next(iter(self.by_pid)))

    def forget(self, pid: int) -> None:
        placed = self.by_pid.pop(pid, None)
        if placed and self.by_path.get(placed.path) is placed:
            del self.by_path[placed.path]
            self.killed.pop(placed.path, None)

    def note_exit(self, pid: int, status: int | None) -> None:
        if status in _KILLED_STATUSES and pid in self.by_pid:
            self.kill_count += 1
            self.killed[self.by_pid[pid].path] = self.kill_count


def level_met(suspects: Collection[Level], placed: Placed | None, victim_bytes: int) -> Level | None:
    """The level that was out of memory, among `suspects` that may have been. None if that cannot be told."""
    levels = {_as_declared(level, placed) for level in suspects}
    if len(levels) > 1 and placed:
        if not placed.memory_limit_bytes:
            levels = set(suspects) - {"container"}
        elif "container" in levels and victim_bytes >= _NEARLY_FULL * placed.memory_limit_bytes:
            return "container"
    return levels.pop() if len(levels) == 1 else None


def _as_declared(level: Level, placed: Placed | None) -> Level:
    """Where a container and its pod have the same limit, the kernel may meet either. The manifest decides."""
    if placed and level == "pod" and placed.sets_pod_limit:
        return "container"
    return "pod" if placed and level == "container" and not placed.memory_limit_bytes else level
