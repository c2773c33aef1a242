"""Where each distribution keeps the kubelet's input. These count only if no unit or process tells."""

from __future__ import annotations

import re
from typing import NamedTuple

from kubeslice.errors import InputError
from kubeslice.formats.text import is_absent, read_text
from kubeslice.kernel.machine import Machine

_DEBIAN_FLAGS = "/etc/default/kubelet"
_MICROK8S_FLAGS = "/var/snap/microk8s/current/args/kubelet"
_RED_HAT_FLAGS = "/etc/sysconfig/kubelet"


class Layout(NamedTuple):
    config: str | None
    flag_files: tuple[str, ...] = ()
    config_dir: str | None = None
    kind: str = "kubelet"
    """The program that holds the kubelet, as in `Command.kind`."""
    signs: tuple[str, ...] = ()
    """Paths besides `config` that show this distribution."""
    content: str = ""
    """Text that the file must hold, where another distribution has a file of the same name."""


KUBEADM = Layout(
    "/var/lib/kubelet/config.yaml",
    ("/var/lib/kubelet/kubeadm-flags.env", _DEBIAN_FLAGS, _RED_HAT_FLAGS),
    signs=("/var/lib/kubelet/kubeadm-flags.env",),
)
# Kubespray must come before kubeadm, whose files it leaves in place and does not use.
LAYOUTS = {
    "Kubespray": Layout("/etc/kubernetes/kubelet-config.yaml", ("/etc/kubernetes/kubelet.env",)),
    "EKS": Layout("/etc/kubernetes/kubelet/config.json", ("/etc/eks/kubelet/environment",)),
    "EKS on Amazon Linux 2": Layout("/etc/kubernetes/kubelet/kubelet-config.json"),
    "GKE": Layout("/home/kubernetes/kubelet-config.yaml", (_DEBIAN_FLAGS,)),
    "kops": Layout("/var/lib/kubelet/kubelet.conf", (_RED_HAT_FLAGS,), content="KubeletConfiguration"),
    "OpenShift": Layout(
        "/etc/kubernetes/kubelet.conf", (), "/etc/openshift/kubelet.conf.d", content="KubeletConfiguration"
    ),
    "kubeadm": KUBEADM,
    "AKS": Layout(
        "/etc/default/kubeletconfig.json", (_DEBIAN_FLAGS,), signs=(_DEBIAN_FLAGS,), content="KUBELET_FLAGS"
    ),
    "RKE2": Layout(None, kind="rke2", signs=("/etc/rancher/rke2", "/var/lib/rancher/rke2/agent")),
    "k3s": Layout(None, kind="k3s", signs=("/etc/rancher/k3s", "/var/lib/rancher/k3s/agent")),
    "k0s": Layout("/run/k0s/kubelet/config.yaml", kind="k0s", signs=("/var/lib/k0s",)),
    "MicroK8s": Layout(None, (_MICROK8S_FLAGS,), kind="kubelite", signs=(_MICROK8S_FLAGS,)),
}


def find_layout(machine: Machine, kind: str | None = None) -> Layout | None:
    """The first layout whose files exist, with only those flag files that hold flags."""
    for layout in LAYOUTS.values():
        signs = map(machine.locate, filter(None, (layout.config, *layout.signs)))
        if layout.kind == kind if kind else any(_holds(path, layout.content) for path in signs):
            # Packages ship environment files that hold only a comment or an empty variable.
            with_flags = (
                path
                for path in layout.flag_files
                if _holds(machine.locate(path), r"^[^#\n]*--", if_unreadable=True)
            )
            return layout._replace(flag_files=tuple(with_flags))
    return None


def _holds(path: str, pattern: str, *, if_unreadable: bool = False) -> bool:
    try:
        return not is_absent(path) and (
            not pattern or bool(re.search(pattern, read_text(path), re.MULTILINE))
        )
    except InputError:
        return if_unreadable  # Reading it as input then reports the fault.
