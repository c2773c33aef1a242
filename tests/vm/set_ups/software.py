"""kubeadm's node, on other software than that of the usual guest."""

import json

from ..cluster import KUBELET_UNITS
from .set_up import SetUp

JOIN = (
    "systemctl enable containerd kubelet; /mnt/kubeadm init phase kubelet-start --config /root/kubeadm.yaml"
)
CONTAINERD_2_WITH_CRUN = """\
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "localhost/pause:1"
[plugins."io.containerd.cri.v1.runtime".containerd]
default_runtime_name = "crun"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.crun]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/crun", SystemdCgroup = true}
"""
START_DOCKER = """systemctl enable --now docker; tar -cC /opt/busybox/rootfs . | docker import - busybox
docker run --detach --network=none --restart=always --stop-timeout=1 busybox /bin/busybox sleep 98765"""


def beside_docker(version: str, *, live_restore: bool) -> SetUp:
    """A kubelet before 1.33 keeps no file of its pods' requests. Docker runs one container of its own."""
    config = {"live-restore": live_restore, "bridge": "none", "iptables": False, "ip6tables": False}
    return SetUp(
        {**KUBELET_UNITS, "/etc/docker/daemon.json": json.dumps(config)},
        f"cp /mnt/{version}/kubelet /usr/bin/; {START_DOCKER}; {JOIN}",
        guest="plus",
        needs_pod_list=True,
        has_docker=True,
    )


NEWEST = SetUp({**KUBELET_UNITS, "/etc/containerd/config.toml": CONTAINERD_2_WITH_CRUN}, JOIN, guest="sid")
# The one file stays in root's home folder, and so has a label that systemd may not execute.
SELINUX = SetUp(
    KUBELET_UNITS, f"test $(getenforce) = Enforcing; {JOIN}", guest="selinux", program="/root/kubeslice.pyz"
)
OLD_KUBELET_AND_DOCKER = beside_docker("1.30", live_restore=False)
OLD_KUBELET_AND_LIVE_RESTORE = beside_docker("1.32", live_restore=True)
