"""Reading and writing the kernel's small text files."""

from __future__ import annotations

import errno
import os

from kubeslice.formats.text import reading, refuse_special_file

# Reading an open file fails with ENODEV once its cgroup is removed, and with ESRCH once its process exits.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH, errno.EOPNOTSUPP, errno.EACCES)
# These mean that the file itself is faulty. Other errors are raised as they are, for the caller to handle.
_UNREADABLE = (errno.ELOOP, errno.EISDIR, errno.ENXIO, errno.EIO, errno.ENAMETOOLONG)


def read(path: str) -> str | None:
    """The file's text, or None if the file is absent or this user may not read it."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            refuse_special_file(path, os.fstat(descriptor))
            data = b""
            while chunk := os.read(descriptor, 65536):
                data += chunk
        finally:
            os.close(descriptor)
    except OSError as failure:
        if failure.errno in _ABSENT:
            return None
        if failure.errno in _UNREADABLE:
            with reading(path):
                raise
        failure.filename = path
        raise
    return data.decode(errors="replace").strip()


def read_number(path: str) -> int | None:
    text = read(path)
    return int(text) if text and text.isdigit() else None


def write(path: str, text: str) -> None:
    # O_CREAT is left out, so that a wrong path fails instead of creating a file.
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
