"""For each cause, a bare `check` gives an error first, and then a real kubelet fails for that cause."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from ...helpers import cli
from .machine import run, show

CONFIG = Path("/var/lib/kubelet/config.yaml")
DROP_INS = Path("/etc/systemd/system/kubelet.service.d")
UNIT = Path("/etc/systemd/system/kubelet.service")
HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
RESERVED = "kubeReserved: {cpu: 200m, memory: 412Mi}\n"
ENFORCED = f"{RESERVED}kubeReservedCgroup: /podruntime.slice\nenforceNodeAllocatable: [pods, kube-reserved]\n"
STATIC = f"{RESERVED}memoryManagerPolicy: Static\nreservedMemory:\n"
WHOLE = "- {numaNode: 0, limits: {memory: 512Mi}}\n"


@pytest.fixture(autouse=True)
def kubelet():
    """A kubelet that fails stays down, so that the test can look at it."""
    unit = UNIT.read_text()
    DROP_INS.mkdir(exist_ok=True)
    (DROP_INS / "wait.conf").write_text("[Service]\nRestartSec=1h\n")
    yield
    run("systemctl", "stop", "kubelet")
    UNIT.write_text(unit)
    shutil.rmtree(DROP_INS)
    for path in (CONFIG, *CONFIG.parent.glob("*_manager_state")):
        path.unlink()
    run("systemctl", "stop", "kubepods.slice")
    # A kubelet on cgroupfs makes its directories without systemd, so stopping a slice leaves them.
    for directory, _, _ in os.walk("/sys/fs/cgroup/kubepods", topdown=False):
        os.rmdir(directory)
    cli("remove")


def errors():
    run("systemctl", "daemon-reload")
    result = cli("check", "--output=json")
    found = [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] == "error"]
    assert result.exit_code == (3 if found else 0)
    return {finding["code"]: finding["message"] for finding in found}


def starts():
    """Start the kubelet, and wait until it has either exited or begun its work."""
    run("systemctl", "start", "kubelet")
    this_run = f"_SYSTEMD_INVOCATION_ID={show('kubelet', 'InvocationID')}"
    for _ in range(200):
        if show("kubelet", "SubState") == "auto-restart":
            run("journalctl", "--sync")
            return False
        if "Starting Kubelet Plugin Manager" in run("journalctl", this_run):
            return True
        time.sleep(2)
    raise AssertionError("the kubelet neither exited nor started")


def assert_fails_as_foreseen(code, last_words):
    assert list(errors()) == [code]
    assert not starts()
    assert last_words in errors()["kubelet-failing"]


def give_flags(flags):
    (DROP_INS / "flags.conf").write_text(f'[Service]\nEnvironment="KUBELET_EXTRA_ARGS={flags}"\n')


def use_kubelet_1_29():
    UNIT.write_text(UNIT.read_text().replace("/usr/bin/kubelet", "/mnt/1.29/kubelet"))


@pytest.mark.parametrize(
    ("config", "last_words"),
    [
        (STATIC + WHOLE + "- {numaNode: 0, limits: {hugepages-2Mi: '0'}}", "may not be zero"),
        (STATIC + WHOLE + "- {numaNode: 0, limits: {hugepages-2Mi: 2Mi}}", "hugepages-2Mi"),
        (STATIC + WHOLE.replace("0", "3"), "NUMA node 3"),
        ("reservedMemory:\n" + WHOLE * 2, "duplicate"),
        ("reservedMemory: [{numaNode: 0, limits: {cpu: '1'}}]", "is not supported"),
        ("cpuManagerPolicyOptions: {full-pcpus-only: 'true'}", "unsupported options"),
        ("systemReserved: {ephemeral-storage: 50Gi}", "invalid Node Allocatable"),
        ("featureGates: {HugepageAwareEviction: false}", "HugepageAwareEviction"),
        ("featureGates: {DynamicKubeletConfig: true}", "DynamicKubeletConfig"),
        ("cpuCFSQuotaPeriod: 50ms", "CustomCPUCFSQuotaPeriod"),
    ],
)
def test_a_config_that_the_kubelet_refuses(config, last_words):
    CONFIG.write_text(HEADER + config)
    assert_fails_as_foreseen("kubelet-refuses", last_words)


def test_a_flag_that_is_gone():
    CONFIG.write_text(HEADER)
    give_flags("--network-plugin=secret-value")
    assert "flags.conf:2" in errors()["kubelet-refuses"]
    assert_fails_as_foreseen("kubelet-refuses", "unknown flag: --network-plugin")


def test_a_missing_slice_that_a_drop_in_names():
    CONFIG.write_text(HEADER + RESERVED)
    give_flags("--kube-reserved-cgroup=/podruntime.slice --enforce-node-allocatable=pods,kube-reserved")
    assert_fails_as_foreseen("slice-missing", "Failed to enforce")


def test_swap():
    CONFIG.write_text(HEADER)
    run("sh", "-ec", "dd if=/dev/zero of=/swap bs=1M count=8; chmod 600 /swap; mkswap /swap; swapon /swap")
    try:
        assert_fails_as_foreseen("swap-on", "running with swap on")
    finally:
        run("swapoff", "/swap")


def test_state_files_from_other_policies():
    CONFIG.write_text(HEADER + "cpuManagerPolicy: static\n" + STATIC + WHOLE)
    assert (errors(), starts(), errors()) == ({}, True, {})
    for config in (STATIC + WHOLE, f"{RESERVED}cpuManagerPolicy: static\n"):
        run("systemctl", "stop", "kubelet")
        CONFIG.write_text(HEADER + config)
        assert_fails_as_foreseen("manager-state-differs", "differs from state checkpoint policy")


def test_kubelet_1_29_refuses_a_newer_drop_in_and_takes_the_one_printed_for_it():
    CONFIG.write_text(f"{HEADER}{ENFORCED}cpuCFSQuotaPeriod: 50ms\n")
    assert cli("apply").exit_code == 0
    newer = "--enforce-node-allocatable=pods,kube-reserved-compressible"
    for_1_34 = cli("plan", newer, "--kubelet-config").stdout
    use_kubelet_1_29()
    for_1_29 = cli("plan", "--protect", "--kubelet-config").stdout

    CONFIG.write_text(for_1_34)
    assert cli("apply").exit_code == 0
    assert_fails_as_foreseen("kubelet-refuses", "kube-reserved-compressible")
    run("systemctl", "stop", "kubelet")
    CONFIG.write_text(for_1_29)
    assert cli("apply").exit_code == 0
    assert (errors(), starts(), errors()) == ({}, True, {})


def test_a_kubelet_on_cgroupfs_is_a_warning_until_its_config_says_systemd():
    CONFIG.write_text(HEADER)
    use_kubelet_1_29()
    UNIT.write_text(UNIT.read_text().replace("--cgroup-driver systemd", ""))
    assert (errors(), starts(), errors()) == ({}, True, {})
    assert "warning [cgroupfs-driver]" in cli("check").stdout
    CONFIG.write_text(f"{HEADER}cgroupDriver: systemd\n")
    assert "/sys/fs/cgroup/kubepods exists" in errors()["runtime-cgroupfs"]
