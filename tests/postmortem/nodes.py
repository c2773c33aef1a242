"""A node's files, which decide the fixes."""

from ..helpers import CAPACITY_FLAG, cli
from ..inputs.distributions import CONFIG, Root

ENDPOINT = "--container-runtime-endpoint=unix:///run/containerd/containerd.sock"


def stock_node(root, settings="cgroupDriver: systemd"):
    units = "/usr/lib/systemd/system"
    Root(root).put(f"{units}/containerd.service", "[Service]\nExecStart=/usr/bin/containerd\n")
    Root(root).put(
        f"{units}/kubelet.service",
        f"[Service]\nExecStart=/usr/bin/kubelet --config={CONFIG} {ENDPOINT}\n",
    )
    Root(root).put(
        CONFIG, f"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{settings}\n"
    )
    return root


def protected_node(root, *options):
    install = ["install", "--root", stock_node(root), "--executable=/usr/bin/kubeslice", CAPACITY_FLAG]
    installed = cli(*install, "--protection=full", "--configure-kubelet", *options)
    assert installed.exit_code == 0, installed.output
    return root
