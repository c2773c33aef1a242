"""Steps that the tests of the one file and of the packages share."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path

from .booting import CONFIG, cgroup_of, faults_among, floors, is_v1, memory_cap, wait_for_kubelet
from .guest import Guest

INSTALL = "kubeslice install --protection full --configure-kubelet --timer"
KUBELET_CONFIG = (
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfailCgroupV1: false\n"
)


def make_plain_node(guest: Guest) -> None:
    """Leave only Debian's Python."""
    guest.run("rm -r /opt/kubeslice /usr/local/bin/kubeslice /src/* /usr/lib/python3/dist-packages")
    for module in ("kubeslice", "attrs", "click", "yaml", "dbus_next", "pystemd", "pip"):
        assert guest.run(f"python3 -c 'import {module}'", check=False).returncode == 1
    use_kubeadms_variable(guest)


def use_kubeadms_variable(guest: Guest) -> None:
    unit = (Path(__file__).parent / "overlay/etc/systemd/system/kubelet.service").read_text()
    unit = unit.replace(f"--config {CONFIG}", "$KUBELET_CONFIG_ARGS")
    unit = unit.replace("[Service]\n", f'[Service]\nEnvironment="KUBELET_CONFIG_ARGS=--config={CONFIG}"\n')
    guest.write("/etc/systemd/system/kubelet.service", unit)
    guest.run("systemctl daemon-reload && systemctl enable containerd kubelet && systemctl start containerd")


def start_kubelet(guest: Guest) -> None:
    guest.write(CONFIG, KUBELET_CONFIG)
    guest.run("systemctl restart kubelet")
    wait_for_kubelet(guest)


def listed_restarts(output: str) -> str:
    (command,) = re.findall(r"(?m)^Restarts due: (.*)", output)
    return command


def cloud_init_script(commands: list[str], one_file: Path | str, checksum: str) -> str:
    """The example's commands as cloud-init joins them, with its two blanks filled in."""
    script = re.sub(r"(?m)^url=.*", f"url=file://{one_file}", "\n".join(commands))
    return script.replace("CHECKSUM", checksum)


def assert_protected(guest: Guest, *, has_rebooted: bool = False) -> None:
    """By `check`, and by what the kernel holds after the kubelet has enforced its own numbers."""
    result = json.loads(guest.run("kubeslice check --output json").stdout)
    faults = faults_among(guest, result["findings"])
    # Until a reboot, the pages of the daemons' programs stay charged to the slice that first read them.
    assert [fault for fault in faults if has_rebooted or fault["code"] != "charged-outside"] == []
    gaps = {verdict["resource"] for verdict in result["protection"] if not verdict["is_protected"]}
    assert gaps - {"disk"} == ({"memory"} if is_v1(guest) else set())  # The disk needs --disk-limits.
    for daemon in ("kubelet", "containerd"):
        assert cgroup_of(guest, daemon) == f"/podruntime.slice/{daemon}.service"
    total = int(guest.run("awk '/MemTotal/ {print $2}' /proc/meminfo").stdout) * 1024
    # The formula counts one pod for each 128Mi, and 8Mi for the system in each Gi.
    reserved = (256 + 11 * (total >> 27) + 160 + 8 * math.ceil(total / 2**30)) * 2**20
    assert memory_cap(guest, "/kubepods.slice") == total - reserved
    if not is_v1(guest):
        assert 200 <= floors(guest, "/podruntime.slice")[0] <= reserved >> 21
