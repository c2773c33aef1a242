"""Whose cgroup it was: a pod's, with its name if that can still be found, or a unit's."""

from __future__ import annotations

import re
from collections import defaultdict
from datetime import datetime

from kubeslice.kernel.machine import Machine
from kubeslice.model.descriptions import read_pod_slice
from kubeslice.usage.names import names_in_logs

# On the cgroupfs driver, a pod's cgroup is a plain folder.
_POD_FOLDER = re.compile(r"/kubepods/(?:\w+/)?pod([\w-]+)")


def pod_of(cgroup: str) -> str | None:
    """The UID of the cgroup's pod. The outermost counts, as a container can name its child cgroups."""
    # A runtime without the kubelet's systemd driver makes a folder SLICE:RUNTIME:ID in the runtime's cgroup.
    pods = filter(None, map(read_pod_slice, re.split("[/:]", cgroup)))
    plain = _POD_FOLDER.match(cgroup)
    return plain[1] if plain else next((pod.uid for pod in pods), None)


def is_pod(owner: str) -> bool:
    return owner.startswith("pod ")


class Owners:
    def __init__(self, machine: Machine) -> None:
        self._names = {uid: "/".join(name) for uid, name in names_in_logs(machine).items()}
        self._present_uids = {name: uid for uid, name in self._names.items()}
        self._started: dict[str, dict[str, datetime]] = defaultdict(dict)
        """When each pod of a name was started, by its UID."""

    def add(self, name: str, uid: str, time: datetime) -> None:
        self._names[uid] = name
        self._started[name].setdefault(uid, time)

    def of_cgroup(self, cgroup: str) -> str | None:
        if uid := pod_of(cgroup):
            return f"pod {self._names[uid]} ({uid})" if uid in self._names else f"pod {uid}"
        units = (name for name in cgroup.split("/") if name.endswith((".service", ".scope")))
        return next(units, None)

    def of_name(self, name: str, time: datetime) -> str:
        """The pod that had this name at that time. A StatefulSet gives a name to one pod after another."""
        uid = self._present_uids.get(name)
        if started := self._started.get(name):
            uid = next((uid for uid in reversed(started) if started[uid] <= time), None)
        return f"pod {name} ({uid})" if uid else f"pod {name}"
