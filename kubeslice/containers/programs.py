"""Find a program, and check that the kernel will run it.

This is checked beforehand, because systemd reports a failed `execve` as status 203, which a program may also
exit with. A shell and `env` would even run a file of unknown format as a shell script.
"""

from __future__ import annotations

import functools
import glob
import os
import re
import shutil
import struct
from typing import IO

from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import error, quoted

_MOST_INTERPRETERS = 5
_ELF = b"\x7fELF"
_PT_INTERP = 3
# For 32-bit and 64-bit ELF files: the fields that locate the table of segments, and those of one segment.
_ELF_LAYOUTS = {1: ("=28xI10xHH", "=II8xI"), 2: ("=32xQ14xHH", "=I4xQ16xQ")}


def cannot_start(program: str, reason: str) -> InputError:
    cause = f"{quoted(program)} cannot be started: {reason}"
    return InputError(error("cannot-start", cause, "check argv, cwd, the user and the PATH in env"))


def tool(name: str) -> str:
    """The path of a system program. The container's PATH is never searched for it."""
    path = shutil.which(name, path="/usr/bin:/bin")
    if not path:
        cause = f"this container is started by way of {name}, which is not in /usr/bin or /bin"
        raise RefusedError(error("cannot-start", cause, "install coreutils and util-linux"))
    return path


def locate(program: str, cwd: str | None, search_path: str) -> str:
    for folder in [""] if "/" in program else search_path.split(":"):
        path = os.path.join(folder, program)
        path = path if path.startswith("/") else os.path.join(cwd or os.getcwd(), path)
        if _is_executable(path):
            if reason := _format_fault(path):
                raise cannot_start(program, reason)
            return path
    raise cannot_start(program, "there is no such program, or it is not executable")


def _is_executable(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _format_fault(path: str) -> str | None:
    for _ in range(_MOST_INTERPRETERS):
        try:
            with open(path, "rb") as file:
                script = re.match(rb"#![ \t]*([^ \t\n\0]+)", file.read(256))
                interpreter = script[1] if script else _loader_of(file)
        except OSError:  # A program can be run without being readable.
            return None
        except (ValueError, OverflowError, struct.error):
            return "Exec format error: it is not a program for this machine, and has no #! line"
        path = os.fsdecode(interpreter)
        if path and not _is_executable(path):
            return f"its interpreter {quoted(path)} is missing, or is not executable"
        if not script:
            return None
    return "its #! lines form a loop"


def _loader_of(file: IO[bytes]) -> bytes:
    """The dynamic loader of an ELF program, if it needs one. Raises ValueError for any other file."""
    head = os.pread(file.fileno(), 64, 0)
    if not head.startswith(_ELF) or len(head) < 52 or head[4] not in _ELF_LAYOUTS:
        raise ValueError
    is_native = head[18:20] == _native_machine()
    if not is_native and glob.glob("/proc/sys/fs/binfmt_misc/qemu-*"):
        return b""  # QEMU runs the programs of other machines, and finds their loaders by itself.
    if not is_native and head[4] != 1:  # A 64-bit kernel may also run 32-bit programs.
        raise ValueError
    header, segment = _ELF_LAYOUTS[head[4]]
    table, size, count = struct.unpack_from(header, head)
    for index in range(count):
        entry = os.pread(file.fileno(), size, table + index * size)
        kind, offset, length = struct.unpack_from(segment, entry)
        if kind == _PT_INTERP:
            return os.pread(file.fileno(), min(length, 4096), offset).partition(b"\0")[0]
    return b""


@functools.cache
def _native_machine() -> bytes:
    with open("/proc/self/exe", "rb") as python:
        return python.read(20)[18:]
