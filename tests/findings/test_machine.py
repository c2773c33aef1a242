"""What `check` finds on a node with no systemd to ask: in its files, its /proc and its /sys."""

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..inputs.distributions import CONFIG
from .support import config, found, name_row

TOML = "/etc/containerd/config.toml"
CONTAINERD_2 = """version = 3
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
HUGE_PAGES = {"/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "1024"}
CHARGING = {"/proc/1/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw,memory_hugetlb_accounting 0 0\n"}
SOFT = {"evictionSoft": {"memory.available": "20Gi"}, "evictionSoftGracePeriod": {"memory.available": "1m"}}
CASES = [
    ("swap-on", "error", {"/proc/swaps": "Filename Type Size Used Priority\n/swap.img file 1024 0 -2\n"}),
    ("swap-on", "warning", {"/etc/fstab": "/swap.img none swap sw 0 0\n"}),
    ("manager-state-differs", "error", {"/var/lib/kubelet/cpu_manager_state": '{"policyName": "static"}'}),
    ("sysctl-differs", "error", {**config(protectKernelDefaults=True), "/proc/sys/kernel/panic": "0"}),
    ("runtime-unusable", "error", {TOML: 'disabled_plugins = ["cri"]'}),
    ("driver-ignored", "warning", {**config(cgroupDriver="cgroupfs"), TOML: CONTAINERD_2}),
    ("threshold-crossed", "warning", config(**SOFT)),
    ("controllers-missing", "error", {"/sys/fs/cgroup/cgroup.controllers": "cpuset cpu pids"}),
    ("hugepages-uncapped", "warning", HUGE_PAGES),
    ("hugepages-charged", "warning", {**HUGE_PAGES, **CHARGING}),
]
# It says what a kubelet does of a key that it does not know, and then refuses kubeslice's own invalid flag.
LENIENT_KUBELET = r"""#!/bin/sh
[ "$1" = --version ] && exec echo Kubernetes v1.34.3
cat >&2 <<'END'
I0301 "Using lenient decoding as strict decoding failed" err="strict decoding error: unknown field \"colour\""
E0301 "command failed" err="invalid configuration: kubeAPIBurst (--kube-api-burst) -7777 must not be negative"
END
"""


async def test_the_node_that_the_cases_start_from_is_sound(folder):
    assert await folder.check() == {("checks-left-out", "warning"), ("checks-left-out", "info")}


@pytest.mark.parametrize(("code", "severity", "files"), CASES, ids=name_row)
async def test_a_fault_of_the_machine(folder, code, severity, files):
    folder.put_all(files)
    assert (code, severity) in await folder.check()


async def test_huge_pages_beside_protected_daemons(folder):
    folder.put_all(HUGE_PAGES)
    protected = NodeConfig(kube_reserved={"memory": "1Gi"}, protect=True)
    assert ("hugepages-uncapped", "info") in await folder.check(protected)


async def test_cgroup_v1(folder):
    folder.delete("/sys/fs/cgroup/cgroup.controllers")
    (folder.path / "sys/fs/cgroup/memory").mkdir()
    assert ("cgroup-v1", "warning") in await folder.check(kubelet_version="1.34")
    assert ("cgroup-v1", "error") in await folder.check(kubelet_version="1.35")


async def test_pods_outside_any_slice(folder):
    (folder.path / "sys/fs/cgroup/kubepods").mkdir()
    assert ("runtime-cgroupfs", "error") in await folder.check()
    in_status = await found(kubeslice.status(root=folder.path, interval=0))
    assert in_status == {("runtime-cgroupfs", "warning"), ("cgroupfs-only", "info")}


async def test_the_kubelet_has_other_input_than_was_checked(folder):
    assert ("kubelet-input-differs", "warning") in await folder.check(NodeConfig(max_pods=3))


async def test_the_kubelet_runs_with_flags_that_its_unit_no_longer_has(folder):
    folder.run(f"/usr/bin/kubelet --config={CONFIG} --max-pods=3")
    assert ("kubelet-outdated", "warning") in await folder.check()


async def test_the_kubelet_says_that_it_ignores_a_key(folder, tmp_path):
    (program := tmp_path / "lenient").write_text(LENIENT_KUBELET)
    program.chmod(0o755)
    folder.put_all(config(colour="blue"))
    assert ("key-unknown", "warning") in await folder.check(kubelet=program)
