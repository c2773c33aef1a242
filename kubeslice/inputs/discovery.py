"""Where to look when no file is named. Discovery finds paths, and never fails on what a file holds."""

from __future__ import annotations

import re
from collections.abc import Callable

import attrs

from kubeslice.config.file_kinds import Source
from kubeslice.config.flags import Flag
from kubeslice.errors import InputError
from kubeslice.findings import Finding
from kubeslice.formats.text import is_absent, read_text
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.record import RECORDED_INPUT, read_record
from kubeslice.kernel.machine import Machine

OWN_CONFIG = "/etc/kubeslice/config.yaml"
# kubeadm has already merged instance-config.yaml into config.yaml.
KUBEADM_FILES = ("/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env")
KUBEADM_EXTRA_ARGS = ("/etc/default/kubelet", "/etc/sysconfig/kubelet")
USUAL_FILES = (OWN_CONFIG, *KUBEADM_FILES, *KUBEADM_EXTRA_ARGS)


@attrs.frozen
class Found:
    inputs: Inputs
    """Its paths can be opened from here."""
    record: str | None = None
    """The path of the installed record, if it was read."""
    absent: tuple[str, ...] = ()
    """Paths in the record that do not exist."""
    unreadable: tuple[Finding, ...] = ()


def discover(named: Inputs, machine: Machine) -> Found:
    """The named input, on top of the machine's own. A named file replaces all of the machine's own."""
    if named.files:
        return Found(named)
    try:
        recorded = read_record(machine)
    except InputError as failure:
        return attrs.evolve(_with_usual_files(Found(named), machine), unreadable=failure.findings)
    if not recorded:
        return _with_usual_files(Found(named), machine)
    found = follow_record(recorded, machine, named)
    return attrs.evolve(found, record=machine.locate(RECORDED_INPUT))


def follow_record(
    recorded: Inputs,
    machine: Machine,
    named: Inputs | None = None,
    locate: Callable[[str], str] | None = None,
) -> Found:
    """The input that a record stands for today. `locate` says where to open each of its paths."""
    named, locate = named or Inputs(), locate or machine.locate
    files = [locate(path) for path in recorded.files]
    directory = locate(recorded.config_dir) if recorded.config_dir and not named.config_dir else None
    absent = tuple(path for path in (*files, directory) if path and is_absent(path))
    present = attrs.evolve(
        recorded,
        files=tuple(path for path in files if path not in absent),
        config_dir=None if directory in absent else directory,
    )
    found = Found(named.on_top_of(present), absent=absent)
    return found if recorded.files else _with_usual_files(found, machine)


def _with_usual_files(found: Found, machine: Machine) -> Found:
    def present(*paths: str) -> tuple[str, ...]:
        return tuple(path for path in map(machine.locate, paths) if not is_absent(path))

    directory = found.inputs.config_dir
    files = present(OWN_CONFIG)
    if not files and present(*KUBEADM_FILES):
        config, *flag_files = KUBEADM_FILES
        with_flags = tuple(filter(_may_hold_flags, present(*flag_files, *KUBEADM_EXTRA_ARGS)))
        files = present(config) + with_flags
        flags = (flag for path in with_flags for flag in _readable_flags(path))
        folders = [machine.locate(flag.value) for flag in flags if flag.name == "config-dir" and flag.value]
        directory = directory or (folders[-1] if folders else None)
    return attrs.evolve(found, inputs=attrs.evolve(found.inputs, files=files, config_dir=directory))


def _may_hold_flags(path: str) -> bool:
    """Packages ship environment files that hold only a comment or an empty variable."""
    try:
        return bool(re.search(r"(?m)^[^#\n]*--", read_text(path)))
    except InputError:
        return True  # Reading it as input reports the fault.


def _readable_flags(path: str) -> list[Flag]:
    try:
        return Source(path).flags
    except InputError:
        return []
