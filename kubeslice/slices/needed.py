"""The slices without which the node's kubelet exits, and the drop-in that brings them back at each start.

The drop-in needs nothing of kubeslice's, so it also works after `uninstall`, or once the program is gone.
"""

from __future__ import annotations

from collections.abc import Iterable

from kubeslice.formats.service import Service
from kubeslice.formats.unit_file import last_value
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import kubelets_input
from kubeslice.model.installed_files import SLICES_DROP_IN, SLICES_MARK, START_DROP_IN, UNIT_DIR
from kubeslice.model.names import SYSTEM_SLICE, SliceName

_CONTROLLERS = "cpu cpuacct cpuset hugetlb memory pids"


def readable_kubelets_input(desired: Desired) -> Desired | None:
    """The kubelet's input. None if part of it cannot be read, since the needed slices are then unknown."""
    result = kubelets_input(desired)
    return (
        result if result and result.kubelet and result.kubelet.has_config and not result.unreadable else None
    )


def needed_slices(kubelet_input: Desired) -> list[SliceName]:
    """The kubelet makes the pods' slices itself, but demands those that it enforces, and its cgroupRoot."""
    settings = kubelet_input.settings
    if any(fault.code == "cgroupfs-driver" for fault in kubelet_input.errors):
        return []
    enforced = [
        reservation.slice for reservation in settings.reservations if reservation.enforcement != "none"
    ]
    return sorted({*enforced, *([settings.root] if settings.root.stem and settings.cgroups_per_qos else [])})


def lost_at_reboot(kubelet_input: Desired) -> list[SliceName]:
    """The needed slices that, as far as the unit files show, only kubeslice would start after a reboot."""
    kubelet, files = kubelet_input.kubelet, kubelet_input.node.unit_files
    assert kubelet
    ours = [SLICES_DROP_IN, START_DROP_IN]
    service = files.read_service(kubelet.unit, without=ours).service if kubelet.unit else Service()
    prepared = " ".join(service.settings.get("ExecStartPre", ()))
    # systemd starts a service's slice before the service.
    services = [name for name in (kubelet.unit, *(kubelet.runtimes or ())) if name]
    started = {SYSTEM_SLICE, *(step for name in services for step in files.original_slice(name)[0].lineage)}

    def comes_back(name: SliceName) -> bool:
        if name.unit in prepared:
            return True
        # On cgroup v1, systemd makes no folder in the cpuset and hugetlb hierarchies.
        return kubelet.machine.cgroup_version == 2 and (name in started or files.is_enabled(name.unit))

    return [name for name in needed_slices(kubelet_input) if not comes_back(name)]


def slices_drop_in_path(unit: str) -> str:
    return f"{UNIT_DIR}/{unit}.d/{SLICES_DROP_IN}"


def slices_drop_in(names: Iterable[SliceName]) -> str:
    slices = sorted(set(names))
    units = " ".join(name.unit for name in slices)
    parents = " ".join(sorted({f".{step.parent.path}" for name in slices for step in name.lineage}))
    folders = " ".join(f"$$c{name.path}" for name in slices)
    on_v2 = f"for p in {parents}; do echo +$$c >$$p/cgroup.subtree_control; done"
    script = f"if [ -e cgroup.controllers ]; then {on_v2}; else mkdir -p {folders}; fi"
    script = script.replace("\\", "\\" * 4)  # systemd and the shell each take a backslash for an escape.
    loop = f"for c in {_CONTROLLERS}; do {script}; done"
    lines = [
        f"{SLICES_MARK} The kubelet's own config makes it exit without these slices.",
        "[Unit]",
        f"Wants={units}",
        f"After={units}",
        "",
        "[Service]",
        "# It also demands controllers that systemd does not turn on.",
        f"ExecStartPre=-/bin/sh -c 'cd /sys/fs/cgroup && {loop} 2>/dev/null; :'",
    ]
    return "".join(f"{line}\n" for line in lines)


def slices_in(drop_in_text: str) -> list[SliceName]:
    return [SliceName.of_unit(unit) for unit in (last_value(drop_in_text, "Wants") or "").split()]
