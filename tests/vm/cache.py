"""The cache folder, and the file locks through which test processes share it."""

from __future__ import annotations

import fcntl
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def folder() -> Path:
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubeslice"
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def lock_one_of(*names: str) -> Iterator[None]:
    """Hold whichever of these locks is free first. The kernel frees it if the process dies."""
    announced = False
    while True:
        for name in names:
            with (folder() / f"{name}.lock").open("w") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        if not announced:
            print(f"waiting for another process to free {' or '.join(names)}", file=sys.stderr)
            announced = True
        time.sleep(0.5)


def entry(name: str, recipe: object) -> Path:
    return folder() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, made once for each recipe and never seen half done."""
    path = entry(name, recipe)
    if not path.exists():
        with lock_one_of(name):
            if not path.exists():
                print(f"building {path}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=folder(), prefix="building-") as scratch:
                    result = Path(scratch, "result")
                    result.mkdir()
                    build(result)
                    result.rename(path)
    return path
