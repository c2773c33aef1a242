"""Asks a kubelet for its version, and whether its input is valid.

This is the only place that runs a kubelet. It runs only the program that this machine's own unit or the user
names, never as root, and only with arguments that make it exit before it does anything.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kubeslice.kernel.processes import INVALID_FLAGS
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.kubelet_versions import CONFIG_DIR_VARIABLE, find_version
from kubeslice.model.parsed_settings import KubeletVersion
from kubeslice.model.target import SEARCH_PATH

DEADLINE_SECONDS = 15.0
_NOBODY = 65534
_PATH = {"PATH": SEARCH_PATH}


class Answer(NamedTuple):
    status: int
    output: str


class KubeletProgram(NamedTuple):
    """Its methods raise `OSError` or `subprocess.TimeoutExpired` if there is no answer."""

    path: str
    timeout: float = DEADLINE_SECONDS

    @classmethod
    def of(cls, kubelet: NodeKubelet | None, timeout: float = DEADLINE_SECONDS) -> KubeletProgram | None:
        """None for an image, and for a wrapper script, which might start the kubelet whatever it is given."""
        command = kubelet.command if kubelet and not kubelet.machine.root else None
        if not command or not command.is_certain or not command.program.startswith("/"):
            return None
        is_known = command.kind == "kubelet" or command.distribution.takes_kubelet_arg
        is_known = is_known and posixpath.basename(command.program) == command.kind
        return cls(command.program, timeout) if is_known else None

    def version(self) -> KubeletVersion | None:
        return find_version(self._run(["--version"]).output)

    def validate(self, kubelet: NodeKubelet, arguments: Sequence[str]) -> Answer:
        """Run the kubelet on copies of its files. The answer names the original files."""
        layers, locate = kubelet.layers, kubelet.machine.locate
        planned = {locate(path): text.encode() for path, text in kubelet.planned_files.items()}
        drop_ins = sorted({*layers.drop_in_files, *planned}, key=lambda file: file.split("/"))
        with tempfile.TemporaryDirectory(prefix="kubeslice-") as scratch:
            folder = Path(scratch, "drop-ins")
            folder.mkdir()
            originals = {folder / f"{number:05}.conf": file for number, file in enumerate(drop_ins)}
            paths = [f"--config-dir={folder}"] if layers.has_config_dir else []
            if layers.config_file:
                originals[Path(scratch, "config")] = layers.config_file
                paths.append(f"--config={scratch}/config")
            for copy, file in originals.items():
                copy.write_bytes(planned[file] if file in planned else Path(file).read_bytes())
            for place in (folder.parent, folder, *originals) if os.geteuid() == 0 else ():
                os.chown(place, _NOBODY, _NOBODY)
            variables = kubelet.service.environment
            allowed = {name: value.text for name, value in variables.items() if name == CONFIG_DIR_VARIABLE}
            # A last flag that lacks its value swallows the first invalid flag, and the second remains.
            status, output = self._run([*paths, *_without_files(arguments), *INVALID_FLAGS], allowed)
        for copy, file in originals.items():
            output = output.replace(str(copy), file)
        return Answer(status, output)

    def _run(self, arguments: Sequence[str], variables: Mapping[str, str] = {}) -> Answer:
        how: dict[str, Any] = {"env": {**_PATH, **variables}}
        if os.geteuid() != 0 or not os.access(self.path, os.X_OK):
            return run_program([self.path, *arguments], self.timeout, **how)
        how.update(user=_NOBODY, group=_NOBODY, extra_groups=[])
        with contextlib.suppress(PermissionError):
            return run_program([self.path, *arguments], self.timeout, **how)
        # Only root may run it where it is.
        with tempfile.TemporaryDirectory(prefix="kubeslice-") as scratch:
            copy = shutil.copy(self.path, scratch)
            for place in (scratch, copy):
                os.chmod(place, 0o755)
            return run_program([copy, *arguments], self.timeout, **how)


def _without_files(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        name, has_value, _ = word.replace("_", "-").partition("=")
        if name not in ("--config", "--config-dir"):
            yield word
        elif not has_value:
            next(words, None)


def run_program(command: Sequence[str], timeout: float, **how: Any) -> Answer:
    """At the deadline, the program is killed together with any children."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        cwd="/",
        start_new_session=True,
        **{"env": _PATH, **how},
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return Answer(process.returncode, output)


def last_error(log: str) -> str | None:
    """The last line with which a kubelet or k3s gave up, or else its last error, without the log's prefix."""
    fatal = (
        r"command failed|Failed to start|^F\d{4} |^Error: |^panic: |level=fatal|Failed (at step|to load env)"
    )
    for pattern in (fatal, r"^E\d{4} |level=error"):
        if lines := [line for line in log.splitlines() if re.search(pattern, line)]:
            return re.sub(r'^[EF]\d{4} [^\]]*\] ("command failed" err=)?', "", lines[-1])
    return None
