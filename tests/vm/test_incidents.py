"""Each cause is staged beside a real kubelet, and named afterwards. The tests run in order."""

import json

import pytest

from .booting import CONFIG, wait_for, wait_for_kubelet
from .guest import Guest

pytestmark = [pytest.mark.guests("257"), pytest.mark.long, pytest.mark.mebibytes(1536)]
MANIFESTS = "/etc/kubernetes/manifests"
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
NODE = f"{HEADER}kubeReserved: {{memory: 900Mi}}\nevictionHard: {{memory.available: 0%}}\npodPidsLimit: 50\n"
FORGED = 'E0101 00:00:00.000000 1 controller.go:1] "Failed to update lease" err="deadline exceeded"'


def incidents(guest: Guest) -> list[dict]:
    return json.loads(guest.run("kubeslice incidents --output json", timeout=400).stdout)["incidents"]


def run_pod(guest: Guest, uid: str, script: str, **container: object) -> None:
    command = ["/bin/busybox", "sh", "-c", f"{script}; /bin/busybox sleep 9999"]
    container.update(name="main", image="localhost/busybox:test", imagePullPolicy="Never", command=command)
    spec = {
        "hostNetwork": True,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": uid, "namespace": "default", "uid": uid},
        "spec": spec,
    }
    guest.write(f"{MANIFESTS}/pod.json", json.dumps(pod))


def test_a_healthy_node_with_deliberate_restarts_has_none(guest: Guest) -> None:
    guest.write(CONFIG, NODE)
    guest.run("mkdir -p /var/log/journal && journalctl --flush && systemctl enable --now kubelet")
    for units in ("kubelet", "containerd", "containerd kubelet"):
        wait_for_kubelet(guest)
        guest.run(f"systemctl restart {units}", timeout=400)
    guest.run("echo 'cgroup: fork rejected by pids controller in /system.slice/a.service' > /dev/kmsg")
    guest.run(f"echo '{FORGED}' | systemd-cat -t kubelet")
    wait_for_kubelet(guest)
    assert guest.run("kubeslice incidents").stdout.startswith("No incident. The journal goes back to ")


def test_each_cause_is_staged(guest: Guest) -> None:
    def logged(text: str) -> None:
        wait_for(guest, f"journalctl -b --quiet --grep '{text}'")

    run_pod(guest, "capped", "/bin/busybox tail /dev/zero", resources={"limits": {"memory": "32Mi"}})
    logged("oom_memcg=.*podcapped")
    run_pod(guest, "greedy", "/bin/busybox tail /dev/zero")
    logged("oom_memcg=/kubepods.slice,")
    run_pod(guest, "forking", "while /bin/busybox sleep 99 & do :; done")
    logged("fork rejected.*podforking")
    hoard = "/bin/busybox dd if=/dev/zero bs=450M count=1 | /bin/busybox sleep 9999"
    run_pod(guest, "hoarding", hoard)
    guest.write(CONFIG, NODE.replace("0%", "250Mi"))
    guest.run("systemctl restart kubelet", timeout=400)
    logged("pod is evicted successfully")
    guest.run(f"rm {MANIFESTS}/pod.json")
    guest.write(CONFIG, NODE)
    guest.run("systemctl restart kubelet", timeout=400)

    guest.run("systemd-run --unit=leaky --property=OOMScoreAdjust=500 tail /dev/zero")
    logged("global_oom")
    guest.run("systemctl kill --kill-whom=main --signal=KILL containerd")
    logged("containerd.service: Failed")
    guest.run("systemctl start containerd", timeout=400)
    wait_for_kubelet(guest)
    guest.run("systemctl kill --kill-whom=main --signal=STOP containerd")
    logged("container runtime is down|pleg was last seen")
    guest.run("systemctl kill --kill-whom=main --signal=CONT containerd")


def test_they_are_named_with_their_culprits_also_after_a_reboot(guest: Guest) -> None:
    before = incidents(guest)
    print(guest.run("kubeslice incidents").stdout)
    assert {(found["cause"], found["culprit"]) for found in before} == {
        ("container-oom", "pod default/capped-guest (capped)"),
        ("pods-oom", "pod default/greedy-guest (greedy)"),
        ("pids", "pod default/forking-guest (forking)"),
        ("eviction", "pod default/hoarding-guest (hoarding)"),
        ("node-oom", "leaky.service"),
        ("daemon-exit", "containerd.service"),
        ("stall", "containerd.service"),
    }
    guest.reboot()
    assert [{**found, "count": 0, "last_time": 0} for found in incidents(guest)] == [
        {**found, "count": 0, "last_time": 0} for found in before
    ]
