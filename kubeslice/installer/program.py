"""The command with which the installed units run kubeslice. Only root may be able to change what it runs."""

from __future__ import annotations

import glob
import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import zipimport
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kubeslice.boot.trust import PATH_AT_BOOT, danger_of, danger_of_command
from kubeslice.boot.units import PROGRAM_COPY
from kubeslice.config.arguments import StrPath
from kubeslice.errors import RefusedError
from kubeslice.findings import Finding, error, info, warning
from kubeslice.formats.text import is_absent, reading
from kubeslice.installer.recording import path_on_node
from kubeslice.installer.zip_application import running_files, zipped
from kubeslice.kernel.machine import Machine

_USUAL_PLACE = "/usr/local/bin/kubeslice"
_THIS_MACHINE = Machine()
_TRIAL_SECONDS = 120
# The imported modules load every library. sys.path is printed before any site's .pth files have run.
_TRIAL = """
import json, site, sys
print(json.dumps([sys.path, site.getsitepackages()]))
sys.path.insert(0, sys.argv[1])
import kubeslice.cli, kubeslice.kubelet.runtimes, kubeslice.provisioning, kubeslice.systemd.dbus_library
"""


class Program(NamedTuple):
    command: list[str]
    """The command as the node knows it."""
    copy: bytes | None
    """What has to be written to `PROGRAM_COPY`, if the command runs that copy."""
    findings: list[Finding]


def choose_program(executable: StrPath | None, root: Path) -> Program:
    """What the units of the node at `root` run. Raises `RefusedError` if nothing is safe to run.

    It may try out Pythons, which blocks for about a second each.
    """
    machine = Machine.at(root)
    if executable:
        command = [path_on_node(os.fspath(executable), root)]
    elif machine.root:
        command = _command_for_image(root)
    else:
        return _program_for_this_node()
    danger = danger_of_command(command, machine)
    if not danger and not machine.root and _is_this_program(command[0]):
        danger = _danger_of_running_code()
    if danger:
        fix = "name a program that only root can write with --executable"
        if not machine.root:
            fix = "leave out --executable, and the units run a copy that only root can write"
        raise _refusal(f"the units would run {command[-1]} as root, but {danger}", fix)
    # If the command names `PROGRAM_COPY`, that file has to stay installed.
    is_copy = PROGRAM_COPY in command and os.path.isfile(machine.locate(PROGRAM_COPY))
    copy = Path(machine.locate(PROGRAM_COPY)).read_bytes() if is_copy else None
    return Program(command, copy, list(_find_missing(command, machine)))


def _command_for_image(root: Path) -> list[str]:
    here = _command_for_this_program(root)
    command = _on_node(here, root)
    # A path from outside the image, such as one in a user's home, probably has the same owner on the node.
    is_unsafe = danger_of_command(command, Machine.at(root)) or (
        command == _on_node(here, Path("/")) and danger_of_command(command, _THIS_MACHINE)
    )
    return [_USUAL_PLACE] if is_unsafe else command


def _program_for_this_node() -> Program:
    command, archive = _on_node(_command_for_this_program(Path("/")), Path("/")), _archive()
    danger = danger_of_command(command, _THIS_MACHINE) or _danger_of_running_code()
    if not danger and archive != PROGRAM_COPY:
        return Program(command, None, [])
    if obstacle := danger_of(PROGRAM_COPY, _THIS_MACHINE):
        cause = f"the units would run {PROGRAM_COPY} as root, but {obstacle}"
        raise _refusal(cause, "let only root write to that path, with chown and chmod")
    with reading(archive or command[0]):
        if archive:
            copy = Path(archive).read_bytes()
        else:
            copy = zipped({name: file.read_bytes() for name, file in running_files()})
    if not (python := _find_python(copy)):
        cause = f"the units cannot run this kubeslice as root, since {danger or 'it is a copy'}"
        cause += ", and no Python that only root can write is able to run a copy of it"
        fix = "install the distribution's Python 3.9 or later, and run kubeslice.pyz with that"
        raise _refusal(cause, fix)
    cause = f"the units run a copy of kubeslice, {PROGRAM_COPY}, since {danger}"
    notes = [info("executable-unsafe", cause, "install again after an upgrade, to renew the copy")]
    return Program([*python, PROGRAM_COPY], copy, notes if danger else [])


def _command_for_this_program(root: Path) -> list[str]:
    """How to run this kubeslice again. A link is kept, because its target may change in an upgrade."""
    if archive := _archive():
        if root != Path("/"):  # An image has its own Python.
            return [archive] if os.access(archive, os.X_OK) else [sys.executable, archive]
        # The Python comes first, since SELinux lets systemd run no file that came from a home folder.
        python = shutil.which("python3", path=os.pathsep.join(PATH_AT_BOOT))
        return [python if python and os.path.samefile(python, sys.executable) else sys.executable, archive]
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "kubeslice")):
        if os.path.basename(script) == "kubeslice" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [script]
    return [sys.executable, "-m", "kubeslice"]


def _on_node(command: Sequence[str], root: Path) -> list[str]:
    program, *arguments = command
    return [
        path_on_node(program, root),
        *(path_on_node(word, root) if "/" in word else word for word in arguments),
    ]


def _archive() -> str | None:
    """The path of kubeslice.pyz, if this code comes from it."""
    loader = __spec__.loader
    return os.path.abspath(loader.archive) if isinstance(loader, zipimport.zipimporter) else None


def _is_this_program(file: str) -> bool:
    return os.path.realpath(file) in map(os.path.realpath, _command_for_this_program(Path("/")))


def _danger_of_running_code() -> str | None:
    """A safe script is of no use if another user can change what it imports."""
    files = [sys.executable, sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if not _archive():
        sources = [file for _, file in running_files()]
        files += map(str, [*sources, *sorted({file.with_name("__pycache__") for file in sources})])
    return _first_danger(files)


def _first_danger(files: Iterable[str]) -> str | None:
    return next(filter(None, (danger_of(file, _THIS_MACHINE) for file in files)), None)


def _find_python(application: bytes) -> list[str] | None:
    """The first Python that only root can change, and that can run `application`.

    It is tried out, because the libraries in a copy were installed for this Python and may not suit another.
    """
    # The distribution's python3 comes first, since it keeps its name in an upgrade.
    patterns = [
        f"{folder}/python3{ending}" for ending in ("", ".9", ".[1-9][0-9]") for folder in PATH_AT_BOOT
    ]
    pythons = [python for pattern in patterns for python in sorted(glob.glob(pattern))]
    with tempfile.NamedTemporaryFile(suffix=".pyz") as file:
        file.write(application)
        file.flush()
        for python in (*pythons, os.path.realpath(sys.executable)):
            if not danger_of_command([python], _THIS_MACHINE) and (command := _try_python(python, file.name)):
                return command
    return None


def _try_python(python: str, application: str) -> list[str] | None:
    try:
        trial = [python, "-I", "-S", "-c", _TRIAL, application]
        done = subprocess.run(trial, capture_output=True, check=True, timeout=_TRIAL_SECONDS)
        standard_library, sites = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    if _first_danger(standard_library):
        return None
    # Python runs a site's .pth files at its start. On an older Debian, the group staff may write to one site.
    return [python, "-S"] if _first_danger(sites) else [python]


def _find_missing(command: Sequence[str], machine: Machine) -> Iterator[Finding]:
    for file in filter(os.path.isabs, command):
        if is_absent(place := machine.locate(file)):
            fix = "put kubeslice there before the next boot, or name it with --executable"
            yield warning("executable-missing", f"the units run {file}, but {place} is missing", fix)


def _refusal(cause: str, fix: str) -> RefusedError:
    return RefusedError(error("executable-unsafe", cause, fix))
