"""A node with only Python is set up by the README's commands. Each test starts where the last one ended."""

import json
import re

import pytest

from ..package.building import CHECKOUT, build_one_file
from .booting import floors, wait_for, wait_for_kubelet
from .guest import Guest
from .shipping import assert_protected, make_plain_node, start_kubelet

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools]
README = CHECKOUT / "README.md"

# The pod that `kubectl debug node --profile=sysadmin` makes. The guest has no image with Python, so the
# node's /usr stands in for it. /host is read-only, to show that nothing has to be written there.
# The second container runs the node's own copy, as a DaemonSet of node-problem-detector would.
DEBUG_POD = """\
apiVersion: v1
kind: Pod
metadata: {name: debugger}
spec:
  hostNetwork: true
  hostPID: true
  hostIPC: true
  restartPolicy: Never
  containers:
  - name: debugger
    image: localhost/busybox:test
    imagePullPolicy: Never
    command: [/usr/bin/python3, /usr/local/bin/kubeslice, check, --root, /host, --output, json]
    securityContext: {privileged: true}
    volumeMounts:
    - {name: host, mountPath: /host, readOnly: true}
    - {name: usr, mountPath: /usr, readOnly: true}
    - {name: lib, mountPath: /lib, readOnly: true}
    - {name: lib64, mountPath: /lib64, readOnly: true}
  - name: detector
    image: localhost/busybox:test
    imagePullPolicy: Never
    command: [/bin/chroot, /host, /usr/local/bin/kubeslice, check, --output, npd]
    env: [{name: PATH, value: /usr/bin}]
    securityContext: {privileged: true}
    volumeMounts: [{name: host, mountPath: /host, readOnly: true}]
  volumes:
  - {name: host, hostPath: {path: /}}
  - {name: usr, hostPath: {path: /usr}}
  - {name: lib, hostPath: {path: /lib}}
  - {name: lib64, hostPath: {path: /lib64}}
"""


def test_from_the_one_file_to_a_protected_node(guest: Guest, tmp_path) -> None:
    make_plain_node(guest)
    start_kubelet(guest)
    guest.copy_in(build_one_file(tmp_path), "/src/kubeslice.pyz")

    (block,) = re.findall(r"(?m)^# install -m 755 kubeslice.pyz.*\n(?:# .*\n)+", README.read_text())
    commands = [line.removeprefix("# ") for line in block.splitlines()]
    copying, installing = commands
    guest.run(copying)
    before = guest.run("kubeslice check").stdout
    installed = guest.run(installing, timeout=900)
    print(before, installed.stderr, installed.stdout, guest.run("kubeslice check").stdout)
    assert (before.splitlines()[0], "has no floor" in before) == ("0 errors, 1 warning.", True)
    assert ("warning" in installed.stderr, "Protected: memory, PIDs, CPU, swap." in installed.stdout) == (
        False,
        True,
    )

    wait_for_kubelet(guest)
    assert_protected(guest)
    assert guest.run("kubeslice check --output npd", user="alice").stdout.startswith("no errors")


def test_the_timer_writes_the_textfile(guest: Guest) -> None:
    guest.run("mkdir /var/lib/collector && kubeslice install --textfile /var/lib/collector/kubeslice.prom")
    guest.run("systemctl start kubeslice-check.service")
    lines = guest.run("cat /var/lib/collector/*", user="alice").stdout.splitlines()
    assert {"kubeslice_check_success 1", 'kubeslice_protected{resource="memory"} 1'} <= set(lines)
    assert any(line.startswith('kubeslice_memory_working_set_bytes{role="kube-reserved"') for line in lines)


def test_a_reboot_brings_it_all_back(guest: Guest) -> None:
    guest.reboot()
    wait_for_kubelet(guest)
    assert_protected(guest, has_rebooted=True)


def test_a_debug_pod_sees_what_the_node_sees(guest: Guest) -> None:
    """This follows the reboot, since until then `charged-outside` comes and goes as containers start."""
    guest.run("systemctl set-property --runtime podruntime.slice CPUWeight=77")
    guest.write("/etc/kubernetes/manifests/debugger.yaml", DEBUG_POD)
    log = "/var/log/pods/*debugger*/debugger/0.log"
    wait_for(guest, f"grep ' stdout F }}$' {log}")
    from_pod = json.loads(guest.run(f"sed -n 's/^[^ ]* stdout F //p' {log}").stdout)
    on_node = json.loads(guest.run("kubeslice check --output json", check=False).stdout)

    def faults(result):
        return [
            (found["code"], found["subject"]) for found in result["findings"] if found["severity"] != "info"
        ]

    assert faults(from_pod) == faults(on_node) == [("drift", "podruntime.slice")]
    # Only a running container shows its limit of PIDs, and the debug pod's containers have ended.
    for verdict in (*from_pod["protection"], *on_node["protection"]):
        verdict["reason"] = verdict["reason"].partition(", and a container stops at")[0]
    assert from_pod["protection"] == on_node["protection"]
    line = wait_for(guest, "grep stdout /var/log/pods/*debugger*/detector/0.log").partition(" stdout F ")[2]
    assert (line[:5], line) == ("drift", guest.run("kubeslice check --output npd", check=False).stdout)


def test_the_daemons_keep_their_floor_after_that_privileged_pod(guest: Guest) -> None:
    assert "memory_recursiveprot" not in guest.run("cat /proc/mounts").stdout
    home = "/podruntime.slice"
    both, *each = floors(guest, home, f"{home}/kubelet.service", f"{home}/containerd.service")
    assert (min(each) >= 96, sum(each)) == (True, both)
