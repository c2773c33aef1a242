"""The texts of the three files by which a kubelet gets kubeslice's settings.

The drop-in for its config holds the settings. The drop-in for its unit has systemd run kubeslice just before
each start. That run writes the flags file, from which systemd adds flags to the kubelet's command.
"""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.boot.units import exec_word
from kubeslice.config.export import KubeletConfiguration
from kubeslice.config.flags import as_flag
from kubeslice.config.settings import FLAG_ONLY
from kubeslice.kernel.files import read
from kubeslice.model.capacity import Capacity
from kubeslice.model.installed_files import FLAGS_FILE, MARK
from kubeslice.model.quantity import ceil_div

_HEADER = f"{MARK} It is written anew before each start of the kubelet.\n"
_SIZE_LINE = re.compile(r"(?m)^# For a machine of ([1-9]\d{0,5}) CPUs and ([1-9]\d{0,5})Gi\.$")
# A key for this setting would be a fault in the kubelet's config, so it stands there as a comment.
_RUNTIME_CGROUPS_LINE = re.compile(r"(?m)^# The kubelet takes this only as a flag: (--runtime-cgroups=.*)$")


def config_drop_in(values: Mapping[str, Any], capacity: Capacity | None = None) -> str:
    """A comment in it gives the machine's size, so that a later boot can tell that the machine has grown."""
    size = ""
    if capacity:
        cpus, gibibytes = ceil_div(capacity.cpu_millis, 1000), ceil_div(capacity.memory_bytes, 2**30)
        size = f"# For a machine of {cpus} CPUs and {gibibytes}Gi.\n"
    keys = {key: value for key, value in values.items() if key not in FLAG_ONLY}
    flags = [as_flag(key, values[key]).text for key in values.keys() & {"runtimeCgroups"}]
    return _HEADER + size + KubeletConfiguration(keys, flags=flags).as_yaml()


NO_SETTINGS = config_drop_in({})


def size_noted_in(drop_in: str) -> dict[str, int]:
    size = _SIZE_LINE.search(drop_in)
    return {"cpu": int(size[1]), "memory": int(size[2]) * 2**30} if size else {}


def flags_noted_in(drop_in: str) -> list[str]:
    return _RUNTIME_CGROUPS_LINE.findall(drop_in)


def digest_of(drop_in: str) -> str:
    """A hash of the drop-in's settings, without its comments. Empty if it has no settings."""
    settings, nothing = (re.sub(r"(?m)^#.*\n", "", text) for text in (drop_in, NO_SETTINGS))
    return "" if settings == nothing else hashlib.sha256(settings.encode()).hexdigest()[:16]


def unit_drop_in(program: Sequence[str], path: str, command_line: str | None, start_seconds: int) -> str:
    """`command_line` is the unit's `ExecStart`, if flags can be added to it. `path` is the drop-in's path."""
    # After `start_seconds`, systemd would give up the kubelet's whole start.
    deadline = ceil_div(start_seconds * 2, 3)
    prepare = f"timeout {deadline} {' '.join(map(exec_word, program))} apply --keep-going"
    lines = [
        "[Service]",
        f"ExecStartPre=-+rm -f {FLAGS_FILE}",
        f"ExecStartPre=-+{prepare} --before-kubelet -- {command_line or ''}".rstrip(),
    ]
    if command_line:
        withdraw = f"test -e {FLAGS_FILE} || {_withdrawal(path)}"
        lines += [
            "# If kubeslice cannot run, nothing renews this copy, so go back to the unit's own command.",
            f"ExecStartPre=-+sh -c '{withdraw}'",
            f"EnvironmentFile=-{FLAGS_FILE}",
            "ExecStart=",
            f"ExecStart={command_line} $KUBESLICE_FLAGS",
        ]
    return _HEADER + "".join(f"{line}\n" for line in lines)


def parting_drop_in(path: str, command_line: str, runtime_cgroup: str, unit_files: Sequence[bytes]) -> str:
    """The drop-in that `uninstall` leaves, so that --runtime-cgroups names the slice that holds the runtime.

    The runtime's own cgroup would not do, since systemd no longer accounts for its memory there.
    It works without kubeslice, and deletes itself once the runtime moves or the kubelet's unit changes.
    """
    checksum = hashlib.sha256(b"".join(unit_files)).hexdigest()
    show, runtime = "systemctl show --value --property", posixpath.basename(runtime_cgroup)
    files = f"{show} FragmentPath,DropInPaths %n | xargs -n 1 | grep -v kubeslice"
    is_needed = f"{show} ControlGroup {runtime} | grep -qx {runtime_cgroup}"
    is_current = f"{files} | xargs cat | sha256sum | grep -q {checksum}"
    return (
        f"{MARK} `uninstall` left it, since {runtime} moves back only at the next reboot.\n"
        "[Service]\n"
        f"ExecStartPre=-+sh -c '{is_needed} && {is_current} || {_withdrawal(path)}'\n"
        "ExecStart=\n"
        f"ExecStart={command_line} --runtime-cgroups={posixpath.dirname(runtime_cgroup)}\n"
    )


def _withdrawal(path: str) -> str:
    """Shell commands that give the starting kubelet its unit's own command again."""
    # A reload can take running containers' GPUs away.
    return f"test -e /dev/nvidiactl || {{ rm {path} && systemctl daemon-reload; }}"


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
