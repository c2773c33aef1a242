"""A cluster of one node: a guest whose kubelet's files kubeadm writes, and a control plane on the host.

It has no scheduler and no network plug-in, so a pod needs `nodeName` and `hostNetwork`.
"""

import json
import re
import shlex
from contextlib import ExitStack

import pytest

from kubeslice.model.quantity import parse_amount

from .booting import wait_for, wait_for_kubelet
from .control_plane import KEYS, TOKEN, control_plane
from .guest import ADDRESS, API_SERVER, Guest

PKI = "/etc/kubernetes/pki"
KUBEADM_CONFIG = f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {API_SERVER.partition(":")[0]}}}
nodeRegistration:
  name: guest
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs:
  - {{name: node-ip, value: {ADDRESS}}}
  - {{name: system-reserved, value: "cpu=100m,memory=200Mi,ephemeral-storage=1Gi"}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
makeIPTablesUtilChains: false
kubeReserved: {{cpu: 250m, memory: 512Mi}}
kubeReservedCgroup: /podruntime.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""
STOCK_CONFIG = re.sub(r"(?m)^.*(system-reserved|kubeReserved|enforceNodeAllocatable).*\n", "", KUBEADM_CONFIG)
"""The same node with nothing reserved."""
# These have the shape of the units in Kubernetes's own packages.
KUBELET_UNITS = {
    "/usr/lib/systemd/system/kubelet.service": """\
[Unit]
Wants=containerd.service test-images.service
After=containerd.service test-images.service
StartLimitIntervalSec=0
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
""",
    "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": """\
[Service]
Environment="KUBELET_FILES=--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_FILES $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
""",
}
NETWORK_UNIT = f"""\
[Unit]
Before=kubelet.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=modprobe virtio_net
ExecStart=busybox ip address add {ADDRESS}/24 dev eth0
ExecStart=busybox ip link set eth0 up
[Install]
WantedBy=multi-user.target
"""
CURL = f"curl -fsS -m 30 --cacert {PKI}/ca.crt -H 'Authorization: Bearer {TOKEN}' https://{API_SERVER}"
PODS = f"{CURL}/api/v1/namespaces/default/pods"
FILES = "find /etc /var/lib/kubeslice /run/kubeslice/*.json -ipath '*kubeslice*' ! -type d 2>/dev/null; true"


def start_control_plane(guest: Guest, kubeadm_config: str = KUBEADM_CONFIG) -> ExitStack:
    """Closing the result stops it."""
    guest.run("rm /etc/systemd/system/kubelet.service")
    for path, text in KUBELET_UNITS.items():
        guest.write(path, text)
    guest.write("/root/kubeadm.yaml", kubeadm_config)
    guest.write("/etc/systemd/system/node-network.service", NETWORK_UNIT)
    guest.run("systemctl enable --now node-network")
    for phase in ("certs ca", "certs apiserver", "certs sa", "kubeconfig kubelet"):
        kubeadm(guest, phase)
    keys = {name: guest.run(f"cat {PKI}/{name}").stdout for name in KEYS}
    running = guest.cleanup.enter_context(ExitStack())
    running.enter_context(control_plane(guest.api_port, keys))
    wait_for(guest, f"{CURL}/readyz")
    return running


def reboot_node(guest: Guest) -> None:
    """Returns once the Node's status comes from the new boot."""
    guest.reboot()
    guest.run("mount -o ro /dev/vdb /mnt")
    wait_for(guest, f"{CURL}/api/v1/nodes/guest | grep $(cat /proc/sys/kernel/random/boot_id)")


def kubeadm(guest: Guest, phase: str) -> None:
    guest.run(f"/mnt/kubeadm init phase {phase} --config /root/kubeadm.yaml", timeout=400)


def node_status(guest: Guest, *, pods: int) -> dict:
    """The Node's status, once it shows this limit of pods, and so comes from the kubelet's present run."""
    command = (
        f"""{CURL}/api/v1/nodes/guest > /tmp/node && grep -q '"pods": "{pods}"' /tmp/node && cat /tmp/node"""
    )
    return json.loads(wait_for(guest, command))["status"]


def pretend_network_plugin(guest: Guest) -> None:
    """The runtime calls the node ready once it has any network config. No pod uses it."""
    network = {"cniVersion": "0.4.0", "name": "unused", "plugins": [{"type": "loopback"}]}
    guest.write("/etc/cni/net.d/unused.conflist", json.dumps(network))


def start_stock_node(guest: Guest) -> ExitStack:
    """Returns its control plane."""
    pretend_network_plugin(guest)
    running = start_control_plane(guest, STOCK_CONFIG)
    guest.run("systemctl enable kubelet")
    kubeadm(guest, "kubelet-start")
    wait_for_kubelet(guest)
    return running


def container(name: str = "main", seconds: int = 98765, **requests: str) -> dict:
    return {
        "name": name,
        "image": "localhost/busybox:test",
        "imagePullPolicy": "Never",
        "command": ["/bin/busybox", "sleep", str(seconds)],
        "resources": {"requests": requests},
    }


def start_pod(guest: Guest, name: str, **spec: object) -> None:
    spec.update(nodeName="guest", hostNetwork=True, enableServiceLinks=False, terminationGracePeriodSeconds=1)
    pod = json.dumps({"metadata": {"name": name}, "spec": spec})
    guest.run(f"{PODS} -H 'Content-Type: application/json' -d {shlex.quote(pod)}")


def start_pods(guest: Guest, numbers: range) -> None:
    for number in numbers:
        start_pod(guest, f"pod-{number}", containers=[container(cpu="10m", memory="8Mi")])


def sleepers(guest: Guest, count: int) -> str:
    """The pods' process IDs, once that many run."""
    return wait_for(guest, f"test $(pgrep -cf 'sleep 9876[5]') = {count} && pgrep -f 'sleep 9876[5]'")


def allocatable(guest: Guest, *, unlike: object = None) -> dict[str, int]:
    """The Node's allocatable, in the terms of `plan`, once it is no longer `unlike`."""
    for _ in range(60):
        node = json.loads(wait_for(guest, f"{CURL}/api/v1/nodes/guest"))["status"]["allocatable"]
        amounts = {
            "cpu_millis": parse_amount("cpu", node["cpu"]).millis,
            "memory_bytes": parse_amount("memory", node["memory"]).value,
            "pods": int(node["pods"]),
        }
        if amounts != unlike:
            return amounts
        guest.run("sleep 3")
    raise AssertionError(f"the Node still has {unlike}")


def assert_alike(now: dict[str, int], earlier: dict[str, int]) -> None:
    """A machine's memory differs by a few pages from one boot to the next."""
    assert now == {**earlier, "memory_bytes": pytest.approx(earlier["memory_bytes"], abs=2**18)}


def run_json(guest: Guest, command: str) -> dict:
    return json.loads(guest.run(f"kubeslice {command} --output json", timeout=400).stdout)
