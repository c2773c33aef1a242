"""A file is written as a draft and then renamed, so that a reader never finds only a part of it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

DRAFT_ENDING = "[0-9a-f]" * 8
"""The glob pattern for the last part of a draft's name."""


def draft_for(place: Path) -> Path:
    """A new hidden name beside `place`. Neither systemd, the kubelet nor node_exporter reads such a file."""
    return place.with_name(f".{place.name}.{os.urandom(4).hex()}")


def write_draft(draft: Path, content: bytes, mode: int = 0o644) -> None:
    # The folder may belong to another user, so no existing file or link is opened.
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)  # `check` and `status` read it without root, whatever the umask is.
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(place: Path, content: bytes) -> None:
    draft = draft_for(place)
    try:
        write_draft(draft, content)
        os.replace(draft, place)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
