"""What the node's files say now: which daemons it has, and which settings are in force."""

from __future__ import annotations

import math
import re

from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.daemons import RUNTIMES
from kubeslice.model.distributions import DISTRIBUTIONS

RUNTIME_UNITS = (*RUNTIMES, "snap.microk8s.daemon-containerd.service", "snap.k8s.containerd.service")
_SYSTEMD_CONFIGS = (
    "/etc/systemd/system.conf",
    "/usr/lib/systemd/system.conf.d/*.conf",
    "/etc/systemd/system.conf.d/*.conf",
)


class NodeSetup:
    def __init__(self, machine: Machine) -> None:
        node = NodeState(machine)
        kubelet, installed = node.kubelet or NodeKubelet(machine, None), node.installed

        def setting(key: str, flag: str) -> str:
            given = kubelet.given(key, flag)
            return given.text if given else ""

        self.machine, self.distribution = machine, kubelet.layers.distribution
        self.hide_secrets = kubelet.hide_secrets
        self.kubelet_unit, self.runtimes = kubelet.unit, kubelet.runtimes
        usual_units = [unit for distribution in DISTRIBUTIONS for unit in distribution.units]
        self.kubelet_units = list(dict.fromkeys(filter(None, [kubelet.unit, *usual_units])))
        """The units in which a kubelet may have run."""
        self.daemons = [*self.kubelet_units, *RUNTIME_UNITS]

        inputs = installed.record.inputs if installed.record else None
        driver = setting("cgroupDriver", "cgroup-driver") or self.distribution.defaults.get("cgroupDriver")
        is_supported = driver != "cgroupfs"
        is_protected = bool(inputs and inputs.protect)
        self.may_add_protection = is_supported and not is_protected
        self.may_add_disk_limits = is_supported and not (inputs and inputs.disk_limits)
        installed_limit = re.search(r"(?m)^podPidsLimit: (\d+)", installed.kubelet_settings)
        limit = installed_limit[1] if installed_limit else setting("podPidsLimit", "pod-max-pids")
        self.pod_pids_limit = (int(limit) if limit.isdecimal() else 0) or (None if is_protected else math.inf)
        """None if protection sets the limit, and the files do not show the amount."""
        self.default_tasks_max = _default_tasks_max(machine)
        self.reservations = {"/system.slice": "system-reserved", "/podruntime.slice": "kube-reserved"}
        """The name of each reservation, by the paths that its cgroup may have."""
        for kind in ("system", "kube"):
            if path := setting(f"{kind}ReservedCgroup", f"{kind}-reserved-cgroup").strip("/"):
                self.reservations.update(dict.fromkeys((f"/{path}", f"/{path}.slice"), f"{kind}-reserved"))


def _default_tasks_max(machine: Machine) -> float | None:
    """systemd's DefaultTasksMax. None if it is a percentage of a limit on tasks that is unknown."""
    files = (path for pattern in _SYSTEMD_CONFIGS for path in machine.glob(pattern))
    text = "\n".join(read(machine.locate(path)) or "" for path in files)
    value = ["15%", *re.findall(r"(?m)^\s*DefaultTasksMax\s*=\s*(\d+(?:\.\d+)?%|\d+|infinity)", text)][-1]
    if not value.endswith("%"):
        return float(value)
    most = machine.most_tasks()
    return int(most * float(value[:-1]) / 100) if most else None
