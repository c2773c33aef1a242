"""A cluster of one node in a guest: etcd, an API server, and a kubelet whose files kubeadm writes.

It has no scheduler and no network plug-in, so a pod needs `nodeName` and `hostNetwork`.
"""

import json
import re
import shlex

import pytest

from kubeslice.model.quantity import parse_amount

from .booting import wait_for, wait_for_kubelet
from .guest import Guest

ADDRESS = "192.0.2.1"
PKI = "/etc/kubernetes/pki"
KUBEADM_CONFIG = f"""\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {ADDRESS}}}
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
CONTROL_PLANE = {
    "etcd": "/mnt/etcd --data-dir /var/lib/etcd --heartbeat-interval 500 --election-timeout 2500",
    "apiserver": f"/mnt/kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS}"
    f" --client-ca-file {PKI}/ca.crt --tls-cert-file {PKI}/apiserver.crt"
    f" --tls-private-key-file {PKI}/apiserver.key --service-account-key-file {PKI}/sa.pub"
    f" --service-account-signing-key-file {PKI}/sa.key --service-account-issuer https://guest"
    " --service-cluster-ip-range 10.96.0.0/12 --token-auth-file /root/tokens.csv"
    " --authorization-mode AlwaysAllow --disable-admission-plugins ServiceAccount"
    " --enable-priority-and-fairness=false --watch-cache=false --profiling=false",
}
CURL = f"curl -fsS -m 30 --cacert {PKI}/ca.crt -H 'Authorization: Bearer test' https://{ADDRESS}:6443"
PODS = f"{CURL}/api/v1/namespaces/default/pods"
FILES = "find /etc /var/lib/kubeslice /run/kubeslice/*.json -ipath '*kubeslice*' ! -type d 2>/dev/null; true"


def start_control_plane(guest: Guest, kubeadm_config: str = KUBEADM_CONFIG) -> None:
    guest.run("rm /etc/systemd/system/kubelet.service")
    for path, text in KUBELET_UNITS.items():
        guest.write(path, text)
    guest.write("/root/kubeadm.yaml", kubeadm_config)
    guest.write("/root/tokens.csv", "test,admin,1,system:masters\n")
    for phase in ("certs ca", "certs apiserver", "certs sa", "kubeconfig kubelet"):
        kubeadm(guest, phase)
    resume_control_plane(guest)


def resume_control_plane(guest: Guest) -> None:
    """It does not start by itself after a reboot."""
    guest.run(f"mountpoint -q /mnt || mount -o ro /dev/vdb /mnt; busybox ip address add {ADDRESS}/32 dev lo")
    for name, command in CONTROL_PLANE.items():
        guest.run(f"systemd-run --unit={name} --slice=harness.slice --property=Restart=always {command}")
    wait_for(guest, f"{CURL}/readyz")


def kubeadm(guest: Guest, phase: str) -> None:
    guest.run(f"/mnt/kubeadm init phase {phase} --config /root/kubeadm.yaml", timeout=400)


def node_status(guest: Guest, *, pods: int) -> dict:
    """The Node's status, once it shows this limit of pods, and so comes from the kubelet's present run."""
    command = (
        f"""{CURL}/api/v1/nodes/guest > /tmp/node && grep -q '"pods": "{pods}"' /tmp/node && cat /tmp/node"""
    )
    return json.loads(wait_for(guest, command))["status"]


def start_stock_node(guest: Guest) -> None:
    # The runtime calls the node ready once it has any network config. No pod uses it.
    network = {"cniVersion": "0.4.0", "name": "unused", "plugins": [{"type": "loopback"}]}
    guest.write("/etc/cni/net.d/unused.conflist", json.dumps(network))
    start_control_plane(guest, STOCK_CONFIG)
    guest.run("systemctl daemon-reload && systemctl enable kubelet")
    kubeadm(guest, "kubelet-start")
    wait_for_kubelet(guest)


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
