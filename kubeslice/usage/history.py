"""/var/lib/kubeslice/history.jsonl, to which the timer adds a sample.

This is a stored format: every later release must read what is written here. Each line is a whole JSON
object with its version, so that damage costs only the lines that it touches.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from kubeslice.errors import InputError
from kubeslice.findings import Finding, warning
from kubeslice.formats.drafts import replace_file
from kubeslice.formats.text import is_absent, read_text, read_verbatim, unwritable
from kubeslice.kernel.machine import Machine
from kubeslice.model.samples import KINDS, WINDOW_SECONDS, Sample, Use

HISTORY = "/var/lib/kubeslice/history.jsonl"
VERSION = 1
MOST_BYTES = 2**20
_KEPT_BYTES = 768 * 2**10  # This holds more than the two weeks that count, at a sample every 15 minutes.
_LARGEST_NUMBER = 2**63


class History(NamedTuple):
    by_node: dict[str, list[Sample]]
    """Each node's samples, oldest first."""
    findings: list[Finding]


def read_own_history(machine: Machine, seconds: float = WINDOW_SECONDS) -> tuple[list[Sample], list[Finding]]:
    """The samples of this machine's last `seconds`. A history that cannot be read counts as none."""
    path = machine.locate(HISTORY)
    try:
        # Damage to the first bytes must not be taken for the sign of another encoding.
        text = "" if is_absent(path) else read_verbatim(path, allow_nul=True)
    except InputError as failure:
        cause = f"the history is not used: {failure.findings[0].message}"
        return [], [warning("history-damaged", cause, "delete it, and the timer starts a new one")]
    # The file is this machine's, even if the machine has had another name.
    history = _parse_history(text, path, seconds, is_one_node=True)
    return next(iter(history.by_node.values()), []), history.findings


def read_history(path: str) -> History:
    """A copy of a history, or the joined histories of many nodes."""
    return _parse_history(
        read_text(path, 64 * MOST_BYTES, allow_nul=True), path, WINDOW_SECONDS, is_one_node=False
    )


def _parse_history(text: str, path: str, seconds: float, *, is_one_node: bool) -> History:
    newest_first: dict[str, list[Sample]] = {}
    covered: dict[str, float] = {}
    bad_lines = []
    for number, line in reversed(list(enumerate(text.split("\n"), 1))):
        if not (sample := _parse(line)):
            bad_lines += [number] * bool(line.strip())
            continue
        node = "" if is_one_node else sample.node
        samples = newest_first.setdefault(node, [])
        covered[node] = covered.get(node, 0) + (samples[-1].observed_since(sample) if samples else 0)
        if covered[node] <= seconds:
            samples.append(sample)
        elif is_one_node:
            break
    findings = []
    if bad_lines:
        count = f"{len(bad_lines)} line{'s' * (len(bad_lines) > 1)}"
        cause = f"{path}:{bad_lines[-1]}: passed over {count} without a whole sample of version {VERSION}"
        findings.append(
            warning("history-damaged", cause, "none is needed, unless a newer kubeslice wrote it")
        )
    return History({node: samples[::-1] for node, samples in newest_first.items()}, findings)


def append_sample(machine: Machine, sample: Sample) -> str:
    """Returns the file's path."""
    path, line = machine.locate(HISTORY), format_samples([sample]).encode()
    folder = os.path.dirname(path)
    try:
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
            os.chmod(folder, 0o755)  # `status` reads the history without root, whatever the umask was.
        with contextlib.ExitStack() as cleanup:
            lock = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _append(path, line)
    except BlockingIOError:
        pass  # Another process is recording this very moment.
    except OSError as failure:
        raise unwritable(path, failure) from failure
    return path


def format_samples(samples: Iterable[Sample]) -> str:
    """The time is there for people. Nothing is worked out from it."""
    head = {"version": VERSION, "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    records = (
        {**head, **sample._asdict(), **{kind: sample.use(kind)._asdict() for kind in KINDS}}
        for sample in samples
    )
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _append(path: str, line: bytes) -> None:
    with open(path, "a+b") as file:
        os.fchmod(file.fileno(), 0o644)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 1))
        if file.read(1) not in (b"", b"\n"):
            line = b"\n" + line  # The last write was cut short.
        if size + len(line) < MOST_BYTES:
            file.write(line)
            return
        file.seek(size - _KEPT_BYTES)
        kept = file.read().partition(b"\n")[2]
    replace_file(Path(path), kept + line)


def _parse(line: str) -> Sample | None:
    try:
        # After a crash, a file can have a run of zero bytes where the last lines should be.
        record: Any = json.loads(line.lstrip("\0"))
        uses: dict[str, Any] = {kind: Use(*(record[kind][field] for field in Use._fields)) for kind in KINDS}
        sample = Sample(*(uses.get(field) or record[field] for field in Sample._fields))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    node, boot, uptime, *counts, kube, system = sample
    is_whole = (
        record.get("version") == VERSION
        and isinstance(node, str)
        and isinstance(boot, str)
        and type(uptime) in (int, float)
        and 0 <= uptime < _LARGEST_NUMBER
        and all(type(count) is int and 0 <= count < _LARGEST_NUMBER for count in (*counts, *kube, *system))
    )
    return sample if is_whole and sample.cpu_millis and sample.memory_bytes else None
