"""The file from which node_exporter's textfile collector reads metrics."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from kubeslice.cli.output import say
from kubeslice.cli.prometheus import exposition, metric_lines
from kubeslice.cli.target import TargetOptions
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import error
from kubeslice.formats.drafts import replace_file
from kubeslice.formats.text import is_absent, read_text
from kubeslice.inputs.desired import Desired

_MOST_BYTES = 64 * 2**20


def status_lines(desired: Desired, target: TargetOptions) -> list[str]:
    """There are none if the node cannot be measured, and the check's own result still stands."""
    from kubeslice.node_status import measure_status  # Most checks do not need the code that measures.

    try:
        return list(metric_lines(target.run(lambda on: measure_status(desired, on, 0))))
    except KubesliceError as failure:
        say(failure.findings)
        return []


def write_textfile(path: str, lines: Iterable[str]) -> bool:
    """Returns whether it was written. If not, the earlier file stays, and its timestamp shows its age."""
    if reason := _why_foreign(path):
        cause = f"--textfile: {reason}, so it is left as it is"
        say([error("foreign-file", cause, "name a file of its own, such as kubeslice.prom in that folder")])
        return False
    try:
        replace_file(Path(path), exposition(lines))
    except OSError as failure:
        cause = f"--textfile: cannot write {path}: {failure.strerror}"
        say([error("file-unwritable", cause, "see that its folder exists, has room, and is writable")])
        return False
    return True


def _why_foreign(path: str) -> str | None:
    """An empty file is nobody's. A folder is left to the write, which fails and says why."""
    if is_absent(path) or Path(path).is_dir():
        return None
    try:
        text = read_text(path, _MOST_BYTES, allow_nul=True)
    except InputError as failure:
        return failure.findings[0].message
    # After a crash, a file may hold only zero bytes.
    is_free = not text.strip("\0 \t\n") or re.search(r"(?m)^(# HELP )?kubeslice_", text)
    return None if is_free else f"{path} holds no metrics of kubeslice's"
