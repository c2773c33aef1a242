"""The command with which the installed units run kubeslice."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from kubeslice.boot.recording import on_node
from kubeslice.findings import Finding, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.arguments import StrPath


def find_program(executable: StrPath | None, root: Path) -> tuple[list[str], list[Finding]]:
    """The command as the node at `root` knows it, and the warnings about it."""
    program, *arguments = [os.fspath(executable)] if executable else _own_command()
    program, findings = on_node(program, root), []
    if not os.path.islink(place := root / program.lstrip("/")) and is_absent(place):
        fix = "put kubeslice there before the next boot, or name it with --executable"
        findings.append(
            warning("executable-missing", f"the units run {program}, but {place} is missing", fix)
        )
    return [program, *arguments], findings


def _own_command() -> list[str]:
    """How to run this kubeslice again. A link is kept, because its target may change in an upgrade."""
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "kubeslice")):
        if os.path.basename(script) == "kubeslice" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [script]
    return [sys.executable, "-m", "kubeslice"]
