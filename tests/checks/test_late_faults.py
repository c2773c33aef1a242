"""What a kubelet finds out only after its validation, and what is known of one that cannot be asked."""

import asyncio
import json

import pytest

import kubeslice

from ..config.support import HEADER
from ..helpers import GI, MI, cli_json
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, ETC, LIB, Root, service

BASE = f"{HEADER}cgroupDriver: systemd\nkubeReserved: {{cpu: 500m, memory: 1Gi, pid: '1000'}}\n"
FLAGS, TOML = "/etc/default/kubelet", "/etc/containerd/config.toml"
STATIC_CPUS = "cpuManagerPolicy: static\nreservedSystemCPUs: 0-1\n"
STATIC_MEMORY = "memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 1124Mi}}]\n"


def cpus(shared, assigned=""):
    state = {"policyName": "static", "defaultCpuSet": shared, "entries": {"uid": {"app": assigned}}}
    return {"/var/lib/kubelet/cpu_manager_state": json.dumps(state)}


def memory(total, reserved=1124 * MI):
    nodes = {"0": {"memoryMap": {"memory": {"total": total, "systemReserved": reserved}}}}
    return {
        "/var/lib/kubelet/memory_manager_state": json.dumps({"policyName": "Static", "machineState": nodes}),
        "/sys/devices/system/node/node0/meminfo": "Node 0 MemTotal: 16777216 kB\n",
    }


def flags(text):
    return {FLAGS: f"KUBELET_EXTRA_ARGS={text}\n"}


def threshold(signal, level):
    return f"evictionSoft: {{{signal}: {level}}}\nevictionSoftGracePeriod: {{{signal}: 1m}}\n"


def huge_pages(count):
    return {"/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": str(count)}


SWAP_UNIT = {f"{ETC}/swapfile.swap": "[Swap]\nWhat=/swapfile\n"}
ZRAM = {"/usr/lib/systemd/zram-generator.conf": "[zram0]\n"}
CA = "authentication: {x509: {clientCAFile: /etc/ca.crt}}\n"
# Each has the code, and then the faulty node and its sound twin, as lines of config and files.
CASES = {
    "reserved CPUs are assigned": (
        "manager-state-differs",
        (STATIC_CPUS, cpus("0,3-7", "1-2")),
        (STATIC_CPUS, cpus("0-1,4-7", "2-3")),
    ),
    "other CPUs are online": (
        "manager-state-differs",
        (STATIC_CPUS, cpus("0-3")),
        (STATIC_CPUS, cpus("0-7")),
    ),
    "other memory": (
        "manager-state-differs",
        (STATIC_MEMORY, memory(15 * GI)),
        (STATIC_MEMORY, memory(16 * GI)),
    ),
    "other reserved memory": (
        "manager-state-differs",
        (STATIC_MEMORY, memory(16 * GI, GI)),
        (STATIC_MEMORY, {}),
    ),
    "no CRI": (
        "runtime-unusable",
        ("", {TOML: 'disabled_plugins = ["cri"]'}),
        ("", {TOML: 'disabled_plugins = ["zfs"]'}),
    ),
    "a table twice": ("runtime-unusable", ("", {TOML: "[grpc]\n[grpc]\n"}), ("", {TOML: "[grpc]\n"})),
    "no controller": (
        "controllers-missing",
        ("", {"/sys/fs/cgroup/cgroup.controllers": "cpuset cpu pids"}),
        ("", {}),
    ),
    "sysctls": (
        "sysctl-differs",
        ("protectKernelDefaults: true\n", {"/proc/sys/kernel/panic": "0"}),
        ("protectKernelDefaults: true\n", {"/proc/sys/kernel/panic": "10"}),
    ),
    "a swap unit": (
        "swap-on",
        ("", {**SWAP_UNIT, f"{ETC}/swap.target.wants/swapfile.swap": ""}),
        ("", SWAP_UNIT),
    ),
    "zram": ("swap-on", ("", ZRAM), ("", {**ZRAM, "/etc/systemd/zram-generator.conf": ""})),
    "no CA": ("input-absent", (CA, {}), (CA, {"/etc/ca.crt": "x"})),
    "memory is short": (
        "threshold-crossed",
        (threshold("memory.available", "20Gi"), {}),
        (threshold("memory.available", "1Gi"), {}),
    ),
    "inodes are short": (
        "threshold-crossed",
        (threshold("nodefs.inodesFree", "99.9999%"), {}),
        (threshold("nodefs.inodesFree", "'1'"), {}),
    ),
    "huge pages": ("hugepages-uncapped", ("", huge_pages(1024)), ("", huge_pages(100))),
    "a misspelt directive": (
        "flags-dropped",
        ("", {f"{ETC}/kubelet.service.d/20.conf": service("Enviroment=KUBELET_EXTRA_ARGS=--max-pods=9")}),
        ("", {f"{ETC}/kubelet.service.d/20.conf": service("UnsetEnvironment=A")}),
    ),
    "a misnamed drop-in": (
        "file-ignored",
        ("", {**flags("--config-dir=/etc/k.d"), "/etc/k.d/a.yaml": HEADER}),
        ("", {**flags("--config-dir=/etc/k.d"), "/etc/k.d/a.conf": HEADER}),
    ),
    "a removed flag": (
        "kubelet-refuses",
        ("", flags("--cloud-config=/a")),
        ("", flags("--pod-infra-container-image=a")),
    ),
    "a removed gate": (
        "kubelet-refuses",
        ("featureGates: {CPUManager: true}\n", {}),
        ("featureGates: {NodeSwap: true}\n", {}),
    ),
    "a label": (
        "kubelet-refuses",
        ("", flags("--node-labels=a=b,kubernetes.io/role=c")),
        ("", flags("--node-labels=node.kubernetes.io/a=b")),
    ),
    "a choice": ("kubelet-refuses", ("hairpinMode: veth\n", {}), ("hairpinMode: none\n", {})),
}


def complaints(folder, **options):
    found = asyncio.run(kubeslice.check(root=folder, bus_address="unix:path=/nonexistent", **options))
    return [each.code for each in found if each.severity != "info" and each.code != "checks-left-out"]


def machine(folder):
    node = Root(folder)
    node.boot()
    node.put("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu memory pids")
    node.put(f"{LIB}/containerd.service", service("ExecStart=/usr/bin/containerd"))
    return node


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_found_and_its_sound_twin_is_quiet(tmp_path, name):
    code, *nodes = CASES[name]
    for folder, (config, files), expected in zip(("faulty", "sound"), nodes, ([code], [])):
        node = machine(tmp_path / folder)
        node.put_all({**DISTRIBUTIONS["kubeadm deb"].units, CONFIG: BASE + config, **files})
        assert complaints(node.path, kubelet_version="1.34") == expected


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_node_of_each_distribution_gets_at_most_one_recommendation(tmp_path, name):
    machine(tmp_path).lay_out(DISTRIBUTIONS[name])
    assert complaints(tmp_path) == ["no-pid-reservation"]


def test_no_conclusion_is_drawn_from_input_that_was_not_read(tmp_path):
    machine(tmp_path).put(f"{ETC}/kubelet.service", service("ExecStart=/usr/bin/docker logs -f kubelet"))
    assert complaints(tmp_path) == ["part-not-read"]


@pytest.mark.parametrize(("version", "threshold_mib"), [("1.31", 0), ("1.32", 500)])
def test_before_1_32_the_flags_of_k3s_beat_a_config_file(tmp_path, version, threshold_mib):
    machine(tmp_path).put_all(
        {
            f"{ETC}/k3s.service": service("ExecStart=/usr/local/bin/k3s server"),
            "/etc/rancher/k3s/config.yaml": "kubelet-arg: [config=/etc/kubelet.yaml]\n",
            "/etc/kubelet.yaml": f"{HEADER}evictionHard: {{memory.available: 500Mi}}\n",
        }
    )
    planned = cli_json("plan", "--root", tmp_path, "--kubelet-version", version)
    assert planned["allocatable"]["memory_bytes"] == 16 * GI - threshold_mib * MI
