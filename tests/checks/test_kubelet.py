"""`check` beside a kubelet's unit, files and process. The guests' tests do the same with real kubelets."""

import json

import pytest
import yaml

from kubeslice import NodeConfig, load_config
from kubeslice.boot.record import Record, format_record
from kubeslice.config.arguments import Inputs

from ..config.support import HEADER
from ..helpers import cli, cli_json, wait_until
from ..inputs.distributions import BODY, CONFIG, DISTRIBUTIONS, ETC, YAML, service
from .node import ENFORCED

KUBEADM = DISTRIBUTIONS["kubeadm deb"]
STATIC_MEMORY = "kubeReserved: {memory: 924Mi}\nmemoryManagerPolicy: Static\nreservedMemory:\n"
WHOLE = "- {numaNode: 0, limits: {memory: 1Gi}}\n"


@pytest.fixture
def node(node):
    node.lay_out(KUBEADM)
    return node


def only(node, code, config=None, **options):
    (finding,) = node.found(code, config, **options)
    return finding


def test_a_missing_slice_is_an_error_whichever_input_is_checked(node):
    flags = "--kube-reserved-cgroup=/podruntime.slice --enforce-node-allocatable=pods,kube-reserved"
    node.put(
        f"{ETC}/kubelet.service.d/20.conf",
        service(f'Environment="KUBELET_CONFIG_ARGS=--config={CONFIG} {flags}"'),
    )
    for config in (None, NodeConfig()):
        (finding,) = (
            finding for finding in node.found("slice-missing", config) if finding.severity == "error"
        )
        assert "20.conf:2: kubeReservedCgroup: /podruntime.slice does not exist" in finding.message


def test_a_preset_that_the_kubelet_does_not_get(node):
    node.put(CONFIG, HEADER)
    assert not node.found("kubelet-input-differs")
    node.put("/etc/kubeslice/input.json", format_record(Record(Inputs(preset="gke"))))
    finding = only(node, "kubelet-input-differs")
    assert "kubeReserved.memory is unset, not 26" in finding.message
    assert "`kubeslice install --configure-kubelet --restart`" in finding.fix
    node.put(CONFIG, cli("plan", "--kubelet-config", "--root", node.root).stdout)
    assert not node.found("kubelet-input-differs")


def test_naming_a_slice_that_the_kubelet_leaves_alone_is_no_difference(node):
    config = load_config(
        node.root / CONFIG[1:], flags=["--kube-reserved-cgroup=/kube.slice", "--max-pods=58"]
    )
    assert not node.found("kubelet-input-differs", config)


def test_a_running_kubelet_with_older_values(node):
    node.run(KUBEADM.command)
    assert not node.found("kubelet-outdated")
    node.run(KUBEADM.command.replace("58", "30"))
    assert "--max-pods was 30 and will be 58" in only(node, "kubelet-outdated").message
    node.run(KUBEADM.command, age=60)
    assert "config.yaml has changed since it started" in only(node, "kubelet-outdated").message


def test_a_config_that_is_gone(node):
    (node.root / CONFIG[1:]).unlink()
    severities = []
    for step in (lambda: None, lambda: node.enable("kubelet.service"), lambda: node.run(KUBEADM.command)):
        step()
        severities.append(node.found("input-absent")[0].severity)
    assert severities == ["info", "warning", "error"]


@pytest.mark.parametrize(
    ("command", "settings", "state"),
    [
        ("/bin/false", "", "has failed"),
        ("/bin/false", "Restart=always\nRestartSec=600", "keeps exiting"),
        (
            "/bin/sh -c 'echo >>{runs}; test $$(wc -l <{runs}) = 3 && exec sleep 600'",
            "Restart=always",
            "2 times",
        ),
    ],
)
def test_a_unit_that_fails_or_keeps_restarting(node, tmp_path, command, settings, state):
    node.systemd.run_service(
        "kubelet.service", "podruntime.slice", command.format(runs=tmp_path / "runs"), settings
    )
    (finding,) = wait_until(
        lambda: [found for found in node.found("kubelet-failing") if state in found.message]
    )
    assert finding.severity == "error"
    node.systemd.systemctl("stop", "kubelet.service")
    node.systemd.run_service("kubelet.service", "podruntime.slice")
    assert not node.found("kubelet-failing")


def test_swap(node):
    node.put("/etc/fstab", "#/old none swap sw 0 0\n/spare none swap noauto 0 0\n")
    node.put("/proc/swaps", "Filename Type Size Used Priority\n")
    assert not node.found("swap-on")
    node.put("/etc/fstab", "/swap.img\tnone\tswap\tsw\t0\t0\n")
    assert only(node, "swap-on").severity == "warning"
    node.put("/proc/swaps", "Filename Type Size Used Priority\n/swap.img file 1024 0 -2\n")
    assert only(node, "swap-on").severity == "error"
    node.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--fail-swap-on=false")
    assert not node.found("swap-on")
    assert not node.found("swap-on", NodeConfig())


@pytest.mark.parametrize(
    ("manager", "same", "other"), [("cpu", "none", "static"), ("memory", "None", "Static")]
)
def test_a_state_file_from_another_policy(node, manager, same, other):
    node.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--root-dir=/data")
    file = f"/data/{manager}_manager_state"
    node.put(file, json.dumps({"policyName": same}))
    assert not node.found("manager-state-differs")
    for text, said in (
        (json.dumps({"policyName": other}), f"from the policy '{other}'"),
        ("\0\0", "damaged"),
    ):
        node.put(file, text)
        finding = only(node, "manager-state-differs")
        assert (said in finding.message, f"delete {file}" in finding.fix) == (True, True)
    node.put(f"{ETC}/kubelet.service.d/clean.conf", service(f"ExecStartPre=/bin/rm -f {file}"))
    assert not node.found("manager-state-differs")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (STATIC_MEMORY + WHOLE + "- {numaNode: 1, limits: {memory: '0'}}", "may not be zero"),
        (
            STATIC_MEMORY + WHOLE + "- {numaNode: 0, limits: {hugepages-2Mi: 2Mi}}",
            "cannot reserve huge pages",
        ),
        (STATIC_MEMORY + WHOLE.replace("0", "2"), "no NUMA node 2"),
        ("reservedMemory:\n" + WHOLE * 2, "listed twice"),
        ("reservedMemory: [{numaNode: 0, limits: {cpu: '1'}}]", "only memory and huge pages"),
        ("cpuManagerPolicyOptions: {full-pcpus-only: 'true'}", "under the 'none' policy"),
        ("systemReserved: {ephemeral-storage: 900Ti}", "ephemeral-storage capacity"),
    ],
)
def test_a_config_that_the_kubelet_refuses_stops_no_apply(node, config, said):
    node.put("/sys/devices/system/node/online", "0-1\n")
    node.put(CONFIG, HEADER + STATIC_MEMORY + WHOLE)
    assert not node.found("kubelet-refuses")
    node.put(CONFIG, HEADER + config)
    finding = only(node, "kubelet-refuses")
    assert (finding.severity, said in finding.message) == ("error", True)
    assert cli("plan", "--root", node.root).exit_code == 0


@pytest.mark.parametrize(
    ("config", "refused_by", "taken_by"),
    [
        (ENFORCED.replace("kube-reserved]", "kube-reserved-compressible]"), "1.31", "1.32"),
        ("cpuCFSQuotaPeriod: 50ms", "1.35", "1.36"),
        ("memoryReservationPolicy: TieredReservation", "1.36", "1.37"),
        ("featureGates: {HugepageAwareEviction: false}", "v1.36.2", "1.37"),
    ],
)
def test_what_only_some_versions_refuse_is_never_printed_for_them(node, config, refused_by, taken_by):
    node.put(CONFIG, f"{HEADER}cgroupDriver: systemd\n{config}")
    assert only(node, "kubelet-refuses", kubelet_version=refused_by).severity == "error"
    assert not node.found("kubelet-refuses", kubelet_version=taken_by)
    node.put(
        CONFIG, cli("plan", "--root", node.root, "--kubelet-config", f"--kubelet-version={refused_by}").stdout
    )
    assert not node.found("kubelet-refuses", kubelet_version=refused_by)


def test_protect_is_worded_for_an_old_kubelet(node):
    node.put(CONFIG, HEADER + ENFORCED)
    result = cli("plan", "--root", node.root, "--protect", "--kubelet-config", "--kubelet-version=1.29")
    assert "compressible" not in result.stdout + result.stderr
    assert yaml.safe_load(result.stdout)["enforceNodeAllocatable"] == ["pods"]
    assert "take kube-reserved out of enforceNodeAllocatable" in result.stderr


def test_what_an_old_kubelet_needs_spelt_out(node):
    node.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--config-dir=/etc/k.d")
    node.put("/etc/k.d/a.conf", HEADER)
    assert "KUBELET_CONFIG_DROPIN_DIR_ALPHA" in only(node, "kubelet-refuses", kubelet_version="1.29").fix
    assert node.found("cgroupfs-driver", kubelet_version="1.30")
    assert not node.found("cgroupfs-driver", kubelet_version="1.31")


def test_a_config_without_a_header_and_a_second_command(node):
    node.put(CONFIG, BODY)
    assert "lacks apiVersion and kind" in only(node, "kubelet-refuses").message
    node.put(CONFIG, YAML)
    node.put(f"{ETC}/kubelet.service.d/20.conf", service(f"ExecStart=/usr/bin/kubelet --config={CONFIG}"))
    assert "a second ExecStart" in only(node, "kubelet-refuses").message


def test_the_mount_options_of_cgroup2(node):
    node.put("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "100")
    mount = "cgroup2 /sys/fs/cgroup cgroup2 rw,{} 0 0\n"
    node.put("/proc/1/mounts", mount.format("memory_recursiveprot"))
    assert not node.found("hugepages-charged")
    node.put("/proc/1/mounts", mount.format("memory_hugetlb_accounting"))
    assert len(node.found("hugepages-charged")) == 1


def test_a_plain_kubepods_directory_means_cgroupfs(node, monkeypatch):
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS")  # The folder has no bus of its own.
    assert not node.found("runtime-cgroupfs")
    (node.root / "sys/fs/cgroup/kubepods").mkdir(parents=True)
    assert only(node, "runtime-cgroupfs").severity == "error"
    findings = cli_json("status", "--root", node.root, "--interval=0")["kubeslice"]["findings"]
    assert [finding["code"] for finding in findings] == ["cgroupfs-only", "runtime-cgroupfs"]


def test_a_broken_config_of_the_kubelet_is_an_error_whichever_input_is_checked(node):
    node.put(CONFIG, "kubeReserved: {memory: 1Gi")
    assert only(node, "not-understood", NodeConfig()).severity == "error"


def test_rke2_without_its_kubelet(node, monkeypatch):
    rke2 = DISTRIBUTIONS["RKE2"]
    node.lay_out(rke2)
    node.enable(rke2.unit)
    assert node.found("kubelet-stopped") == []  # This systemd does not know the unit yet.
    node.systemd.run_service(rke2.unit, "system.slice")
    assert not node.found("kubelet-failing")
    monkeypatch.setattr("kubeslice.checks.kubelet_unit._SETTLED_SECONDS", 0)
    assert "the kubelet that it starts does not" in only(node, "kubelet-failing").message
    node.run(rke2.command, rke2.unit)
    assert not node.found("kubelet-failing")
    assert only(node, "daemon-outside-slice").severity == "info"
    node.systemd.systemctl("stop", rke2.unit)
    assert "is enabled, but does not run" in only(node, "kubelet-stopped").message
