"""A lock that allows one writer at a time, among tasks and among processes.

A holder that changes something puts a new token in the lock file, so that others drop their caches.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from kubeslice.errors import UnavailableError
from kubeslice.findings import error
from kubeslice.host.file_lock import holding, open_lock
from kubeslice.kernel.files import read

_TOKEN_LENGTH = 16


class WriteLock:
    def __init__(self, directory: Path, timeout: float) -> None:
        self._directory = directory
        self._timeout = timeout
        self._task_lock = asyncio.Lock()
        self._token = b""
        """The token that this process last saw or wrote."""
        self._unannounced: int | None = None
        """The lock file's descriptor, while the lock is held and its holder has not written a new token."""
        self.epoch = 0
        """Incremented when another process has written or a write has failed. Drop cached state then."""

    @contextlib.asynccontextmanager
    async def hold(self, *, dry_run: bool = False) -> AsyncIterator[None]:
        async with self._task_lock, contextlib.AsyncExitStack() as held:
            try:
                if not dry_run:
                    deadline = asyncio.get_running_loop().time() + self._timeout
                    # A waiter holds the queue lock, so a busy agent cannot starve it by retaking the lock.
                    async with self._locked("queue", deadline):
                        self._read_token(await held.enter_async_context(self._locked("lock", deadline)))
                yield
            except BaseException:
                self.invalidate_caches()
                raise
            finally:
                self._unannounced = None

    def invalidate_caches(self) -> None:
        self.epoch += 1

    def announce_write(self) -> None:
        if self._unannounced is not None:
            self._token = os.urandom(_TOKEN_LENGTH // 2).hex().encode()
            # If the disk is full, the token is not stored, and the caches are dropped every time.
            with contextlib.suppress(OSError):
                os.pwrite(self._unannounced, self._token, 0)
            self._unannounced = None

    def others_have_written(self) -> bool:
        """Whether another process has changed something since this one last held the lock."""
        return read(f"{self._directory}/lock") != self._token.decode(errors="replace")

    def _read_token(self, descriptor: int) -> None:
        self._unannounced = descriptor
        stored = os.pread(descriptor, _TOKEN_LENGTH, 0)
        if not stored or stored != self._token:
            self.invalidate_caches()
        self._token = stored
        if not stored:
            self.announce_write()

    def _locked(self, name: str, deadline: float) -> contextlib.AbstractAsyncContextManager[int]:
        try:
            descriptor = open_lock(self._directory / name)
        except OSError as failure:
            cause = f"cannot write to {self._directory}: {failure.strerror}"
            fix = "run it as root, or try it with --dry-run, --user or --sandbox"
            raise UnavailableError(error("no-permission", cause, fix)) from failure
        cause = f"another kubeslice has held {self._directory / name} for {self._timeout:g} s"
        fix = "let it finish (`lslocks` names it), then try again"
        return holding(descriptor, deadline, error("lock-busy", f"{cause}; this call changed nothing", fix))
