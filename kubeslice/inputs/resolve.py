"""The one way from input to `Desired`. Every command and public function takes it once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from kubeslice.config.arguments import Inputs, StrPath, is_map_flag
from kubeslice.config.flags import IGNORE_KEY, Flag
from kubeslice.config.layers import Layers, read_files
from kubeslice.config.merge import merge
from kubeslice.config.settings import Settings, changed
from kubeslice.config.validation import parse_settings
from kubeslice.errors import bad_argument
from kubeslice.findings import errors_in, info, quoted, warning
from kubeslice.inputs.amounts import filled_in
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.discovery import Found, discover
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.fit import find_faults
from kubeslice.model.parsed_settings import KubeletVersion, Provenance
from kubeslice.model.tree import SliceTree

if TYPE_CHECKING:
    from kubeslice.kubelet.node_kubelet import NodeKubelet


def resolve(
    source: Inputs | Settings | None,
    *,
    root: StrPath = "",
    capacity: Mapping[str, object] | None = None,
    allow_image: bool = False,
    kubelet_version: KubeletVersion | None = None,
) -> Desired:
    """`Inputs` are completed by discovery and read. None stands for the kubelet's defaults, with no config.

    Faults of the config are returned in `errors` and not raised, since `check` and `--keep-going` go on.
    With `allow_image`, a `root` that has no size of its own is given this machine's.
    """
    machine = Machine.at(root)
    if isinstance(source, Inputs):
        found = discover(source, machine)
        written = read_settings(found, source, machine, kubelet_version)
        desired = resolve(written, root=root, capacity=capacity, allow_image=allow_image)
        return attrs.evolve(desired, kubelet=found.kubelet, is_nodes_own=source == Inputs())
    if isinstance(source, Settings):
        written = source
    elif source is None:
        written = Settings(provenance=Provenance(is_complete=False))
    else:
        cause = f"the config is {quoted(source)}, not a NodeConfig"
        raise bad_argument(cause, "pass load_config(path) or NodeConfig(...)")
    overrides = {**written.provenance.capacity, **(capacity or {})}
    if not (allow_image and machine.is_image):
        return on_machine(written, machine, machine.capacity(overrides, kubelet_dir=str(written.root_dir)))
    if not overrides.keys() >= {"cpu", "memory"}:
        cause = (
            f"{machine.root} is an image, whose size is unknown: this machine's is shown, "
            "and the reservations are not checked against it"
        )
        assumed = warning("capacity-unknown", cause, "pass --capacity cpu=4,memory=16Gi with the node's size")
        findings = (*written.provenance.findings, assumed)
        written = with_provenance(written, findings=findings, is_capacity_assumed=True)
    own = attrs.evolve(Machine().capacity(), hugepages={})
    return on_machine(written, machine, own.overridden(overrides))


def on_machine(written: Settings, machine: Machine, capacity: Capacity) -> Desired:
    """The second half of `resolve`, for a caller who already has the settings and the capacity."""
    written = filled_in(written, capacity)
    settings = parse_settings(written)
    # No error depends on the cgroup version, so either one will do here.
    errors = errors_in(find_faults(SliceTree(settings, capacity, 2)))
    return Desired(written=written, settings=settings, machine=machine, capacity=capacity, errors=errors)


def read_settings(
    found: Found, typed: Inputs, machine: Machine | None = None, version: KubeletVersion | None = None
) -> Settings:
    """The merged settings, unchecked. Their provenance holds the rest of the input, and every fault.

    With a `machine`, its runtime is looked at too, since that can overrule the kubelet's cgroup driver.
    """
    follow = (machine or Machine()).follow
    inputs, layers = found.inputs, _layers_of(found, follow)
    added = [path for path in inputs.files if found.kubelet and path not in layers.files]
    by_key = bool(found.kubelet) and inputs.adds_to_kubelet
    flags = [Flag(name, value, adds=by_key and is_map_flag(name)) for name, value in inputs.flags]
    settings = merge(layers, flags, version=version, on_top=read_files(added))
    if inputs.kubelet_drop_in and inputs.protect:
        # A kubelet that enforces a reservation overwrites its protection, so it is told not to.
        enforced = [word for word in settings.enforce_node_allocatable if "-reserved" not in word]
        if len(enforced) < len(settings.enforce_node_allocatable):
            settings = attrs.evolve(settings, enforce_node_allocatable=enforced or ["none"])
    absent = (
        info("input-absent", f"{path} does not exist yet; until it does, no existing limit is changed")
        for path in found.absent
    )
    read = settings.provenance
    # k0s and MicroK8s bring their own runtime, so the machine's says nothing about them.
    may_be_overruled = settings.cgroup_driver == "cgroupfs" and not layers.distribution.has_own_runtime
    provenance = attrs.evolve(
        read,
        files=((found.record,) if found.record else ()) + read.files,
        findings=(*absent, *read.findings),
        unreadable=found.unreadable + read.unreadable,
        is_complete=found.has_config and not found.absent,
        arguments=typed.as_arguments(),
        capacity=inputs.capacity,
        preset=inputs.preset,
        fills_in=inputs.fills_in,
        filled_memory=inputs.filled_memory,
        daemons_kind=inputs.daemons_kind if layers.distribution.may_be_moved else "system",
        disk_limits=inputs.disk_limits,
        kubelet_version=version,
        kubelet_drop_in=inputs.kubelet_drop_in,
        ignored_keys=tuple(value for name, value in inputs.flags if name == IGNORE_KEY),
        runtime_sets_driver=bool(machine and may_be_overruled and _runtime_sets_driver(machine)),
    )
    return attrs.evolve(settings, protect=inputs.protect, provenance=provenance)


def _layers_of(found: Found, follow: Callable[[str], str]) -> Layers:
    """The kubelet's input if it counts, and otherwise the named files."""
    inputs, kubelet = found.inputs, found.kubelet_input
    layers = kubelet.layers if kubelet else read_files([follow(path) for path in inputs.files])
    if inputs.config_dir:
        # The named folder takes the place of the kubelet's drop-ins, and of nothing else.
        replaced = set(layers.drop_in_files if kubelet else ()) - {layers.config_file}
        layers = layers.without(lambda file: file in replaced)
        layers.add_config_dir(follow(inputs.config_dir), follow)
    elif (
        not inputs.files and not (kubelet and kubelet.has_config) and (inputs.preset or not inputs.has_config)
    ):
        # No config file was found. Use a kubelet's defaults with one, unless only flags were given.
        layers = attrs.evolve(layers, loads_config=True)
    return layers


def kubelets_own_settings(kubelet: NodeKubelet, checked: Desired) -> Settings:
    """What the kubelet's input alone says. `checked` supplies the machine and the ignored keys."""
    provenance = checked.settings.provenance
    ignored = Inputs(flags=tuple((IGNORE_KEY, key) for key in provenance.ignored_keys))
    written = read_settings(
        Found(ignored).with_kubelet(kubelet), Inputs(), checked.machine, provenance.kubelet_version
    )
    return with_provenance(written, is_complete=True, is_capacity_assumed=provenance.is_capacity_assumed)


def as_kubelet_has_it(kubelet: NodeKubelet, checked: Desired) -> Desired:
    """`kubelets_own_settings`, on the machine of `checked`."""
    return on_machine(kubelets_own_settings(kubelet, checked), checked.machine, checked.capacity)


def _runtime_sets_driver(machine: Machine) -> bool:
    from kubeslice.kubelet.runtimes import containerd_sets_driver  # Few runs need a TOML parser.

    return containerd_sets_driver(machine)


def with_provenance(settings: Settings, **changes: Any) -> Settings:
    return changed(settings, provenance=attrs.evolve(settings.provenance, **changes))
