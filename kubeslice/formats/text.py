"""Reads files as text, in whichever encoding and with whichever line ends they were saved."""

from __future__ import annotations

import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kubeslice.errors import ApplyError, InputError, KubesliceError, UnavailableError
from kubeslice.findings import Place, error

STDIN = "-"
MAX_CONFIG_BYTES = 2**20
MAX_PODS_BYTES = 64 * 2**20

# A shell names the pipe of `<(...)` by its descriptor. Such a pipe has a writer, so it is safe to read.
OPEN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_NULL_DEVICE = os.makedev(1, 3)

_FIXES: dict[type, str] = {
    PermissionError: "run as a user who may read it",
    IsADirectoryError: "name a file in it, or give a directory of drop-ins with --config-dir",
}


def name_of(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def not_understood(place: str, cause: str, fix: str) -> InputError:
    return InputError(error("not-understood", cause, fix).at(Place(place)))


def past_limit(place: str, cause: str, fix: str = "check that this is the right file") -> InputError:
    return InputError(error("past-limit", cause, fix).at(Place(place)))


def unwritable(place: str | os.PathLike[str], failure: OSError) -> KubesliceError:
    cause = f"cannot write {place}: {failure.strerror}"
    if isinstance(failure, PermissionError):
        return UnavailableError(error("no-permission", cause, "run it as root"))
    return ApplyError(
        error("file-unwritable", cause, "make that folder writable, with space; then run it again")
    )


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as fault:
        cause = f"cannot be read: {getattr(fault, 'strerror', None) or fault}"
        fix = _FIXES.get(type(fault), "check the path")
        raise InputError(error("unreadable", cause, fix).at(Place(str(name_of(path))))) from fault


def refuse_special_file(path: str, status: os.stat_result) -> None:
    """Reading a FIFO or a device may never end. A link to /dev/null is the usual way to mask a file."""
    is_null = stat.S_ISCHR(status.st_mode) and status.st_rdev == _NULL_DEVICE
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) or is_null):
        kind = {stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}.get(stat.S_IFMT(status.st_mode))
        cause = f"cannot be read: it is {kind or 'a device'}"
        raise InputError(error("unreadable", cause, "put a regular file there").at(Place(str(path))))


def is_absent(path: str | os.PathLike[str]) -> bool:
    """False if in doubt, so that reading the file reports the error, and nothing falls back to defaults."""
    try:
        os.stat(path)
    except (OSError, ValueError) as fault:
        return isinstance(fault, (FileNotFoundError, NotADirectoryError))
    return False


def read_text(path: str, most_bytes: int = MAX_CONFIG_BYTES, *, allow_nul: bool = False) -> str:
    data = _read_bytes(path, most_bytes)
    # Replacing invalid bytes is safe: every value that matters is refused unless it is ASCII.
    text = data.decode(json.detect_encoding(data), "replace").removesuffix("\x1a")
    if "\0" in text and not allow_nul:
        raise not_text(name_of(path))
    # Joined files have byte order marks in the middle, and text from a web page has no-break spaces.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").replace("\u00a0", " ")


def read_verbatim(path: str, *, allow_nul: bool = False) -> str:
    """The text as systemd sees it, with nothing tidied up."""
    text = _read_bytes(path, MAX_CONFIG_BYTES).decode(errors="replace")
    if "\0" in text and not allow_nul:
        raise not_text(path)
    return text


def not_text(file: str) -> InputError:
    return not_understood(file, "it is not a text file", "give YAML, JSON or flags, as UTF-8")


def _read_bytes(path: str, most_bytes: int) -> bytes:
    with reading(path):
        if path == STDIN:
            data = sys.stdin.buffer.read(most_bytes + 1) if sys.stdin else b""
        else:
            if not os.fspath(path).startswith(OPEN_DESCRIPTORS):
                refuse_special_file(path, os.stat(path))
            with open(path, "rb") as file:
                data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise past_limit(name_of(path), f"it is larger than {most_bytes >> 20} MiB")
    return data


def files_below(directory: str, suffix: str, follow: Callable[[str], str] = str) -> list[str]:
    """In the kubelet's order: by name, entering each subdirectory where its name falls.

    `follow` resolves a symbolic link, if the folder belongs to a machine with another root.
    """
    files, pending = [], [(directory, True)]
    while pending:
        path, is_directory = pending.pop()
        if is_directory:
            with reading(path), os.scandir(path) as entries:
                below = [(entry.path, entry.is_dir(follow_symlinks=False)) for entry in entries]
            pending += sorted(below, reverse=True)
        elif path.endswith(suffix):
            files.append(follow(path) if os.path.islink(path) else path)
    return files
