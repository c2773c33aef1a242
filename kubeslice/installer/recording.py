"""Turns the input of `install` into the record for boot, and checks what that record asks for today."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection
from pathlib import Path

import attrs

from kubeslice.boot.files import Installation
from kubeslice.boot.units import Timer
from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import Finding, errors_in, warning
from kubeslice.formats.text import STDIN, is_absent
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.discovery import OWN_CONFIG, follow_record
from kubeslice.inputs.resolve import read_settings, resolve
from kubeslice.kernel.machine import Machine
from kubeslice.model.daemons import find_daemon_cgroup_faults
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.fit import find_faults

# An image has no capacity yet, but a preset needs some machine to size for. Nothing is checked against it.
_ANY_MACHINE = {"cpu": "8", "memory": "32Gi", "pid": "4194304"}
# The build machine may be a node itself, and its copies of these say nothing about the image.
_NODES_OWN_FILES = {
    OWN_CONFIG,
    *(path for known in DISTRIBUTIONS for path in (known.config, known.config_dir, *known.flag_files)),
}


def on_node(path: str, root: Path) -> str:
    """The absolute path that the node will know, whether or not it was typed with `root` before it."""
    absolute = Path(os.path.abspath(path))
    for prefix in (root, os.path.realpath(root)):
        if absolute.is_relative_to(prefix):
            return str("/" / absolute.relative_to(prefix))
    return str(absolute)


def to_record(typed: Inputs, installed: Installation) -> Inputs:
    """Without files of its own, `typed` adds to the earlier record, as it does for every other command."""
    if any(path == STDIN or path.startswith(("/dev/", "/proc/")) for path in typed.files):
        cause = "standard input or a pipe cannot be read again at boot"
        raise bad_argument(cause, f"save it as {OWN_CONFIG}, and give that")
    record = attrs.evolve(
        typed,
        files=tuple(on_node(path, installed.root) for path in typed.files),
        config_dir=on_node(typed.config_dir, installed.root) if typed.config_dir else None,
    )
    return record.on_top_of(installed.record) if installed.record and not typed.files else record


def with_kubelet_drop_in(record: Inputs, path: str) -> Inputs:
    if record.config_dir:
        cause = "--config-dir would hide the kubelet's own drop-ins, on which --configure-kubelet builds"
        raise bad_argument(cause, "give those files with --config instead")
    return attrs.evolve(record, kubelet_drop_in=path, adds_to_kubelet=True)


def resolve_record(record: Inputs, root: Path, *, is_image: bool) -> tuple[Desired, list[Finding]]:
    """What boot would read today, and the warnings about it. Raises `InputError` if it has faults."""
    machine, findings = Machine.at(root), []

    def locate(path: str) -> str:
        place = machine.locate(path)
        # An image builder may keep the config outside the image until a later step.
        if is_absent(place) and not is_absent(path) and path not in _NODES_OWN_FILES:
            cause = f"{path} was read from this machine, but is not in {root}"
            findings.append(warning("input-outside-root", cause, f"copy it to {place}"))
            return path
        return place

    settings = read_settings(follow_record(record, machine, locate=locate), record, machine)
    desired = resolve(settings, root=root, capacity={**_ANY_MACHINE, **record.capacity} if is_image else None)
    findings += desired.settings.findings if is_image else find_faults(desired.tree())
    if errors_in(findings):
        raise InputError(*findings)
    # Moving the daemons is what makes a literal cgroup path wrong, so this is the time to say it.
    stale = (fault.with_severity("warning") for fault in find_daemon_cgroup_faults(desired.settings))
    return desired, [*findings, *stale]


def find_dropped_options(
    installed: Installation, record: Inputs, services: Collection[str], timer: Timer | None
) -> list[Finding]:
    """A warning that names what the present installation has, and the new one lacks."""
    kept = {option.partition("=")[0] for option in record.as_arguments()}
    earlier = installed.record.as_arguments() if installed.record else ()
    dropped = [option for option in earlier if option.partition("=")[0] not in kept]
    dropped += [f"--service={name}" for name in installed.services if name not in services]
    stays = {
        "--configure-kubelet": record.kubelet_drop_in,
        "--timer": timer,
        "--textfile": timer and timer.textfile,
    }
    dropped += [option for option in installed.options if not stays[option.partition("=")[0]]]
    cause = f"naming a config file replaces the whole installation, so this drops {shlex.join(dropped)}"
    return [warning("installed-lifted", cause, "to keep them, install again with them")] if dropped else []
