"""From input that has been read to `Desired`. All that it knows of the node comes from `NodeState`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from kubeslice.config.arguments import Inputs, is_map_flag
from kubeslice.config.flags import IGNORE_KEY, Flag
from kubeslice.config.merge import merge
from kubeslice.config.settings import Settings, changed
from kubeslice.config.validation import parse_settings
from kubeslice.findings import Finding, errors_in, info, warning
from kubeslice.inputs.amounts import filled_in
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.discovery import Source, read_source
from kubeslice.inputs.node_state import NodeState
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults
from kubeslice.model.tree import SliceTree

if TYPE_CHECKING:
    from kubeslice.kubelet.node_kubelet import NodeKubelet


def evaluate(node: NodeState, source: Source, typed: Inputs | None = None) -> Desired:
    """Faults are returned in `errors` and not raised, since `check` and `--keep-going` go on."""
    written = merged_settings(source, node)
    desired = on_node(written, node, source.options)
    if written.kubelet_cgroups or written.runtime_cgroups:
        from kubeslice.inputs.daemon_cgroups import following_daemons  # Few runs need the kubelet's route.

        corrected = following_daemons(written, source, desired.settings.daemons.slice, node)
        if corrected is not written:
            desired = on_node(corrected, node, source.options)
    return attrs.evolve(desired, typed=typed, kubelet=source.kubelet)


def as_kubelet_has_it(kubelet: NodeKubelet, node: NodeState, options: Inputs) -> Desired:
    """What this kubelet's input alone says. Of `options`, only the capacity and the ignored keys count."""
    ignored = tuple(flag for flag in options.flags if flag[0] == IGNORE_KEY)
    source = read_source(Inputs(flags=ignored, capacity=options.capacity), node.machine, kubelet)
    written = merged_settings(source, node)
    written = changed(written, provenance=attrs.evolve(written.provenance, is_complete=True))
    return attrs.evolve(on_node(written, node, source.options), kubelet=kubelet)


def kubelets_input(desired: Desired) -> Desired | None:
    """What the node's kubelet has, kubeslice's settings included. None until its input is there."""
    kubelet = desired.node.configured_kubelet
    if (
        not kubelet
        or kubelet.absent
        or not (kubelet.has_config or kubelet.command or kubelet.layers.unreadable)
    ):
        return None
    return as_kubelet_has_it(kubelet, desired.node, desired.options)


def merged_settings(source: Source, node: NodeState | None = None) -> Settings:
    """The settings, unchecked. With a `node`, its runtime can overrule the kubelet's cgroup driver."""
    options = source.options
    by_key = bool(source.kubelet) and options.adds_to_kubelet
    flags = [Flag(name, value, adds=by_key and is_map_flag(name)) for name, value in options.flags]
    settings = merge(
        source.layers, flags, version=node.stated_version if node else None, on_top=source.on_top
    )
    if options.kubelet_drop_in and options.protect:
        # A kubelet that enforces a reservation overwrites its protection, so it is told not to.
        enforced = [word for word in settings.enforce_node_allocatable if "-reserved" not in word]
        if len(enforced) < len(settings.enforce_node_allocatable):
            settings = changed(settings, enforce_node_allocatable=enforced or ["none"])
    absent = (
        info("input-absent", f"{path} does not exist yet; until it does, no existing limit is changed")
        for path in source.absent
    )
    read = settings.provenance
    provenance = attrs.evolve(
        read,
        files=((source.record,) if source.record else ()) + read.files,
        findings=(*absent, *read.findings),
        unreadable=source.unreadable + read.unreadable,
        is_complete=source.is_complete,
    )
    settings = changed(settings, protect=options.protect, provenance=provenance)
    # k0s and MicroK8s bring their own runtime, so the machine's says nothing about them.
    may_be_overruled = settings.cgroup_driver == "cgroupfs" and not source.layers.distribution.has_own_runtime
    return (
        _with_runtimes_driver(settings)
        if may_be_overruled and node and node.runtime_sets_driver
        else settings
    )


def on_node(written: Settings, node: NodeState, options: Inputs, capacity: Capacity | None = None) -> Desired:
    """Fill in the amounts that depend on the machine, and work out the slices."""
    is_assumed = not capacity and node.assumes_capacity(options.capacity)
    if is_assumed:
        cause = f"{node.machine.root} is an image, whose size is unknown: this machine's is shown, "
        cause += "and the reservations are not checked against it"
        fix = "pass --capacity cpu=4,memory=16Gi with the node's size"
        written = _with_finding(written, warning("capacity-unknown", cause, fix))
    capacity = capacity or node.capacity(options.capacity, str(written.root_dir))
    written = filled_in(written, options, capacity)
    settings = attrs.evolve(
        parse_settings(written),
        daemons_kind=options.daemons_kind,
        kubelet_version=node.stated_version,
        is_capacity_assumed=is_assumed,
    )
    left_behind = node.daemons_left_behind if settings.protect else frozenset()
    page_size = node.machine.page_size
    tree = SliceTree(settings, capacity, node.cgroup_version, page_size, node.cgroup_options, left_behind)
    return Desired(
        node=node, options=options, written=written, tree=tree, errors=errors_in(find_faults(tree))
    )


def _with_runtimes_driver(settings: Settings) -> Settings:
    cause = "'cgroupfs' is ignored from kubelet 1.31, which takes the systemd driver from containerd 2"
    ignored = warning("driver-ignored", cause, "set cgroupDriver: systemd")
    settings = _with_finding(settings, ignored.at(settings.provenance.place("cgroupDriver")))
    return changed(settings, cgroup_driver="systemd")


def _with_finding(settings: Settings, finding: Finding) -> Settings:
    provenance = attrs.evolve(settings.provenance, findings=(*settings.provenance.findings, finding))
    return changed(settings, provenance=provenance)
