"""Lets one `install`, `uninstall` or boot unit at a time change the installed files."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from kubeslice.errors import DeadlineError
from kubeslice.findings import error
from kubeslice.formats.text import unwritable
from kubeslice.kernel.machine import Machine

_LOCK = "/run/kubeslice/install.lock"
_RETRY_SECONDS = 0.05


@contextlib.asynccontextmanager
async def locked(machine: Machine, seconds: float, *, dry_run: bool) -> AsyncIterator[None]:
    """Raises `DeadlineError` if another holds the lock for longer than `seconds`."""
    with contextlib.ExitStack() as held:
        if not dry_run:
            descriptor = _open(machine)
            held.callback(os.close, descriptor)
            deadline = asyncio.get_running_loop().time() + seconds
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if asyncio.get_running_loop().time() >= deadline:
                    cause = "another install or uninstall is under way; this one changed nothing"
                    raise DeadlineError(error("lock-busy", cause, "let it finish, then try again"))
                await asyncio.sleep(_RETRY_SECONDS)
        yield


def _open(machine: Machine) -> int:
    """An image's folder is its own lock, so that no file is left in it."""
    place = Path(machine.root or _LOCK)
    try:
        if machine.root:
            place.mkdir(parents=True, exist_ok=True)
            return os.open(place, os.O_RDONLY)
        with contextlib.suppress(FileExistsError):
            place.parent.mkdir()
            place.parent.chmod(0o755)
        # Any user who can open the file can hold the lock, so only its owner may open it.
        return os.open(place, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as failure:
        raise unwritable(place, failure) from failure
