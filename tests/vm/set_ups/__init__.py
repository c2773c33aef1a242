"""The table of set-ups on which `test_set_ups` runs the README's command.

The distributions are imitated: their units, flags, slices and order of boot, around Debian's containerd.
"""

from . import distributions, software
from .set_up import SetUp

SET_UPS: dict[str, SetUp] = {
    "EKS": distributions.EKS,
    "AKS": distributions.AKS,
    "GKE": distributions.GKE,
    "kops": distributions.KOPS,
    "Kubespray": distributions.KUBESPRAY,
    "Kubespray-kube.slice": distributions.KUBESPRAY_WITH_SLICE,
    "newest": software.NEWEST,
    "SELinux": software.SELINUX,
    "1.30-Docker": software.OLD_KUBELET_AND_DOCKER,
    "1.32-Docker-live-restore": software.OLD_KUBELET_AND_LIVE_RESTORE,
}
