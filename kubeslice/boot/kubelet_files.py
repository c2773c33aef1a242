"""The texts of the three files by which a kubelet gets kubeslice's settings.

The drop-in for its config holds the settings. The drop-in for its unit has systemd run kubeslice just before
each start. That run writes the flags file, from which systemd adds flags to the kubelet's command.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.boot.units import exec_word
from kubeslice.config.export import KubeletConfiguration
from kubeslice.kernel.files import read
from kubeslice.model.capacity import Capacity
from kubeslice.model.installed_files import FLAGS_FILE, MARK
from kubeslice.model.quantity import ceil_div

_HEADER = f"{MARK} It is written anew before each start of the kubelet.\n"
_SIZE_LINE = re.compile(r"(?m)^# For a machine of ([1-9]\d{0,5}) CPUs and ([1-9]\d{0,5})Gi\.$")


def config_drop_in(values: Mapping[str, Any], capacity: Capacity | None = None) -> str:
    """It notes the machine's size, so that a later boot can tell that the machine has grown."""
    size = ""
    if capacity:
        cpus, gibibytes = ceil_div(capacity.cpu_millis, 1000), ceil_div(capacity.memory_bytes, 2**30)
        size = f"# For a machine of {cpus} CPUs and {gibibytes}Gi.\n"
    return _HEADER + size + KubeletConfiguration(values).as_yaml()


NO_SETTINGS = config_drop_in({})


def size_noted_in(drop_in: str) -> dict[str, int]:
    size = _SIZE_LINE.search(drop_in)
    return {"cpu": int(size[1]), "memory": int(size[2]) * 2**30} if size else {}


def digest_of(drop_in: str) -> str:
    """It stands for the settings alone, without the comments. It is empty if there are none."""
    settings, nothing = (re.sub(r"(?m)^#.*\n", "", text) for text in (drop_in, NO_SETTINGS))
    return "" if settings == nothing else hashlib.sha256(settings.encode()).hexdigest()[:16]


def unit_drop_in(program: Sequence[str], path: str, command_line: str | None, start_seconds: int) -> str:
    """`command_line` is the unit's `ExecStart`, if flags can be added to it. `path` is this file's own."""
    # After `start_seconds`, systemd would give up the kubelet's whole start.
    deadline = ceil_div(start_seconds * 2, 3)
    prepare = f"timeout {deadline} {' '.join(map(exec_word, program))} apply --keep-going"
    lines = [
        "[Service]",
        f"ExecStartPre=-+rm -f {FLAGS_FILE}",
        f"ExecStartPre=-+{prepare} --before-kubelet -- {command_line or ''}".rstrip(),
    ]
    if command_line:
        # A reload can take running containers' GPUs away.
        withdraw = f"test -e {FLAGS_FILE} -o -e /dev/nvidiactl || {{ rm {path} && systemctl daemon-reload; }}"
        lines += [
            "# If kubeslice cannot run, nothing renews this copy, so go back to the unit's own command.",
            f"ExecStartPre=-+sh -c '{withdraw}'",
            f"EnvironmentFile=-{FLAGS_FILE}",
            "ExecStart=",
            f"ExecStart={command_line} $KUBESLICE_FLAGS",
        ]
    return _HEADER + "".join(f"{line}\n" for line in lines)


class Given(NamedTuple):
    """What one start of the kubelet was given."""

    invocation: str
    """systemd's ID of that start."""
    digest: str
    is_whole: bool
    """False if some settings were held back."""


def flags_file(flags: Sequence[str], given: Given) -> str:
    """The flags must hold no quote, backslash or $."""
    quoted = " ".join(f"'{flag}'" if " " in flag else flag for flag in flags)
    share = "all" if given.is_whole else "part"
    note = f"# Start {given.invocation} got {share} of the settings: {given.digest}."
    return f'{_HEADER}{note}\nKUBESLICE_FLAGS="{quoted}"\n'


def read_given(invocation: str) -> Given | None:
    """None if kubeslice took no part in that start of this machine's kubelet."""
    note = re.search(
        rf"(?m)^# Start {invocation} got (all|part) of the settings: (\w*)", read(FLAGS_FILE) or ""
    )
    return Given(invocation, note[2], note[1] == "all") if note and invocation else None
