"""Locks on files, with a deadline."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from kubeslice.errors import DeadlineError
from kubeslice.findings import Finding

_RETRY_SECONDS = 0.02


def open_lock(place: Path) -> int:
    with contextlib.suppress(FileExistsError):
        place.parent.mkdir()
        place.parent.chmod(0o755)
    # Any user who can open the file can hold the lock, so only its owner may open it.
    return os.open(place, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


@contextlib.asynccontextmanager
async def holding(descriptor: int, deadline: float, busy: Finding) -> AsyncIterator[int]:
    """Lock the file, and close it at the end. `deadline` is by the event loop's clock."""
    try:
        while not _try_lock(descriptor):
            if asyncio.get_running_loop().time() >= deadline:
                raise DeadlineError(busy)
            await asyncio.sleep(_RETRY_SECONDS)
        yield descriptor
    finally:
        # Closing the file would not release the lock if a forked child has a copy of the descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
