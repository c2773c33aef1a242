"""Lets one command at a time change the installation."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from kubeslice.findings import error
from kubeslice.formats.text import unwritable
from kubeslice.host.file_lock import holding, open_lock
from kubeslice.kernel.machine import Machine
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS

_BUSY = error(
    "lock-busy",
    "another install or uninstall is under way; this one changed nothing",
    "let it finish, then try again",
)


@contextlib.asynccontextmanager
async def locked(
    machine: Machine, name: Literal["install", "files"], *, dry_run: bool = False
) -> AsyncIterator[None]:
    """A command holds the "install" lock until it ends, even while it waits for the kubelet to start.

    kubeslice also writes files during that start. That run takes only the "files" lock, which a command
    holds just while it writes.
    """
    if dry_run or (machine.root and name == "files"):
        yield
        return
    # An image's folder is its own lock, so that no file is left in it.
    place = Path(machine.root or f"/run/kubeslice/{name}.lock")
    try:
        if machine.root:
            place.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(place, os.O_RDONLY) if machine.root else open_lock(place)
    except OSError as failure:
        raise unwritable(place, failure) from failure
    async with holding(descriptor, asyncio.get_running_loop().time() + DEFAULT_TIMEOUT_SECONDS, _BUSY):
        yield
