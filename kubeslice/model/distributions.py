"""What kubeslice knows of each Kubernetes distribution, in one table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

_DEBIAN_FLAGS = "/etc/default/kubelet"
_RED_HAT_FLAGS = "/etc/sysconfig/kubelet"
_KUBEADM_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
_MICROK8S_FLAGS = "/var/snap/microk8s/current/args/kubelet"
_K8S_SNAP_FLAGS = "/var/snap/k8s/common/args/kubelet"
_KUBELET_SNAP_FLAGS = "/var/snap/kubelet/current/args"
_K3S_BUNDLE = "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json"
_K3S_DEFAULTS = {
    "evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"},
    "evictionMinimumReclaim": {"imagefs.available": "10%", "nodefs.available": "10%"},
    "failSwapOn": False,
    "cgroupDriver": "systemd",
}
_CGROUPFS_DEFAULTS = {"cgroupDriver": "cgroupfs", "failSwapOn": False}


class Distribution(NamedTuple):
    name: str

    # Where it keeps the kubelet's input. These count only if no unit or process names the files.
    config: str | None = None
    flag_files: tuple[str, ...] = ()
    config_dir: str | None = None
    signs: tuple[str, ...] = ()
    """Paths besides `config` that show this distribution."""
    variables: Mapping[str, str] = {}
    """What its launcher fills in for the variables in its flags."""
    content: str = ""
    """Text that the file must hold, where another distribution has a file of the same name."""
    settings_home: str = "the kubelet's config file"
    """Where an administrator puts the kubelet's settings, so that they last."""

    # The program that holds the kubelet.
    kind: str = "kubelet"
    program: str = ".*kubelet.*"
    """A pattern for the program's name."""
    units: tuple[str, ...] = ("kubelet.service",)
    processes: tuple[str, ...] = ("kubelet",)
    defaults: Mapping[str, Any] = {}
    """The settings for which it has another default than the kubelet."""
    takes_kubelet_arg: bool = False
    """Whether it makes the kubelet's flags and drop-ins out of its own config, as k3s does."""
    has_own_runtime: bool = False
    bundle: str | None = None
    """Where its own runtime keeps a container's OCI config, with `{}` for the container's ID."""
    may_be_moved: bool = True
    restarts_kubelet_itself: bool = False

    @property
    def defaults_label(self) -> str:
        """What messages call the origin of its defaults."""
        return f"{self.name}'s defaults"


def _snap_variables(snap: str) -> dict[str, str]:
    data = f"/var/snap/{snap}"
    return {"SNAP": f"/snap/{snap}/current", "SNAP_DATA": f"{data}/current", "SNAP_COMMON": f"{data}/common"}


KUBEADM = Distribution(
    "kubeadm",
    "/var/lib/kubelet/config.yaml",
    (_KUBEADM_FLAGS, _DEBIAN_FLAGS, _RED_HAT_FLAGS),
    signs=(_KUBEADM_FLAGS,),
)
# Kubespray must come before kubeadm, whose files it leaves in place and does not use.
DISTRIBUTIONS = (
    Distribution(
        "Kubespray",
        "/etc/kubernetes/kubelet-config.yaml",
        ("/etc/kubernetes/kubelet.env",),
        settings_home="kubelet_config_extra_args in the inventory",
    ),
    Distribution(
        "EKS",
        "/etc/kubernetes/kubelet/config.json",
        ("/etc/eks/kubelet/environment",),
        settings_home="spec.kubelet.config of the NodeConfig in the user data",
    ),
    Distribution("EKS on Amazon Linux 2", "/etc/kubernetes/kubelet/kubelet-config.json"),
    Distribution("GKE", "/home/kubernetes/kubelet-config.yaml", (_DEBIAN_FLAGS,)),
    Distribution(
        "kops",
        "/var/lib/kubelet/kubelet.conf",
        (_RED_HAT_FLAGS,),
        content="KubeletConfiguration",
        settings_home="spec.kubelet of the cluster or the instance group",
    ),
    Distribution(
        "OpenShift",
        "/etc/kubernetes/kubelet.conf",
        config_dir="/etc/openshift/kubelet.conf.d",
        content="KubeletConfiguration",
        settings_home="spec.kubeletConfig of a KubeletConfig for the node's pool",
    ),
    Distribution(
        "Canonical Kubernetes",
        flag_files=(_K8S_SNAP_FLAGS,),
        signs=(_K8S_SNAP_FLAGS,),
        variables=_snap_variables("k8s"),
        units=("snap.k8s.kubelet.service",),
        has_own_runtime=True,
    ),
    Distribution(
        "Charmed Kubernetes",
        flag_files=(_KUBELET_SNAP_FLAGS,),
        signs=(_KUBELET_SNAP_FLAGS,),
        variables=_snap_variables("kubelet"),
        settings_home="kubelet-extra-config of the charm",
        units=("snap.kubelet.daemon.service",),
    ),
    KUBEADM,
    Distribution(
        "AKS",
        "/etc/default/kubeletconfig.json",
        (_DEBIAN_FLAGS,),
        signs=(_DEBIAN_FLAGS,),
        content="KUBELET_FLAGS",
    ),
    Distribution(
        "RKE2",
        signs=("/etc/rancher/rke2", "/var/lib/rancher/rke2/agent"),
        settings_home="kubelet-arg in /etc/rancher/rke2/config.yaml",
        kind="rke2",
        program=r"rke2([-_.].*)?",
        units=("rke2-server.service", "rke2-agent.service"),
        defaults=_K3S_DEFAULTS,
        takes_kubelet_arg=True,
        has_own_runtime=True,
        bundle=_K3S_BUNDLE,
        may_be_moved=False,  # Its stop hook looks for the kubelet and containerd in system.slice alone.
        restarts_kubelet_itself=True,
    ),
    Distribution(
        "k3s",
        signs=("/etc/rancher/k3s", "/var/lib/rancher/k3s/agent"),
        settings_home="kubelet-arg in /etc/rancher/k3s/config.yaml",
        kind="k3s",
        program=r"k3s([-_.].*)?",
        units=("k3s.service", "k3s-agent.service"),
        processes=("k3s-server", "k3s-agent"),
        defaults=_K3S_DEFAULTS,
        takes_kubelet_arg=True,
        has_own_runtime=True,
        bundle=_K3S_BUNDLE,
    ),
    Distribution(
        "k0s",
        "/run/k0s/kubelet/config.yaml",
        signs=("/var/lib/k0s",),
        settings_home="the values of a worker profile, in spec.workerProfiles of k0s.yaml",
        kind="k0s",
        program=r"k0s([-_.].*)?",
        units=("k0sworker.service", "k0scontroller.service"),
        defaults=_CGROUPFS_DEFAULTS,
        has_own_runtime=True,
    ),
    Distribution(
        "MicroK8s",
        flag_files=(_MICROK8S_FLAGS,),
        signs=(_MICROK8S_FLAGS,),
        variables=_snap_variables("microk8s"),
        settings_home=_MICROK8S_FLAGS,
        kind="kubelite",
        program=".*kubelite.*",
        units=("snap.microk8s.daemon-kubelite.service",),
        processes=("kubelite",),
        defaults=_CGROUPFS_DEFAULTS,
        has_own_runtime=True,
    ),
    Distribution(
        "MicroShift",
        "/var/lib/microshift/resources/kubelet/config/config.yaml",
        settings_home="the kubelet section of /etc/microshift/config.yaml",
        kind="microshift",
        program="microshift",
        units=("microshift.service",),
        processes=("microshift",),
    ),
)
BY_KIND = {**{known.kind: known for known in DISTRIBUTIONS if known.kind != "kubelet"}, "kubelet": KUBEADM}
"""A distribution for each program that is or holds a kubelet. kubeadm stands for all plain kubelets."""


def may_be_moved(service: str) -> bool:
    return all(known.may_be_moved for known in DISTRIBUTIONS if service in known.units)
