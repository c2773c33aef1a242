"""Other software than that of the usual guest. Each function puts a set-up on it."""

import json

from .set_up import SetUp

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


def on_newest(set_up: SetUp) -> SetUp:
    files = {**set_up.files, "/etc/containerd/config.toml": CONTAINERD_2_WITH_CRUN}
    return set_up._replace(files=files, guest="sid")


def with_kubelet(set_up: SetUp, version: str) -> SetUp:
    return set_up._replace(start=f"cp /mnt/{version}/kubelet {set_up.kubelet}; {set_up.start}")


def beside_docker(set_up: SetUp, *, live_restore: bool) -> SetUp:
    """Docker runs one container of its own. This guest also has the newest kernel."""
    config = {"live-restore": live_restore, "bridge": "none", "iptables": False, "ip6tables": False}
    files = {**set_up.files, "/etc/docker/daemon.json": json.dumps(config)}
    return set_up._replace(
        files=files, start=f"{set_up.start}; {START_DOCKER}", guest="plus", has_docker=True
    )
