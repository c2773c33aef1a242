"""The kubelet's and the runtimes' units, and the settings that move them behind systemd's back."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from kubeslice.findings import Finding, quoted, warning
from kubeslice.model.names import SYSTEM_SLICE
from kubeslice.model.parsed_settings import ParsedSettings

KUBELET = "kubelet.service"
CONTAINERD, CRIO, DOCKER = "containerd.service", "crio.service", "docker.service"
RUNTIMES = (CONTAINERD, CRIO, DOCKER)
DAEMONS = (*RUNTIMES, KUBELET)
FOLLOWED = "where the daemon runs"
"""The origin that is shown for a cgroup path which kubeslice has corrected to follow its daemon."""
WHY_NOT_MOVED = "leave it there, since RKE2's stop hook needs it in system.slice; protection covers it there"
_CONFIGURE_KUBELET = "run `kubeslice install --configure-kubelet --restart`, which corrects the path"


def find_daemon_cgroup_faults(
    settings: ParsedSettings, *, are_moved: bool, can_follow: bool = False
) -> Iterator[Finding]:
    """Findings about kubeletCgroups, systemCgroups and --runtime-cgroups.

    Unless the daemons `are_moved` or have a reserved cgroup, their units may lie in any slice.
    `can_follow` says that `install --configure-kubelet` could correct a path, so that nobody edits a file.
    """
    home = settings.daemons.slice.path

    def is_unit(path: str) -> bool:
        is_anywhere = not (are_moved or settings.kube.cgroup)
        return path.endswith(".service") and (is_anywhere or posixpath.dirname(path) == home)

    place = settings.provenance.place
    holders = (settings.kube.slice, settings.system.slice, SYSTEM_SLICE, settings.kubepods)
    with_children = {name.path for holder in holders for name in holder.lineage}

    for key, text in (
        ("kubeletCgroups", settings.kubelet_cgroups),
        ("systemCgroups", settings.system_cgroups),
    ):
        path, is_kubelet = literal_path(text), key == "kubeletCgroups"
        if is_kubelet:
            is_harmless = is_unit(path) and path.endswith(f"/{KUBELET}")
        else:
            # Under systemd, the root cgroup has no stray process that the kubelet could move to system.slice.
            is_harmless = path in ("/", SYSTEM_SLICE.path)
        if not text or is_harmless or place(key).origin == FOLLOWED:
            continue
        moves = f"{place(key)}: {quoted(text)} moves {'the kubelet' if is_kubelet else 'stray processes'}"
        fix = _CONFIGURE_KUBELET if is_kubelet and can_follow else f"remove {key}: systemd places the daemons"
        if path in with_children:
            cause = (
                f"{moves} into a slice that has children, which cgroup v2 refuses and systemd does not expect"
            )
            # For systemCgroups it is only a warning, since systemd leaves few processes for it to move.
            yield Finding("cgroup-has-children", "error" if is_kubelet else "warning", cause, fix)
        else:
            out_of = f"{home}/kubelet.service" if is_kubelet else "systemd's tree"
            yield warning("daemon-moved", f"{moves} out of {out_of}, and so out of the reservation", fix)

    # From 1.24 the kubelet does not move the runtime. It only reads the use of this cgroup.
    path = literal_path(settings.runtime_cgroups)
    if settings.runtime_cgroups and not is_unit(path) and place("runtimeCgroups").origin != FOLLOWED:
        service = posixpath.basename(path) if path.endswith(".service") else CONTAINERD
        fix = f"pass --runtime-cgroups={home}/{service}"
        yield warning(
            "cgroup-has-children" if path in with_children else "daemon-moved",
            f"{place('runtimeCgroups')}: {quoted(settings.runtime_cgroups)} is not the runtime's unit "
            f"in {home}, so the kubelet reports other processes' use as the runtime's, or none",
            _CONFIGURE_KUBELET if can_follow and service in RUNTIMES and path.endswith(service) else fix,
        )


def literal_path(text: str) -> str:
    return posixpath.normpath("/" + text.lstrip("/"))
