"""Whether anyone but root can replace, or create, a file that root runs at boot."""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence

from kubeslice.errors import InputError
from kubeslice.formats.text import is_absent
from kubeslice.kernel.machine import Machine
from kubeslice.model.target import SEARCH_PATH

PATH_AT_BOOT = SEARCH_PATH.split(":")
# uvx and `pipx run` keep their environments in a user's cache.
_TEMPORARY_FOLDER = re.compile(r"/tmp|/var/tmp|/run|/dev/shm|/var/cache|.*/\.cache")
_FIRST_LINE = re.compile(r"#![ \t]*(?P<interpreter>/\S+)([ \t]+-\S+)*[ \t]*(?P<argument>\S*)")


def danger_of(file: str, machine: Machine) -> str | None:
    """Why `file`, a path on `machine`, may be another user's at the next boot. None if it cannot be.

    Whoever can write to a folder on the way to it, through any link, can replace it. It need not exist.
    """
    try:
        paths = list(machine.way_to(file))
    except InputError:
        return "its symbolic links form a loop"
    if folder := next(filter(_TEMPORARY_FOLDER.fullmatch, paths), None):
        return f"{folder} is a temporary folder, which may be emptied before the next boot"
    # The files of an image that an ordinary user builds are that user's until it is packed.
    top = _status(f"{machine.root}/")
    for path in paths:
        if top and _is_open_to_others(machine.root + path, top):
            return f"another user can write to {path}"
    return None


def danger_of_command(command: Sequence[str], machine: Machine) -> str | None:
    """The first danger to the files that a command names, or to the interpreter that its program asks for."""
    files = [word for word in command if os.path.isabs(word)]
    dangers = (danger_of(file, machine) for file in _with_interpreter(files, machine))
    return next(filter(None, dangers), None)


def missing_part_of(command: Sequence[str], machine: Machine) -> str | None:
    """The first file that a command names and that does not exist, or else its missing interpreter."""
    files = [word for word in command if os.path.isabs(word)]
    needed = itertools.islice(_with_interpreter(files, machine), len(files) + 1)
    return next((file for file in needed if is_absent(machine.locate(file))), None)


def _with_interpreter(files: Sequence[str], machine: Machine) -> Iterator[str]:
    yield from files
    if not files or not os.path.isfile(place := machine.locate(files[0])) or not os.access(place, os.R_OK):
        return
    with open(place, "rb") as program:
        line = _FIRST_LINE.match(os.fsdecode(program.readline(4096)))
    if not line:
        return
    yield line["interpreter"]
    if os.path.basename(line["interpreter"]) == "env":
        # env runs the first match in PATH, so each earlier folder counts even if it has no match today.
        for folder in PATH_AT_BOOT:
            yield (interpreter := os.path.join(folder, line["argument"]))
            if os.path.exists(machine.locate(interpreter)):
                break


def _is_open_to_others(place: str, top: os.stat_result) -> bool:
    status = _status(place)
    if status is None or stat.S_ISLNK(status.st_mode):
        return False  # Its folder decides who can put something there.
    if status.st_uid not in (0, top.st_uid) or status.st_mode & stat.S_IWOTH:
        return True
    # With an access control list, the group's bits are the most that any user or group in the list may do.
    return bool(status.st_mode & stat.S_IWGRP) and (status.st_gid not in (0, top.st_gid) or _has_acl(place))


def _status(place: str) -> os.stat_result | None:
    try:
        return os.stat(place) if place.endswith("/") else os.lstat(place)
    except OSError:
        return None


def _has_acl(place: str) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(place)
    except OSError:
        return False
