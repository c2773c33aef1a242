"""Waiting until the kernel says that one of a cgroup's event files has changed."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import select
import struct
from collections.abc import Iterator
from typing import Any

_IN_MODIFY, _IN_DELETE = 0x2, 0x200
_EVENT = struct.Struct("iIII")
_FIRST_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 1.0


class Notifier:
    """If the file is missing or cannot notify, as on cgroup v1, each wait lasts until its timeout."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._descriptor: int | None = None
        # The file signals with POLLPRI. asyncio cannot wait for that, but it can wait for an epoll that does.
        self._epoll = select.epoll()
        self._loop = asyncio.get_running_loop()
        self._listening = False
        self._woken: asyncio.Future[None] | None = None

    def arm(self) -> None:
        """Acknowledge the changes so far. If the cgroup has been recreated, open the new file."""
        if not self._acknowledge():
            self._release()
            with contextlib.suppress(OSError):
                self._descriptor = os.open(self._file, os.O_RDONLY)
                self._epoll.register(self._descriptor, select.EPOLLPRI)
            self._acknowledge()

    async def wait(self, seconds: float, *, at_least: float) -> None:
        """Wait for a change since `arm`. `at_least` limits the CPU cost of a file that changes constantly."""
        loop = self._loop
        if not self._listening:
            loop.add_reader(self._epoll.fileno(), self._on_change)
            self._listening = True
        earliest, self._woken = loop.time() + at_least, loop.create_future()
        timer = loop.call_later(seconds, self.wake)
        try:
            await self._woken
        finally:
            timer.cancel()
        if (rest := earliest - loop.time()) > 0:
            await asyncio.sleep(rest)

    def wake(self) -> None:
        """End the present wait, if there is one."""
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def close(self) -> None:
        self._loop.remove_reader(self._epoll.fileno())
        self._release()
        self._epoll.close()

    def _on_change(self) -> None:
        # The epoll stays ready until the next `arm`, and would keep the loop spinning.
        self._loop.remove_reader(self._epoll.fileno())
        self._listening = False
        self.wake()

    def _acknowledge(self) -> bool:
        try:
            return self._descriptor is not None and bool(os.pread(self._descriptor, 4096, 0))
        except OSError:  # The read fails with ENODEV once the cgroup is removed.
            return False

    def _release(self) -> None:
        if self._descriptor is not None:
            # Closing is not enough while a forked child holds a copy.
            with contextlib.suppress(OSError):
                self._epoll.unregister(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None


class Watch:
    """One task's wait for changes of one cgroup. It also polls, and faster if the kernel cannot notify."""

    def __init__(self) -> None:
        self.is_notified = False
        self._pause = _FIRST_POLL_SECONDS
        self._has_changed = False
        self._woken: asyncio.Future[None] | None = None

    async def wait(self, deadline: float = math.inf) -> bool:
        """Wait for a change since the last wait. Returns False, at once, if the deadline has passed."""
        loop = asyncio.get_running_loop()
        if loop.time() >= deadline:
            return False
        if not self._has_changed:
            pause = _LONGEST_WAIT_SECONDS if self.is_notified else self._pause
            self._pause, self._woken = min(2 * self._pause, _LONGEST_POLL_SECONDS), loop.create_future()
            timer = loop.call_at(min(deadline, loop.time() + pause), self.wake)
            try:
                await self._woken
            finally:
                timer.cancel()
        self._has_changed = False
        return True

    def wake(self) -> None:
        self._has_changed = True
        if self._woken and not self._woken.done():
            self._woken.set_result(None)


class CgroupWatcher:
    """Tells any number of tasks that their cgroups have emptied, through one inotify descriptor."""

    def __init__(self) -> None:
        self._libc: Any = None
        self._descriptor = -1
        self._watches: dict[int, dict[bytes, list[Watch]]] = {}
        """By inotify's watch descriptor, and then by the file name in its events."""

    @contextlib.contextmanager
    def watch(self, directory: str) -> Iterator[Watch]:
        watch, (parent, name) = Watch(), os.path.split(os.fsencode(directory))
        # The kernel delays a notification by up to 10 ms, and drops it if the cgroup is removed meanwhile.
        added = [
            (self._add(os.fsencode(f"{directory}/cgroup.events"), _IN_MODIFY), b""),
            (self._add(parent, _IN_DELETE), name),
        ]
        keys = [(number, key) for number, key in added if number >= 0]
        watch.is_notified = keys == added
        for number, key in keys:
            self._watches.setdefault(number, {}).setdefault(key, []).append(watch)
        try:
            yield watch
        finally:
            for number, key in keys:
                self._remove(number, key, watch)

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1

    def _add(self, path: bytes, mask: int) -> int:
        """The watch descriptor. Negative if the file is missing, as on cgroup v1, or inotify is unusable."""
        if self._descriptor < 0:
            try:
                import ctypes  # It is slow to import, and some Pythons are built without it.

                self._libc = self._libc or ctypes.CDLL(None)
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            except (ImportError, OSError, AttributeError):
                return -1
            if self._descriptor < 0:
                return -1
            asyncio.get_running_loop().add_reader(self._descriptor, self._read)
        return int(self._libc.inotify_add_watch(self._descriptor, path, mask))

    def _remove(self, number: int, key: bytes, watch: Watch) -> None:
        by_name = self._watches[number]
        by_name[key].remove(watch)
        if not by_name[key]:
            del by_name[key]
        if not by_name:
            del self._watches[number]
            self._libc.inotify_rm_watch(self._descriptor, number)

    def _read(self) -> None:
        """If the kernel's queue has overflowed, the watches that missed an event wake by themselves."""
        with contextlib.suppress(BlockingIOError):
            events, offset = os.read(self._descriptor, 65536), 0
            while offset < len(events):
                number, _, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                for watch in self._watches.get(number, {}).get(
                    events[offset - length : offset].rstrip(b"\0"), ()
                ):
                    watch.wake()
