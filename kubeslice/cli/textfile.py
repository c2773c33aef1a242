"""The file from which node_exporter's textfile collector reads metrics."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterable, Iterator

from kubeslice.cli.output import say
from kubeslice.cli.prometheus import exposition, failed_check_lines
from kubeslice.errors import ApplyError, InputError
from kubeslice.findings import error, quoted


def parse_textfile(path: str | None) -> str | None:
    """The ending also keeps a slip of the hand from replacing a config file or a device."""
    if path is not None and not path.endswith(".prom"):
        cause = f"--textfile: {quoted(path)} does not end in .prom, so node_exporter would not read it"
        raise InputError(error("bad-value", cause, "name a file such as kubeslice.prom in the collector's folder"))
    return path


def write_textfile(path: str, lines: Iterable[str]) -> None:
    """The collector reads only *.prom, so it never sees the draft."""
    folder, name = os.path.split(path)
    leftovers = [path]  # Old metrics that cannot be replaced are deleted, since they may no longer be true.
    try:
        descriptor, draft = tempfile.mkstemp(prefix=f".{name}.", suffix=".draft", dir=folder or ".")
        leftovers.append(draft)
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)
            file.write(exposition(lines))
        os.replace(draft, path)
    except OSError as failure:
        for leftover in leftovers:
            with contextlib.suppress(OSError):
                os.unlink(leftover)
        cause = f"--textfile: cannot write {path}: {failure.strerror}"
        fix = "see that its folder exists, has room, and can be written by this user"
        raise ApplyError(error("file-unwritable", cause, fix)) from failure


@contextlib.contextmanager
def recording_failure(path: str) -> Iterator[None]:
    """If the block does not finish, the file says that the check failed."""
    # systemd ends a check that takes too long with SIGTERM.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException:
        try:
            write_textfile(path, failed_check_lines())
        except ApplyError as failure:
            say(failure.findings)
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
