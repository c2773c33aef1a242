"""Keeps `install --textfile` and `check --textfile` from replacing another program's metrics."""

from __future__ import annotations

import os
import re

from kubeslice.errors import InputError
from kubeslice.findings import Finding, error
from kubeslice.formats.text import is_absent, read_text

_MOST_BYTES = 64 * 2**20


def why_foreign(path: str) -> Finding | None:
    """An error if the file is another program's. A folder passes, since the write will fail and say why."""
    if is_absent(path) or os.path.isdir(path):
        return None
    try:
        text = read_text(path, _MOST_BYTES, allow_nul=True)
    except InputError as failure:
        reason = failure.findings[0].message
    else:
        # After a crash, a file may hold only zero bytes.
        if not text.strip("\0 \t\n") or re.search(r"(?m)^(# HELP )?kubeslice_", text):
            return None
        reason = f"{path} holds another program's metrics"
    cause = f"--textfile: {reason}, so it is left as it is"
    return error(
        "foreign-file", cause, "name a file for kubeslice alone, such as kubeslice.prom in that folder"
    )
