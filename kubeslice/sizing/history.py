"""/var/lib/kubeslice/history.jsonl, to which the timer adds a sample.

This is a stored format: every later release must read what is written here. Each line is a whole JSON
object with its version, so that damage costs only the lines that it touches.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import operator
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from kubeslice.errors import InputError
from kubeslice.findings import Finding, warning
from kubeslice.formats.drafts import replace_file
from kubeslice.formats.text import is_absent, read_text, read_verbatim, refuse_special_file, unwritable
from kubeslice.kernel.machine import Machine
from kubeslice.model.samples import KINDS, WINDOW_SECONDS, Sample, Use

HISTORY = "/var/lib/kubeslice/history.jsonl"
VERSION = 1
MOST_BYTES = 2**20
_KEPT_BYTES = 768 * 2**10  # This holds more than the two weeks that count, at a sample every 15 minutes.
_LARGEST_NUMBER = 2**63
_CLOCK_ERROR_SECONDS = 3600
_FIELDS_OF_NODE = operator.itemgetter(*(field for field in Sample._fields if field not in KINDS))
_FIELDS_OF_USE = operator.itemgetter(*Use._fields)


class NodeHistory(NamedTuple):
    samples: list[Sample]
    """One machine's samples, oldest first."""
    times: list[float | None]
    """When each sample was taken, by that machine's clock, which may have been wrong."""


class _Line(NamedTuple):
    sample: Sample
    time: float | None


def read_node_history(
    machine: Machine, seconds: float = WINDOW_SECONDS
) -> tuple[list[Sample], list[Finding]]:
    """The samples of this machine's last `seconds`. A history that cannot be read counts as none."""
    history, findings = read_node_history_with_times(machine, seconds)
    return history.samples, findings


def read_node_history_with_times(
    machine: Machine, seconds: float = WINDOW_SECONDS
) -> tuple[NodeHistory, list[Finding]]:
    try:
        path = machine.locate(HISTORY)
        # Damage to the first bytes must not be mistaken for another encoding.
        text = "" if is_absent(path) else read_verbatim(path, allow_nul=True)
    except InputError as failure:
        cause = f"the history is not used: {failure.findings[0].message}"
        fix = "delete it, and the timer starts a new one"
        return NodeHistory([], []), [warning("history-damaged", cause, fix)]
    bad_lines: list[int] = []
    # Every sample here counts as this machine's, even one that has an earlier host name.
    return _last(seconds, _newest_first(text, bad_lines)), _damage(path, bad_lines)


def read_history(path: str) -> tuple[list[NodeHistory], list[Finding]]:
    """One history for each machine in a file. The file may be the joined histories of many machines."""
    bad_lines: list[int] = []
    boots: dict[tuple[str, str], list[_Line]] = {}
    for line in _newest_first(read_text(path, 64 * MOST_BYTES, allow_nul=True), bad_lines):
        boots.setdefault((line.sample.node, line.sample.boot), []).append(line)
    machines: list[list[_Line]] = []
    # For each name: the machine that has it, and the last line of that machine's earliest boot so far.
    known: dict[str, tuple[list[_Line], _Line]] = {}
    for (name, _), boot in boots.items():
        # Copies that were made on different days overlap, and may have been joined in any order.
        boot.sort(key=lambda line: line.sample.uptime, reverse=True)
        # Many machines are called localhost. Boots that ran at the same time are not those of one machine.
        if name in known and _came_before(boot[0], known[name][1]):
            lines = known[name][0]
        else:
            machines.append(lines := [])
        lines += boot
        known[name] = lines, boot[0]
    histories = [_last(WINDOW_SECONDS, lines) for lines in machines]
    return histories, _damage(path, bad_lines)


def _newest_first(text: str, bad_lines: list[int]) -> Iterator[_Line]:
    """A sample that is repeated counts once. The number of each damaged line is added to `bad_lines`."""
    lines, seen = text.split("\n"), set()
    while lines:
        written = lines.pop()
        if line := _parse(written):
            if line.sample not in seen:
                seen.add(line.sample)
                yield line
        elif written.strip():
            bad_lines.append(len(lines) + 1)


def _last(seconds: float, newest_first: Iterable[_Line]) -> NodeHistory:
    samples: list[Sample] = []
    times, covered = [], 0.0
    for sample, taken in newest_first:
        covered += samples[-1].observed_since(sample) if samples else 0
        if covered > seconds:
            break
        samples.append(sample)
        times.append(taken)
    return NodeHistory(samples[::-1], times[::-1])


def _came_before(last: _Line, of_later_boot: _Line) -> bool:
    if last.time is None or of_later_boot.time is None:
        return False
    return last.time <= of_later_boot.time - of_later_boot.sample.uptime + _CLOCK_ERROR_SECONDS


def _damage(path: str, bad_lines: Sequence[int]) -> list[Finding]:
    if not bad_lines:
        return []
    count = f"{len(bad_lines)} line{'s' * (len(bad_lines) > 1)}"
    cause = f"{path}:{bad_lines[-1]}: passed over {count} without a whole sample of version {VERSION}"
    return [warning("history-damaged", cause, "do nothing, unless a newer kubeslice wrote the file")]


def append_sample(machine: Machine, sample: Sample) -> str:
    """Returns the file's path."""
    path, line = machine.locate(HISTORY), format_samples([sample]).encode()
    folder = os.path.dirname(path)
    try:
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
            os.chmod(folder, 0o755)  # `status` reads the history without root, whatever the umask was.
        with contextlib.ExitStack() as cleanup:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _append(path, line)
    except BlockingIOError:
        pass  # Another process is recording a sample right now.
    except OSError as failure:
        raise unwritable(path, failure) from failure
    return path


def format_samples(samples: Iterable[Sample]) -> str:
    """The samples as lines. `time` says only how old a sample is, and durations come from `uptime`."""
    head = {"version": VERSION, "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    records = (
        {**head, **sample._asdict(), **{kind: sample.use(kind)._asdict() for kind in KINDS}}
        for sample in samples
    )
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _append(path: str, line: bytes) -> None:
    if not is_absent(path):
        refuse_special_file(path, os.stat(path))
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


def _parse(line: str) -> _Line | None:
    try:
        # After a crash, a file can have a run of zero bytes where the last lines should be.
        record: Any = json.loads(line.lstrip("\0"))
        node, boot, uptime, *counts = _FIELDS_OF_NODE(record)
        kube, system = _FIELDS_OF_USE(record["kube"]), _FIELDS_OF_USE(record["system"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    numbers = (*counts, *kube, *system)
    is_whole = (
        record.get("version") == VERSION
        and isinstance(node, str)
        and isinstance(boot, str)
        and type(uptime) in (int, float)
        and 0 <= uptime < _LARGEST_NUMBER
        and set(map(type, numbers)) == {int}
        and min(numbers) >= 0
        and max(numbers) < _LARGEST_NUMBER
    )
    sample = Sample._make((node, boot, uptime, *counts, Use._make(kube), Use._make(system)))
    return _Line(sample, _time_of(record)) if is_whole and sample.cpu_millis and sample.memory_bytes else None


def _time_of(record: Any) -> float | None:
    try:
        return datetime.fromisoformat(record["time"].replace("Z", "+00:00")).timestamp()
    except (ValueError, KeyError, AttributeError, OverflowError):
        return None
