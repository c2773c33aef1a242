"""Waiting until the kernel says that one of a cgroup's event files has changed."""

from __future__ import annotations

import asyncio
import contextlib
import os
import select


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
