"""Steps that the boot tests share."""

from __future__ import annotations

import json
import re
from pathlib import Path

from .guest import Guest

CONFIG = "/var/lib/kubelet/config.yaml"
KOPS = (Path(__file__).parents[1] / "recordings/kops/kubelet.yaml").read_text()
POD = """\
apiVersion: v1
kind: Pod
metadata: {name: sleeper, namespace: default, uid: abc}
spec:
  hostNetwork: true
  containers:
  - name: main
    image: localhost/busybox:test
    imagePullPolicy: Never
    command: [/bin/busybox, sleep, "98765"]
    resources: {requests: {cpu: 100m, memory: 32Mi}}
"""
POD_SLICE = "kubepods-burstable-podabc.slice"


def wait_for(guest: Guest, command: str) -> str:
    """It pauses between tries, which would take the emulated CPU from what is being waited for."""
    return guest.wait_until(f"{command} || {{ sleep 3; false; }}", timeout=400).stdout


def check(guest: Guest, user: str = "root") -> tuple[int, list[dict[str, str]]]:
    # Soon after a boot, an emulated kubelet can take a minute to answer.
    result = guest.run("kubeslice check --timeout 180 --output json", user=user, check=False, timeout=500)
    assert result.returncode in (0, 3), result.stderr
    return result.returncode, json.loads(result.stdout)["findings"]


def faults_among(guest: Guest, findings: list[dict[str, str]]) -> list[dict[str, str]]:
    """The errors and warnings, without those that only say that the guest has cgroup v1."""
    expected = ("cgroup-v1", "protect-needs-v2") if is_v1(guest) else ()
    return [found for found in findings if found["severity"] != "info" and found["code"] not in expected]


def show(guest: Guest, unit: str, name: str) -> str:
    return guest.run(f"systemctl show --value --property {name} {unit}").stdout.strip()


def cgroup_of(guest: Guest, service: str) -> str:
    """Where the kernel counts the memory of the service's main process."""
    text = guest.run(f"cat /proc/$(systemctl show --value --property MainPID {service})/cgroup").stdout
    return re.findall(r"^(?:\d+:memory|0:):(.*)", text, re.MULTILINE)[0]


def is_v1(guest: Guest) -> bool:
    return guest.kind.endswith("hybrid")


def memory_cap(guest: Guest, path: str) -> int:
    file = f"memory{path}/memory.limit_in_bytes" if is_v1(guest) else f"{path}/memory.max"
    return int(guest.run(f"cat /sys/fs/cgroup/{file}").stdout)


def pid_cap(guest: Guest, path: str) -> int:
    folder = f"pids{path}" if is_v1(guest) else path
    return int(guest.run(f"cat /sys/fs/cgroup/{folder}/pids.max").stdout)


def cpu_share(guest: Guest, path: str) -> int:
    file = f"cpu{path}/cpu.shares" if is_v1(guest) else f"{path}/cpu.weight"
    return int(guest.run(f"cat /sys/fs/cgroup/{file}").stdout)


def floors(guest: Guest, *paths: str) -> list[int]:
    """The hard floor of each cgroup, in mebibytes."""
    return [int(guest.run(f"cat /sys/fs/cgroup{path}/memory.min").stdout) >> 20 for path in paths]


def assert_floors_are_gone(guest: Guest) -> None:
    if not is_v1(guest):  # cgroup v1 has no floors.
        assert guest.run("cat /sys/fs/cgroup/{system,podruntime}.slice/memory.min").stdout == "0\n0\n"


def assert_kubelet_exits_as_check_says(guest: Guest, path: str) -> None:
    status, findings = check(guest, user="alice")
    (missing,) = (
        finding
        for finding in findings
        if (finding["code"], finding["severity"]) == ("slice-missing", "error")
    )
    assert status == 3
    assert f"{path} does not exist" in missing["message"]
    assert "boot-not-installed" in [finding["code"] for finding in findings]

    guest.run("systemctl enable --now kubelet")
    last_words = wait_for(guest, "journalctl -u kubelet | grep 'Failed to start ContainerManager'")
    assert "Failed to enforce" in last_words


def wait_for_kubelet(guest: Guest) -> None:
    """Until this run of the kubelet starts its plug-ins, which it does once it has enforced its limits."""
    run = "_SYSTEMD_INVOCATION_ID=$(systemctl show --value --property InvocationID kubelet)"
    wait_for(guest, f"journalctl {run} | grep 'Starting Kubelet Plugin Manager'")
