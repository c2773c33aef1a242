"""Asks the node's own kubelet for its version, and whether it knows its flags and gates.

This is the only place that runs a kubelet. It runs only the program that this machine's own unit names, and
only with arguments that make it exit before it does anything.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.inputs.node_kubelet import NodeKubelet, find_node_kubelet
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import NO_CONFIG
from kubeslice.model.kubelet_versions import find_version
from kubeslice.model.parsed_settings import KubeletVersion

DEADLINE_SECONDS = 15.0
_NOBODY: Mapping[str, Any] = {"user": 65534, "group": 65534, "extra_groups": []}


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
        return cls(command.program, min(timeout, DEADLINE_SECONDS)) if is_known else None

    def version(self) -> KubeletVersion | None:
        return find_version(self._run(["--version"]).output)

    def parse_flags(self, arguments: Sequence[str]) -> Answer:
        """The kubelet parses every flag before it prints its version. It does not look at the gates."""
        harmless = [word for word in arguments if word != "--" and not word.startswith("--version")]
        return self._run(["--version", *harmless])

    def refusal_of_gates(self, gates: Mapping[str, bool]) -> str | None:
        """The kubelet sets its gates and then loads its config, so it gets a config that cannot be loaded."""
        listed = ",".join(f"{name}={str(is_on).lower()}" for name, is_on in gates.items())
        output = self._run([NO_CONFIG, f"--feature-gates={listed}"]).output
        refusal = re.search(r'failed to set feature gates[^:]*: (.*?)"?$', output, re.MULTILINE)
        return refusal[1] if refusal else None

    def _run(self, arguments: Sequence[str]) -> Answer:
        command = [self.path, *arguments]
        if os.geteuid() == 0:
            # As nobody it can do no harm. Only a program that root alone may run is run as root.
            with contextlib.suppress(PermissionError):
                return run_program(command, self.timeout, **_NOBODY)
        return run_program(command, self.timeout)


def node_kubelet_version(machine: Machine) -> KubeletVersion | None:
    """None if the machine has no kubelet, or if it gives no answer."""
    program = None if machine.root else KubeletProgram.of(find_node_kubelet(machine))
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return program.version() if program else None
    return None


def run_program(command: Sequence[str], timeout: float, **how: Any) -> Answer:
    """At the deadline, the program is killed together with any children."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        cwd="/",
        env={"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
        start_new_session=True,
        **how,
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
