"""Whose cgroup it was: a pod's, with its name if that can still be found, or a unit's."""

from __future__ import annotations

import re

from kubeslice.kernel.machine import Machine
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.usage.names import names_in_logs

# containerd logs this for each new pod. Version 2 writes the fields in another form.
SANDBOX = (
    r'^time="[^"]+" level=info msg="RunPodSandbox for (?:&PodSandboxMetadata\{)?'
    r"[Nn]ame:\W*([a-z0-9.-]+)\W+[Uu]id:\W*([\w-]+)\W+[Nn]amespace:\W*([a-z0-9-]+)"
)
# On the cgroupfs driver, a pod's cgroup is a plain folder.
_POD_FOLDER = re.compile(r"/kubepods/(?:\w+/)?pod([\w-]+)")


def pod_of(cgroup: str) -> str | None:
    """The UID. Only the outermost counts, since a container may name the cgroups inside its own."""
    pods = filter(None, map(read_pod_slice, cgroup.split("/")))
    plain = _POD_FOLDER.match(cgroup)
    return plain[1] if plain else next((pod.uid for pod in pods), None)


class Owners:
    def __init__(self, machine: Machine) -> None:
        self._names = {uid: "/".join(name) for uid, name in names_in_logs(machine).items()}
        self._uids = {name: uid for uid, name in self._names.items()}

    def note(self, text: str) -> None:
        if started := re.match(SANDBOX, text):
            name, uid, namespace = started.groups()
            self._names[uid] = f"{namespace}/{name}"
            self._uids[f"{namespace}/{name}"] = uid

    def of_cgroup(self, cgroup: str) -> str | None:
        if uid := pod_of(cgroup):
            return f"pod {self._names[uid]} ({uid})" if uid in self._names else f"pod {uid}"
        units = (name for name in cgroup.split("/") if name.endswith((".service", ".scope")))
        return next(units, None)

    def of_name(self, name: str) -> str:
        """The newest pod that had this name."""
        return f"pod {name} ({self._uids[name]})" if name in self._uids else f"pod {name}"
