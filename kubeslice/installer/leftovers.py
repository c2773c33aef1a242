"""The drop-ins that the kubelet needs even when kubeslice is gone. `uninstall` keeps these."""

from __future__ import annotations

from pathlib import Path

from kubeslice.boot.kubelet_route import can_add_flags, parting_files
from kubeslice.boot.units import Content
from kubeslice.findings import Finding, info
from kubeslice.formats.text import is_absent
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.processes import has_shims
from kubeslice.model.daemons import CONTAINERD, literal_path
from kubeslice.model.installed_files import SLICES_DROP_IN, START_DROP_IN
from kubeslice.slices.needed import lost_at_reboot, slices_drop_in, slices_drop_in_path


def files_to_keep(after: Desired | None, node: NodeState) -> tuple[dict[str, Content], list[Finding]]:
    """`after` is what the kubelet's input says without kubeslice. Each file has a note with its reason."""
    if not node.installed.files:
        return {}, []
    slices, runtime = for_needed_slices(after, node), _for_moved_runtime(after, node) if after else {}
    reasons = {
        **dict.fromkeys(slices, "stays, since the kubelet exits without its slices"),
        **dict.fromkeys(runtime, "tells the kubelet where containerd runs, until the next reboot"),
    }
    return {**slices, **runtime}, [info("kept-for-boot", f"{path} {why}") for path, why in reasons.items()]


def for_needed_slices(after: Desired | None, node: NodeState) -> dict[str, Content]:
    """The drop-in that starts the slices which the kubelet needs. If those are unknown, the old one stays."""
    kubelet = after.kubelet if after else None
    if not (after and kubelet and kubelet.unit and kubelet.has_config) or after.unreadable:
        return node.installed.named(SLICES_DROP_IN)
    lost = lost_at_reboot(after)
    return {slices_drop_in_path(kubelet.unit): slices_drop_in(lost)} if lost else {}


def _for_moved_runtime(after: Desired, node: NodeState) -> dict[str, Content]:
    """A drop-in that corrects --runtime-cgroups until a reboot moves the runtime back."""
    kubelet, named = after.kubelet, literal_path(after.settings.runtime_cgroups)
    if not (
        named.endswith(f"/{CONTAINERD}") and kubelet and kubelet.unit and node.installed.named(START_DROP_IN)
    ):
        return {}
    original = f"{node.unit_files.original_slice(CONTAINERD)[0].path}/{CONTAINERD}"
    cgroup = node.cgroups_of_runtimes.get(CONTAINERD, original)
    is_held_elsewhere = named == original != cgroup and has_shims(node.machine)
    # With GPUs, the drop-in could not delete itself, since that takes a reload of systemd.
    has_gpus = not is_absent(node.machine.locate("/dev/nvidiactl"))
    if not is_held_elsewhere or after.unreadable or has_gpus or not can_add_flags(kubelet):
        return {}
    paths = filter(None, [node.unit_files.fragment(kubelet.unit), *node.unit_files.drop_ins(kubelet.unit)])
    unit_files = [Path(path).read_bytes() for path in paths if "kubeslice" not in path]
    return parting_files(kubelet, cgroup, unit_files)
