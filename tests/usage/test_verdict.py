"""The verdict of `check` and `status`, on a node in a folder. The guests test it on a real kernel."""

import os

import pytest

from ..config.support import HEADER
from ..helpers import GI, cli, cli_json
from ..inputs.distributions import CONFIG, Root

CGROUPS = "/sys/fs/cgroup"
RESERVED = "kubeReserved: {memory: 1Gi, pid: '1000'}"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS", raising=False)
    root = Root(tmp_path)
    root.boot()
    root.put("/proc/meminfo", "MemTotal: 16777216 kB\nSwapTotal: 1048576 kB\n")
    root.put(f"{CGROUPS}/cgroup.controllers", "cpu io memory pids")
    root.put(CONFIG, HEADER + RESERVED)
    return root


def verdicts(root):
    checked = cli_json("check", "--root", root.path)["protection"]
    assert cli_json("status", "--root", root.path, "--interval=0")["kubeslice"]["protection"] == checked
    return {verdict["resource"]: verdict for verdict in checked}


def protected(root):
    return [name for name, verdict in verdicts(root).items() if verdict["is_protected"]]


def protect(root):
    values = {"memory.min": GI, "memory.swap.max": 0, "cpu.weight": 626, "io.weight": "default 1000"}
    root.put_all({f"{CGROUPS}/podruntime.slice/{name}": str(value) for name, value in values.items()})
    root.put(f"{CGROUPS}/kubepods.slice/pids.max", "59000")


def test_each_gap_comes_with_its_fix(root):
    assert protected(root) == []
    assert all(verdict["fix"] for verdict in verdicts(root).values())
    text = cli("check", "--root", root.path).stdout
    assert "For memory, CPU, swap: run `kubeslice install --protection=full && kubeslice apply" in text


def test_it_goes_by_where_the_kubelet_really_runs(root):
    protect(root)
    assert protected(root) == ["memory", "PIDs", "CPU", "swap"]
    root.run("kubelet")
    root.put("/proc/meminfo", "MemTotal: 16777216 kB\nSwapTotal: 1048576 kB\n")
    assert protected(root) == ["PIDs"]
    assert "restarts" in verdicts(root)["memory"]["fix"]


def test_the_disk_must_honour_the_weight(root):
    protect(root)
    device = os.stat(root.path).st_dev
    block = root.path / "sys/block"
    root.put_all({"/sys/block/sda/dev": "8:0", "/sys/block/sda/sda1/partition": "1"})
    root.put("/sys/block/sda/queue/scheduler", "[mq-deadline] bfq")
    for link, target in (
        ("dm-0/slaves/sda1", "sda/sda1"),
        (f"../dev/block/{os.major(device)}:{os.minor(device)}", "dm-0"),
    ):
        (block / link).parent.mkdir(parents=True)
        (block / link).symlink_to(block / target)
    assert verdicts(root)["disk"]["reason"] == "sda ignores I/O weights"
    root.put(f"{CGROUPS}/io.cost.qos", "8:0 enable=1 ctrl=auto")
    assert "disk" in protected(root)
    root.put(f"{CGROUPS}/io.cost.qos", "8:0 enable=0 ctrl=auto")
    root.put("/sys/block/sda/queue/scheduler", "mq-deadline [bfq]")
    assert "disk" in protected(root)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (RESERVED, []),
        ("maxPods: 5", ["nothing-reserved", "no-pid-reservation"]),
        ("kubeReserved: {memory: 1Gi}", ["no-pid-reservation"]),
        ("kubeReserved: {memory: 1Gi}\npodPidsLimit: 100", []),
        (f"{RESERVED}\nmaxPods: 500", ["reservation-too-small"]),
    ],
)
def test_too_little_reserved_is_a_warning(root, config, expected):
    root.put(CONFIG, HEADER + config)
    findings = cli_json("check", "--root", root.path)["findings"]
    assert [finding["code"] for finding in findings if finding["code"] != "checks-left-out"] == expected
