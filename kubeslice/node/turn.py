"""Writers take turns, among tasks and among processes."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from kubeslice.errors import DeadlineError, UnavailableError
from kubeslice.findings import error

_RETRY_SECONDS = 0.02


class Turn:
    def __init__(self, directory: Path, timeout: float) -> None:
        self._path = directory / "lock"
        self._timeout = timeout
        self._among_tasks = asyncio.Lock()
        self._signature = os.urandom(8).hex().encode()
        self.epoch = 0
        """What was cached in an earlier epoch is stale: another process had a turn, or one broke off."""

    @contextlib.asynccontextmanager
    async def take(self, *, dry_run: bool = False) -> AsyncIterator[None]:
        async with self._among_tasks:
            if dry_run:
                yield
                return
            descriptor = self._open()
            try:
                await self._lock(descriptor)
                if os.pread(descriptor, len(self._signature), 0) != self._signature:
                    self.outdate_caches()
                    with contextlib.suppress(
                        OSError
                    ):  # on a full disk, every turn just counts as interrupted
                        os.pwrite(descriptor, self._signature, 0)
                yield
            except BaseException:
                self.outdate_caches()
                raise
            finally:
                # Closing alone would leave the lock with a child that was forked meanwhile.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def outdate_caches(self) -> None:
        self.epoch += 1

    def _open(self) -> int:
        try:
            with contextlib.suppress(FileExistsError):
                self._path.parent.mkdir()
                self._path.parent.chmod(0o755)
            # Whoever can open the file can hold the lock, so only its owner may.
            return os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as failure:
            cause = f"cannot write to {self._path.parent}: {failure.strerror}"
            fix = "run it as root, or try it with --dry-run, --user or --sandbox"
            raise UnavailableError(error("no-permission", cause, fix)) from failure

    async def _lock(self, descriptor: int) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout
        while loop.time() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            await asyncio.sleep(_RETRY_SECONDS)
        cause = f"another kubeslice has held {self._path} for {self._timeout:g} s; this one changed nothing"
        raise DeadlineError(error("lock-busy", cause, "let it finish (`lslocks` names it), then try again"))
