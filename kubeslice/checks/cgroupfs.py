"""The machine's cgroup file system: its version, its controllers, and how it counts huge pages."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.findings import BOOT_WITH_V2, Finding, error, warning
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.model.kubelet_versions import FAILS_ON_CGROUP_V1, is_before, name_of_kubelet
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.parsed_settings import ParsedSettings
from kubeslice.model.tree import SliceTree


def check_cgroup_version(settings: ParsedSettings, version: CgroupVersion) -> Iterator[Finding]:
    if version == 2 or settings.fail_cgroup_v1 is False:
        return
    fix = f"{BOOT_WITH_V2}, or set failCgroupV1: false"
    if settings.fail_cgroup_v1:
        cause = f"{settings.provenance.place('failCgroupV1')} is true, and this machine has cgroup v1"
        yield error("cgroup-v1", cause, fix)
    elif settings.kubelet_version and not is_before(settings, FAILS_ON_CGROUP_V1):
        yield error(
            "cgroup-v1", f"this machine has cgroup v1, which {name_of_kubelet(settings)} refuses", fix
        )
    else:
        cause = "this machine has cgroup v1, on which a kubelet from 1.35 on refuses to start by default"
        yield warning("cgroup-v1", cause, fix)


def check_controllers(cgroups: Cgroups) -> Iterator[Finding]:
    """An image has no controller at all."""
    missing = [name for name in ("cpu", "memory", "pids") if name not in cgroups.controllers]
    if missing and cgroups.controllers:
        cause = f"the kernel has no {' or '.join(missing)} controller, so the kubelet will exit"
        enable = " ".join(f"cgroup_enable={name}" for name in missing)
        yield error("controllers-missing", cause, f"boot with {enable}, and without cgroup_disable")


def check_huge_pages(tree: SliceTree) -> Iterator[Finding]:
    if tree.charges_hugepages and any(tree.capacity.hugepages.values()):
        cause = (
            "cgroup2 is mounted with memory_hugetlb_accounting, so huge pages count against memory limits: "
            "a pod or a daemon whose limit leaves no room for them hangs"
        )
        fix = "add each pod's huge pages to its memory limit, and the daemons' to their reservation"
        yield warning("hugepages-charged", cause, fix)
