"""The table of set-ups on which `test_set_ups` runs the README's command.

The distributions are imitated: their units, flags, slices and order of boot, around Debian's containerd.
A row takes ten minutes, so most rows try a distribution and some other software at once.
"""

from .distributions import AKS, EKS, GKE, KOPS, KUBESPRAY
from .set_up import SetUp
from .software import beside_docker, on_newest, with_kubelet

SET_UPS: dict[str, SetUp] = {
    "GKE": GKE,
    "AKS-newest": on_newest(AKS),
    "EKS-1.32-live-restore": beside_docker(with_kubelet(EKS, "1.32"), live_restore=True),
    # Before 1.33 a node does not show every pod's requests, and here allocatable has to fall.
    "kops-1.30-Docker": beside_docker(with_kubelet(KOPS, "1.30"), live_restore=False)._replace(
        needs_pod_list=True
    ),
    "Kubespray": KUBESPRAY,
}
