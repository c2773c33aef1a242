"""Whether a reload of systemd would take GPUs away from running containers."""

from __future__ import annotations

import glob
import os
import stat

from kubeslice.findings import Finding, error
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine

_CONTAINER_SCOPES = ("system.slice/docker-*.scope", "*.slice/**/*kubepods*-pod*.slice/*.scope")


def find_gpu_danger(machine: Machine) -> Finding | None:
    """At a reload, systemd allows each container's devices anew, and finds them only through /dev/char.

    NVIDIA's driver makes its devices without udev, so on many nodes they have no link there.
    """
    unlinked = [
        path for path in sorted(glob.glob(f"{glob.escape(machine.root)}/dev/nvidia*")) if _lacks_link(path)
    ]
    top = glob.escape(Cgroups.of(machine).directory("systemd", "/"))
    scopes = (
        scope for pattern in _CONTAINER_SCOPES for scope in glob.iglob(f"{top}/{pattern}", recursive=True)
    )
    if not (unlinked and any(scopes)):
        return None
    cause = f"{unlinked[0]} has no link in /dev/char, so a reload of systemd would take it from containers"
    return error("gpus-at-risk", cause, "run `nvidia-ctk system create-dev-char-symlinks --create-all`")


def _lacks_link(path: str) -> bool:
    status = os.lstat(path)
    link = f"{os.path.dirname(path)}/char/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return stat.S_ISCHR(status.st_mode) and not os.path.lexists(link)
