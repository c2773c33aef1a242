"""Reading and writing the kernel's small text files."""

from __future__ import annotations

import errno
import os

# ENODEV is what an open file gives once its cgroup is gone, ESRCH once its process is.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH, errno.EOPNOTSUPP, errno.EACCES)


def read(path: str) -> str | None:
    """The file's text, or None if the kernel does not give it, or not to this user."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = b""
            while chunk := os.read(descriptor, 65536):
                data += chunk
        finally:
            os.close(descriptor)
    except OSError as failure:
        if failure.errno in _ABSENT:
            return None
        raise
    return data.decode(errors="replace").strip()


def read_number(path: str) -> int | None:
    text = read(path)
    return int(text) if text and text.isdigit() else None


def write(path: str, text: str) -> None:
    # Without O_CREAT, so that a wrong path fails instead of leaving a file.
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
