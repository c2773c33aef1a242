"""A node of each distribution, in a folder. On each the kubelet gets `RESERVED` and a limit of 58 pods."""

import json
import time
from pathlib import Path
from typing import NamedTuple

from ..config.support import HEADER, write

RESERVED = {"cpu": "70m", "memory": "1465Mi"}
FLAG = "--kube-reserved=cpu=70m,memory=1465Mi"
SECRET = "hunter2-secret"
BODY = f"kubeReserved: {json.dumps(RESERVED)}\n"
YAML = f"{HEADER}{BODY}maxPods: 58\n"
JSON = json.dumps(
    {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "kubeReserved": RESERVED}
)
LIB, ETC = "/usr/lib/systemd/system", "/etc/systemd/system"
CONFIG = "/var/lib/kubelet/config.yaml"
BOOTED = int(time.time()) - 1000


class Distribution(NamedTuple):
    units: dict
    files: dict
    command: str
    """The running process's arguments."""
    unit: str = "kubelet.service"
    process: str = "kubelet"


def service(*lines):
    return "\n".join(["[Service]", *lines, ""])


def kubeadm(extra_args_file):
    drop_in = service(
        f'Environment="KUBELET_CONFIG_ARGS=--config={CONFIG}"',
        "EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env",
        f"EnvironmentFile=-{extra_args_file}",
        "ExecStart=",
        "ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS",
    )
    return Distribution(
        {
            f"{LIB}/kubelet.service": service("ExecStart=/usr/bin/kubelet"),
            f"{LIB}/kubelet.service.d/10-kubeadm.conf": drop_in,
        },
        {
            CONFIG: HEADER + BODY,
            "/var/lib/kubelet/kubeadm-flags.env": f'KUBELET_KUBEADM_ARGS="--node-labels=key={SECRET}"\n',
            "/etc/kubernetes/kubelet.conf": "apiVersion: v1\nkind: Config\n",
            extra_args_file: "KUBELET_EXTRA_ARGS=--max-pods=58\n",
        },
        f"/usr/bin/kubelet --config={CONFIG} --node-labels=key={SECRET} --max-pods=58",
    )


def with_flag_file(program, file, variable, flags, files):
    unit = service(f"EnvironmentFile={file}", f"ExecStart={program} ${variable}")
    command = " ".join([program, *flags.replace("\\", "").split()])
    return Distribution({f"{ETC}/kubelet.service": unit}, {file: f'{variable}="{flags}"\n', **files}, command)


def k3s_family(name, unit, start, command, process):
    config = f"/etc/rancher/{name}/config.yaml"
    files = {
        config: f"token: {SECRET}\nkubelet-arg: [max-pods=1, system-reserved=memory=1Gi]\n",
        f"{config}.d/10-size.yaml": f"kubelet-arg:\n- {FLAG[2:]}\n",
        f"{config}.d/20-labels.yaml": "node-label: [a=b]\n",
        f"/var/lib/rancher/{name}/agent/etc/kubelet.conf.d/50-pods.conf": f"{HEADER}maxPods: 58\n",
    }
    return Distribution({f"{ETC}/{unit}": service(f"ExecStart={start}")}, files, command, unit, process)


_EKS = "/etc/kubernetes/kubelet/config.json"
_DEB = kubeadm("/etc/default/kubelet")
DISTRIBUTIONS = {
    "kubeadm deb": _DEB,
    "kubeadm rpm": kubeadm("/etc/sysconfig/kubelet"),
    "kind": _DEB._replace(
        units={**_DEB.units, f"{ETC}/kubelet.service.d/11-kind.conf": service("Slice=kubelet.slice")}
    ),
    "EKS": with_flag_file(
        "/usr/bin/kubelet",
        "/etc/eks/kubelet/environment",
        "NODEADM_KUBELET_ARGS",
        f"--config={_EKS} --config-dir={_EKS}.d",
        {_EKS: JSON, f"{_EKS}.d/40-nodeadm.conf": f"{HEADER}maxPods: 58\n"},
    ),
    "GKE": with_flag_file(
        "/home/kubernetes/bin/kubelet",
        "/etc/default/kubelet",
        "KUBELET_OPTS",
        "--v=2 --config /home/kubernetes/kubelet-config.yaml --max-pods=58",
        {"/home/kubernetes/kubelet-config.yaml": HEADER + BODY},
    ),
    "kops": with_flag_file(
        "/usr/local/bin/kubelet",
        "/etc/sysconfig/kubelet",
        "DAEMON_ARGS",
        f"--config=/var/lib/kubelet/kubelet.conf {FLAG}",
        {"/var/lib/kubelet/kubelet.conf": f"{HEADER}maxPods: 58\n"},
    ),
    "Kubespray": with_flag_file(
        "/usr/local/bin/kubelet",
        "/etc/kubernetes/kubelet.env",
        "KUBELET_ARGS",
        "--v=2 \\\n--config=/etc/kubernetes/kubelet-config.yaml \\\n--node-ip=192.0.2.1",
        {"/etc/kubernetes/kubelet-config.yaml": YAML, CONFIG: f"{HEADER}maxPods: 1\n"},
    ),
    "AKS": Distribution(
        {
            f"{ETC}/kubelet.service": service(
                "EnvironmentFile=/etc/default/kubelet",
                "ExecStart=/usr/local/bin/kubelet \\",
                '  --node-labels="${KUBELET_NODE_LABELS}" \\',
                "  $KUBELET_CONTAINERD_FLAGS $KUBELET_FLAGS",
            ),
            f"{ETC}/kubelet.service.d/10-containerd.conf": service(
                'Environment="KUBELET_CONTAINERD_FLAGS=--cgroup-driver=systemd"'
            ),
        },
        {"/etc/default/kubelet": f"KUBELET_FLAGS={FLAG} --max-pods=58\nKUBELET_NODE_LABELS=a=b\n"},
        f"/usr/local/bin/kubelet --node-labels=a=b --cgroup-driver=systemd {FLAG} --max-pods=58",
    ),
    "OpenShift": Distribution(
        {
            f"{ETC}/kubelet.service": service(
                "ExecStartPre=/bin/rm -f /var/lib/kubelet/cpu_manager_state",
                "ExecStart=/usr/local/bin/kubenswrapper \\",
                "  /usr/bin/kubelet \\",
                "  --config=/etc/kubernetes/kubelet.conf --config-dir=/etc/openshift/kubelet.conf.d",
            ),
            f"{ETC}/kubelet-cleanup.service": service("ExecStart=/bin/chown -R root /var/lib/kubelet"),
        },
        {
            "/etc/kubernetes/kubelet.conf": f"{HEADER}maxPods: 58\n",
            "/etc/openshift/kubelet.conf.d/20-auto-sizing.conf": HEADER + BODY,
        },
        "/usr/bin/kubelet --config=/etc/kubernetes/kubelet.conf --config-dir=/etc/openshift/kubelet.conf.d",
    ),
    "k3s": k3s_family(
        "k3s", "k3s.service", "/usr/local/bin/k3s \\\n server \\\n", "/usr/local/bin/k3s server", "k3s-server"
    ),
    "RKE2": k3s_family("rke2", "rke2-agent.service", "/usr/bin/rke2 agent", f"kubelet {FLAG}", "kubelet"),
}


class Root:
    """A folder that stands for a node's file system."""

    def __init__(self, path):
        self.path = path

    def put(self, path, text):
        return Path(write(self.path / path.lstrip("/"), text.encode()))

    def put_all(self, files):
        for path, text in files.items():
            self.put(path, text)

    def lay_out(self, distribution):
        self.put_all({**distribution.units, **distribution.files})

    def enable(self, unit):
        self.put(f"{ETC}/multi-user.target.wants/{unit}", "")

    def boot(self):
        self.put("/proc/meminfo", "MemTotal: 16777216 kB\n")
        self.put("/proc/sys/kernel/pid_max", "60000\n")
        self.put("/proc/stat", f"btime {BOOTED}\n")
        self.put("/sys/devices/system/cpu/online", "0-7\n")

    def run(self, command, unit="kubelet.service", process="kubelet", *, pid=700, uid=0, age=0):
        """Make /proc show a process that started `age` seconds ago."""
        self.boot()
        ticks = int((time.time() - age - BOOTED) * 100)
        self.put(f"/proc/{pid}/comm", f"{process}\n")
        self.put(f"/proc/{pid}/cmdline", "".join(f"{word}\0" for word in command.split()))
        self.put(f"/proc/{pid}/cgroup", f"0::/system.slice/{unit}\n")
        self.put(f"/proc/{pid}/status", f"State:\tS\nUid:\t{uid}\t0\t0\t0\nNSpid:\t{pid}\n")
        self.put(f"/proc/{pid}/stat", f"{pid} ({process}) S {'0 ' * 18}{ticks} 0\n")
