"""Turns the arguments of `install` into the record for boot, and reads what that record asks for today."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import attrs

from kubeslice.boot.kubelet_route import can_add_flags
from kubeslice.boot.record import Record
from kubeslice.config.arguments import Inputs, is_map_flag, map_entries
from kubeslice.config.layers import Layers, read_files
from kubeslice.config.merge import merge
from kubeslice.config.settings import BY_FLAG
from kubeslice.errors import InputError, RefusedError, bad_argument
from kubeslice.findings import Finding, error, errors_in, warning
from kubeslice.formats.text import STDIN, is_absent
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.discovery import KUBESLICE_CONFIG, follow_record
from kubeslice.inputs.evaluate import evaluate
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.daemons import find_daemon_cgroup_faults
from kubeslice.model.disk_limits import NO_DISK_LIMITS
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.fit import find_faults
from kubeslice.model.installed_files import RECORD_COPY, RECORDED_INPUT

# An image has no capacity yet, but a preset needs some machine to size for. Nothing is checked against it.
_ANY_MACHINE = {"cpu": "8", "memory": "32Gi", "pid": "4194304"}
# The build machine may be a node itself, and its copies of these say nothing about the image.
_USUAL_INPUT_FILES = {
    KUBESLICE_CONFIG,
    *(path for known in DISTRIBUTIONS for path in (known.config, known.config_dir, *known.flag_files)),
}


def path_on_node(path: str, root: Path) -> str:
    """The absolute path that the node will know, whether or not it was typed with `root` before it."""
    absolute = Path(os.path.abspath(path))
    for prefix in (root, os.path.realpath(root)):
        if absolute.is_relative_to(prefix):
            return str("/" / absolute.relative_to(prefix))
    return str(absolute)


def earlier_record(node: NodeState) -> tuple[Record | None, list[Finding]]:
    """The installed record. A lost record is an error, since going on would drop the node's settings."""
    installed = node.installed
    if installed.record:
        cause = f"{RECORDED_INPUT} was lost or damaged, and is restored from {RECORD_COPY}"
        return installed.record, [warning("record-damaged", cause, "")] if node.stored.faults else []
    if installed.has_units or installed.kubelet_drop_in:
        cause = f"{RECORDED_INPUT} is lost or damaged, and there is no copy of it"
        raise RefusedError(error("record-damaged", cause, "give the whole input again, with --replace"))
    return None, []


def add_to_recorded(typed: Inputs, earlier: Inputs | None, root: Path) -> Inputs:
    if any(path == STDIN or path.startswith(("/dev/", "/proc/")) for path in typed.files):
        cause = "standard input or a pipe cannot be read again at boot"
        raise bad_argument(cause, f"save it as {KUBESLICE_CONFIG}, and give that")
    machine, base = Machine.at(root), earlier or Inputs()
    files = tuple(path_on_node(path, root) for path in typed.files)
    if files and earlier and not earlier.files and not is_absent(machine.locate(KUBESLICE_CONFIG)):
        # Keep config.yaml in the record, since it is not looked for once a file is named.
        base = attrs.evolve(base, files=(KUBESLICE_CONFIG,))
    if files:
        # A flag wins over every file, so a recorded flag would override the files that are named now.
        named = merge(Layers(), [], read_files([machine.locate(path) for path in files]))
        base = attrs.evolve(base, flags=_without_keys(base, named.provenance.origins))
    config_dir = path_on_node(typed.config_dir, root) if typed.config_dir else None
    inputs = attrs.evolve(typed, files=files, config_dir=config_dir).on_top_of(base)
    if inputs.disk_limits == NO_DISK_LIMITS:
        inputs = attrs.evolve(inputs, disk_limits=None)
    return attrs.evolve(inputs, adds_to_kubelet=base.adds_to_kubelet or typed.has_config or not earlier)


def _without_keys(inputs: Inputs, keys: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
    """The flags, less the named settings and entries, such as `maxPods` or `kubeReserved.cpu`."""
    flags = []
    for name, text in inputs.flags:
        key = BY_FLAG[name].key if name in BY_FLAG else None
        if is_map_flag(name):
            kept = [entry for item, entry in map_entries(text).items() if f"{key}.{item}" not in keys]
            flags += [(name, ",".join(kept))] if kept else []
        elif key not in keys:
            flags.append((name, text))
    return tuple(flags)


def with_kubelet_drop_in(inputs: Inputs, path: str) -> Inputs:
    if inputs.config_dir:
        cause = "--config-dir would hide the kubelet's own drop-ins, on which --configure-kubelet builds"
        raise bad_argument(cause, "give those files with --config instead, and add --replace")
    return attrs.evolve(inputs, kubelet_drop_in=path, adds_to_kubelet=True)


def evaluate_recorded(inputs: Inputs, node: NodeState, *, is_image: bool) -> tuple[Desired, list[Finding]]:
    """What boot would read today, and the warnings about it. Raises `InputError` if it has faults."""
    findings, machine = [], node.machine

    def locate(path: str) -> str:
        place = machine.locate(path)
        # An image builder may keep the config outside the image until a later step.
        if is_absent(place) and not is_absent(path) and path not in _USUAL_INPUT_FILES:
            cause = f"{path} was read from this machine, but is not in {machine.root}"
            findings.append(warning("input-outside-root", cause, f"copy it to {place}"))
            return path
        return place

    sized = attrs.evolve(inputs, capacity={**_ANY_MACHINE, **inputs.capacity}) if is_image else inputs
    desired = evaluate(node, follow_record(sized, node, Inputs(), locate), inputs)
    findings += desired.settings.findings if is_image else find_faults(desired.tree)
    if errors_in(findings):
        raise InputError(*findings)
    # Moving the daemons is what makes a literal cgroup path wrong, so `install` warns of it.
    can_follow = can_add_flags(desired.kubelet) and not inputs.kubelet_drop_in
    stale = find_daemon_cgroup_faults(desired.settings, are_moved=True, can_follow=can_follow)
    return desired, [*findings, *(fault.with_severity("warning") for fault in stale)]
