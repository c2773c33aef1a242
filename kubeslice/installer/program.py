"""The command with which the installed units run kubeslice."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
import zipimport
from collections.abc import Iterator, Sequence
from pathlib import Path

from kubeslice.findings import Finding, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.arguments import StrPath
from kubeslice.installer.recording import on_node
from kubeslice.kernel.machine import Machine

_PATH_AT_BOOT = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/run", "/dev/shm")


def find_program(executable: StrPath | None, root: Path) -> tuple[list[str], list[Finding]]:
    """The command as the node at `root` knows it, and the warnings about it."""
    program, *arguments = [os.fspath(executable)] if executable else _own_command(root)
    command = [on_node(program, root), *(on_node(word, root) if "/" in word else word for word in arguments)]
    files = [word for word in command if os.path.isabs(word)]
    if missing := list(_find_missing(files, root)):
        return command, missing
    if not executable and root == Path("/") and not _archive():
        files.append(str(Path(__file__).parents[1]))  # The script imports the package from there.
    return command, _find_unsafe(files, Machine.at(root))


def _own_command(root: Path) -> list[str]:
    """How to run this kubeslice again. A link is kept, because its target may change in an upgrade."""
    if archive := _archive():
        # Its first line asks for python3, which at boot may be absent or too old. An image has its own.
        python = shutil.which("python3", path=_PATH_AT_BOOT)
        has_python = root != Path("/") or (python and os.path.samefile(python, sys.executable))
        return [archive] if has_python and os.access(archive, os.X_OK) else [sys.executable, archive]
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "kubeslice")):
        if os.path.basename(script) == "kubeslice" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [script]
    return [sys.executable, "-m", "kubeslice"]


def _archive() -> str | None:
    """The path of kubeslice.pyz, if this code comes from it."""
    loader = __spec__.loader
    return os.path.abspath(loader.archive) if isinstance(loader, zipimport.zipimporter) else None


def _find_missing(files: Sequence[str], root: Path) -> Iterator[Finding]:
    for file in files:
        if not os.path.islink(place := root / file.lstrip("/")) and is_absent(place):
            fix = "put kubeslice there before the next boot, or name it with --executable"
            yield warning("executable-missing", f"the units run {file}, but {place} is missing", fix)


def _find_unsafe(files: Sequence[str], machine: Machine) -> list[Finding]:
    for file in files:
        if danger := _danger_of(file, machine):
            fix = "put it where only root can write, as in /usr/local/bin, and install again"
            return [warning("executable-unsafe", f"the units run {file} as root, but {danger}", fix)]
    return []


def _danger_of(file: str, machine: Machine) -> str | None:
    """Whoever can write to a folder above the file, or above its link's target, can replace it."""
    real = machine.locate(file).removeprefix(machine.root) if machine.root else os.path.realpath(file)
    paths = [str(path) for end in (Path(file), Path(real)) for path in (end, *end.parents)]
    if folder := next((path for path in paths if path in _TEMPORARY_FOLDERS), None):
        return f"{folder} is a temporary folder, which may be emptied before the next boot"
    # The files of an image that an ordinary user builds are that user's until it is packed.
    owners = (0, os.stat(machine.root or "/").st_uid)
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(machine.locate(path))
            if status.st_uid not in owners or status.st_mode & stat.S_IWOTH:
                return f"another user can write to {path}"
    return None
