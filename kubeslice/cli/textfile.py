"""The file from which node_exporter's textfile collector reads metrics."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from kubeslice.boot.textfile import why_foreign
from kubeslice.cli.output import say
from kubeslice.cli.prometheus import exposition, metric_lines
from kubeslice.cli.target import TargetOptions
from kubeslice.errors import KubesliceError
from kubeslice.findings import error
from kubeslice.formats.drafts import replace_file
from kubeslice.inputs.desired import Desired


def status_lines(desired: Desired, target: TargetOptions) -> list[str]:
    """The metrics of `status`. Empty if the node cannot be measured, so the check's result still stands."""
    from kubeslice.node_status import measure_status  # Most checks do not need the code that measures.

    try:
        return list(metric_lines(target.run(lambda on: measure_status(desired, on, 0))))
    except KubesliceError as failure:
        say(failure.findings)
        return []


def write_textfile(path: str, lines: Iterable[str]) -> bool:
    """Returns whether the file was written. If not, the old one stays, and its timestamp shows its age."""
    if foreign := why_foreign(path):
        say([foreign])
        return False
    try:
        replace_file(Path(path), exposition(lines))
    except OSError as failure:
        cause = f"--textfile: cannot write {path}: {failure.strerror}"
        say([error("file-unwritable", cause, "see that its folder exists, has room, and is writable")])
        return False
    return True
