"""The verdict of `check` and `status`, on a node in a folder. The guests test it on a real kernel."""

import os

import pytest

from ..config.support import HEADER
from ..helpers import GI, cli, cli_json
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, Root

CGROUPS = "/sys/fs/cgroup"
RESERVED = "kubeReserved: {memory: 1Gi, pid: '3000'}"

PROTECT = "run `kubeslice install --protection=full --configure-kubelet --restart`"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS", raising=False)
    root = Root(tmp_path)
    root.boot()
    root.put("/proc/meminfo", "MemTotal: 16777216 kB\nSwapTotal: 1048576 kB\n")
    root.put(f"{CGROUPS}/cgroup.controllers", "cpu io memory pids")
    root.put(CONFIG, HEADER + RESERVED)
    return root


def verdicts(root, *flags):
    checked = cli_json("check", "--root", root.path, *flags)["protection"]
    status = cli_json("status", "--root", root.path, "--interval=0", *flags)
    assert status["kubeslice"]["protection"] == checked
    return {verdict["resource"]: verdict for verdict in checked}


def protected(root, *flags):
    return [name for name, verdict in verdicts(root, *flags).items() if verdict["is_protected"]]


def protect(root):
    values = {"memory.min": GI, "memory.swap.max": 0, "cpu.weight": 626, "io.weight": "default 1000"}
    root.put_all({f"{CGROUPS}/podruntime.slice/{name}": str(value) for name, value in values.items()})
    root.put(f"{CGROUPS}/kubepods.slice/pids.max", "57000")


def test_each_gap_comes_with_its_fix(root):
    assert protected(root) == []
    assert all(verdict["fix"] for verdict in verdicts(root).values())
    text = cli("check", "--root", root.path).stdout
    assert f"For memory, PIDs, CPU, disk, swap: {PROTECT}" in text


def test_it_goes_by_where_the_kubelet_really_runs(root):
    protect(root)
    assert protected(root) == ["memory", "PIDs", "CPU", "swap"]
    root.run("kubelet")
    root.put("/proc/meminfo", "MemTotal: 16777216 kB\nSwapTotal: 1048576 kB\n")
    assert protected(root) == ["PIDs"]
    assert verdicts(root)["memory"]["fix"] == PROTECT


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
    root.put(f"{CGROUPS}/io.cost.qos", "")
    assert verdicts(root)["disk"]["reason"] == "sda ignores I/O weights"
    assert "--disk-limits=auto" in verdicts(root)["disk"]["fix"]
    root.put(f"{CGROUPS}/io.cost.qos", "8:0 enable=1 ctrl=auto")
    assert "only guesses" in verdicts(root)["disk"]["reason"]
    root.put_all(
        {f"{CGROUPS}/io.cost.qos": "8:0 enable=1 ctrl=user", f"{CGROUPS}/io.cost.model": "8:0 ctrl=user"}
    )
    assert "disk" in protected(root)
    root.put("/sys/block/sda/queue/scheduler", "mq-deadline [bfq]")
    root.put(f"{CGROUPS}/podruntime.slice/io.bfq.weight", "default 1000")
    assert "disk" not in protected(root)
    root.put(f"{CGROUPS}/io.cost.qos", "8:0 enable=0 ctrl=auto")
    assert "has BFQ" in verdicts(root)["disk"]["reason"]
    root.put_all({"/sys/block/dm-0/dm/uuid": "mpath-36001", "/sys/block/dm-0/dev": "253:0"})
    assert verdicts(root)["disk"]["reason"] == "dm-0 ignores I/O weights"


def start(root, process, cgroup, pid):
    root.run(process, process=process, pid=pid)
    root.put(f"/proc/{pid}/cgroup", f"0::{cgroup}\n")


def test_the_runtime_counts_as_the_kubelet_does(root):
    protect(root)
    start(root, "kubelet", "/podruntime.slice/kubelet.service", 700)
    start(root, "dockerd", "/system.slice/docker.service", 600)
    assert protected(root) == ["memory", "PIDs", "CPU", "swap"]
    start(root, "containerd", "/system.slice/containerd.service", 500)
    assert protected(root) == ["PIDs", "swap"]
    assert verdicts(root, "--protect")["CPU"]["fix"].startswith("reboot")

    root.put("/proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0")
    floors = ["system.slice", "podruntime.slice/kubelet.service", "system.slice/containerd.service"]
    for cgroup in floors:
        assert "memory" not in protected(root)
        root.put(f"{CGROUPS}/{cgroup}/memory.min", "max")
    assert "memory" in protected(root)


@pytest.mark.parametrize(
    ("resource", "file", "text"),
    [
        ("memory", "podruntime.slice/memory.min", "4096"),
        ("CPU", "kubepods.slice/cpu.weight", "10000"),
        ("PIDs", "kubepods.slice/pids.max", "59000"),
        ("PIDs", "../../../proc/loadavg", "0.1 0.1 0.1 1/2000 7"),
    ],
)
def test_a_value_that_is_set_can_still_be_too_small(root, resource, file, text):
    protect(root)
    assert resource in protected(root)
    root.put(f"{CGROUPS}/{file}", text)
    assert resource not in protected(root)


def test_the_config_alone_protects_nothing(root):
    root.put("/sys/devices/system/cpu/online", "0")
    assert protected(root, "--pod-max-pids=100", "--protect") == []
    root.put(
        f"{CGROUPS}/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda.slice/pids.max", "100"
    )
    assert protected(root) == ["PIDs"]
    root.put(f"{CGROUPS}/kubepods.slice/kubepods-podb.slice/pids.max", "max")
    assert protected(root) == []


def test_the_pid_limit_that_binds_a_container_is_shown(root):
    protect(root)
    scope = f"{CGROUPS}/kubepods.slice/kubepods-poda.slice/cri-containerd-1.scope/pids.max"
    root.put(scope, "3551")
    assert verdicts(root)["PIDs"]["reason"].endswith("a container stops at 3551")
    root.put(scope, "max")
    assert "container" not in verdicts(root)["PIDs"]["reason"]


def test_the_formulas_own_amount_is_enough_for_a_tiny_node(root):
    root.put("/proc/meminfo", f"MemTotal: {400 * 1024} kB\n")
    root.put(CONFIG, HEADER + "kubeReserved: {memory: 133Mi, pid: '3000'}")
    assert "reservation-too-small" not in cli("check", "--root", root.path).stdout


def test_too_few_reserved_pids_are_raised_to_what_a_full_node_needs(root):
    root.put(CONFIG, f"{HEADER}systemReserved: {{pid: '1000'}}")
    assert "install --system-reserved=pid=2500 --protection=full" in verdicts(root)["PIDs"]["fix"]


def test_rke2_is_protected_where_it_stands(root):
    rke2 = DISTRIBUTIONS["RKE2"]
    root.put_all(rke2.units)
    root.run("kubelet", rke2.unit)
    assert verdicts(root)["CPU"]["fix"] == PROTECT
    root.put_all({f"{CGROUPS}/system.slice/cpu.weight": "626", f"{CGROUPS}/system.slice/memory.min": str(GI)})
    assert protected(root, "--protect") == ["CPU", "swap"]
    root.put(f"{CGROUPS}/system.slice/{rke2.unit}/memory.min", str(GI))
    assert protected(root, "--protect") == ["memory", "CPU", "swap"]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (RESERVED, []),
        ("maxPods: 5", ["nothing-reserved"]),
        ("kubeReserved: {memory: 1Gi}", ["no-pid-reservation"]),
        ("kubeReserved: {memory: 1Gi}\npodPidsLimit: 100", []),
        ("kubeReserved: {memory: 500Mi, pid: '3000'}", ["reservation-too-small"]),
    ],
)
def test_too_little_reserved_is_a_warning(root, config, expected):
    root.put(CONFIG, HEADER + config)
    findings = cli_json("check", "--root", root.path)["findings"]
    assert [finding["code"] for finding in findings if finding["code"] != "checks-left-out"] == expected
