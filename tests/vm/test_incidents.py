"""Each cause is staged beside a real kubelet, and named afterwards. The tests run in order."""

import json
import os
import signal
import subprocess
import time

import pytest

from .booting import CONFIG, wait_for, wait_for_kubelet
from .cluster import PODS, container, sleepers, start_pod, start_pods, start_stock_node
from .guest import Guest, GuestError

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools, pytest.mark.mebibytes(2048)]
FORGED = 'E0101 00:00:00.000000 1 controller.go:1] "Failed to update lease" err="deadline exceeded"'
LEAK = "/bin/busybox tail /dev/zero"


@pytest.fixture(scope="module")
def culprits():
    return {}


def incidents(guest: Guest) -> list[dict]:
    return json.loads(guest.run("kubeslice incidents --output json", timeout=400).stdout)["incidents"]


def newest_incident(guest: Guest, cause: str) -> dict:
    """Waits for one of this cause."""
    wait_for(guest, f"""sleep 20; kubeslice incidents --output json | grep '"cause": "{cause}"' """)
    return [incident for incident in incidents(guest) if incident["cause"] == cause][-1]


def restart_with(guest: Guest, settings: str) -> None:
    guest.write(CONFIG, guest.run("cat /root/stock.yaml").stdout + settings)
    guest.run("systemctl restart kubelet", timeout=400)
    wait_for_kubelet(guest)


def test_a_healthy_node_with_deliberate_restarts_has_none(guest: Guest) -> None:
    guest.run("mkdir -p /var/log/journal && journalctl --flush")
    start_stock_node(guest)
    guest.run(f"cp {CONFIG} /root/stock.yaml && systemctl restart containerd kubelet", timeout=400)
    restart_with(
        guest, "kubeReserved: {memory: 1500Mi}\nevictionHard: {memory.available: 0%}\npodPidsLimit: 50\n"
    )
    guest.run("echo 'cgroup: fork rejected by pids controller in /system.slice/a.service' > /dev/kmsg")
    guest.run(f"echo '{FORGED}' | systemd-cat -t kubelet")
    assert guest.run("kubeslice incidents").stdout.startswith("No incident. The journal goes back to ")


def test_each_cause_is_staged(guest: Guest, culprits: dict) -> None:
    def logged(text: str) -> None:
        wait_for(guest, f"journalctl -b --quiet --grep '{text}'")

    def stage(cause: str, script: str, sign: str, **resources: object) -> None:
        main = {**container(), "command": ["/bin/busybox", "sh", "-c", script], "resources": resources}
        start_pod(guest, cause, containers=[main], restartPolicy="Never")
        uid = json.loads(guest.run(f"{PODS}/{cause}").stdout)["metadata"]["uid"]
        culprits[cause] = f"pod default/{cause} ({uid})"
        logged(sign)
        guest.run(f"{PODS}/{cause} -X DELETE")

    stage("container-oom", LEAK, "oom_memcg=.*-pod", limits={"memory": "32Mi"})
    stage("pods-oom", LEAK, "oom_memcg=/kubepods.slice,")
    stage("pids", "while true; do /bin/busybox sleep 99 & done", "fork rejected.*kubepods")
    restart_with(guest, "kubeReserved: {memory: 1500Mi}\nevictionHard: {memory.available: 250Mi}\n")
    stage(
        "eviction",
        "/bin/busybox dd if=/dev/zero bs=300M | /bin/busybox sleep 9999",
        "is evicted successfully|failed to evict",
    )

    guest.run("systemd-run --unit=leaky --property=OOMScoreAdjust=500 tail /dev/zero")
    logged("global_oom")
    time.sleep(30)  # Otherwise the leak would explain the runtime's silence.
    guest.run("systemctl kill --kill-whom=main --signal=STOP containerd")
    logged("container runtime is down|pleg was last seen")
    guest.run("systemctl kill --kill-whom=main --signal=KILL containerd")
    logged("containerd.service: Failed")
    culprits.update(
        {"node-oom": "leaky.service", "stall": "containerd.service", "daemon-exit": "containerd.service"}
    )


def test_they_are_named_with_their_culprits_also_after_a_reboot(guest: Guest, culprits: dict) -> None:
    print(guest.run("kubeslice incidents").stdout)
    for is_rebooted in (False, True):
        if is_rebooted:
            guest.reboot()
        named = {(found["cause"], found["culprit"]) for found in incidents(guest)}
        # Each leak can also make the kubelet miss a lease.
        side_effects = {("stall", None), *(("stall", culprit) for culprit in culprits.values())}
        assert set(culprits.items()) <= named <= {*culprits.items(), *side_effects}


def test_a_full_disk_is_not_blamed_on_the_pods_that_it_costs(guest: Guest) -> None:
    restart_with(guest, "")
    start_pods(guest, range(2))
    sleepers(guest, 2)
    guest.run("fallocate --length $(df --output=avail --block-size=1 / | tail -1) /var/filler")
    incident = newest_incident(guest, "disk-full")
    guest.run("rm /var/filler")
    assert (incident["culprit"], "default/pod-" in incident["evidence"]) == (None, True)
    assert not any("default/pod-" in str(other["culprit"]) for other in incidents(guest))


def test_a_stopped_api_server_is_named(guest: Guest) -> None:
    own_server = subprocess.check_output(["pgrep", "--parent", str(os.getpid()), "kube-apiserver"])
    os.kill(int(own_server), signal.SIGKILL)
    assert newest_incident(guest, "api-server")["fix"].startswith("check the API server")


def test_a_reset_is_named_and_the_reboot_before_it_is_not(guest: Guest) -> None:
    guest.run("journalctl --sync")
    with pytest.raises(GuestError, match="restarted"):
        guest.run("echo b > /proc/sysrq-trigger", timeout=400)
    assert "just before came" in newest_incident(guest, "unclean-reboot")["evidence"]
    assert [incident["cause"] for incident in incidents(guest)].count("unclean-reboot") == 1
