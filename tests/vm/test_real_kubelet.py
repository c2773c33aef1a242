"""`check` against a real kubelet, which only ever validates here and never starts."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import kubeslice

from ..config.support import HEADER
from ..inputs.distributions import CONFIG, ETC, SECRET, Root, service
from .images import kubelet_program

pytestmark = pytest.mark.ci

# Each setting's valid value and a wrong one. kubeslice computes with none of them.
SETTINGS = {
    "port": ("10251", "70000"),
    "readOnlyPort": ("10255", "-1"),
    "healthzPort": ("10249", "99999"),
    "oomScoreAdj": ("-500", "-2000"),
    "registryPullQPS": ("10", "-1"),
    "registryBurst": ("10", "-1"),
    "kubeAPIQPS": ("100", "-1"),
    "kubeAPIBurst": ("100", "-1"),
    "maxOpenFiles": ("1000", "-1"),
    "nodeStatusMaxImages": ("-1", "-2"),
    "nodeLeaseDurationSeconds": ("20", "-1"),
    "imageGCHighThresholdPercent": ("90", "101"),
    "imageGCLowThresholdPercent": ("70", "95"),
    "imageMinimumGCAge": ("1m", "one"),
    "imageMaximumGCAge": ("1h", "1s"),
    "maxParallelImagePulls": ("2", "0"),
    "serializeImagePulls": ("false", "'no'"),
    "hairpinMode": ("none", "bridge"),
    "topologyManagerPolicy": ("best-effort", "besteffort"),
    "topologyManagerScope": ("pod", "node"),
    "shutdownGracePeriod": ("30s", "500ms"),
    "shutdownGracePeriodCriticalPods": ("0s", "10s"),
    "containerLogMaxFiles": ("3", "1"),
    "containerLogMaxWorkers": ("2", "0"),
    "containerLogMonitorInterval": ("5s", "1s"),
    "enableServer": ("true", "[]"),
    "syncFrequency": ("30s", "30"),
    "fileCheckFrequency": ("10s", "often"),
    "runtimeRequestTimeout": ("15m", "15 m"),
    "streamingConnectionIdleTimeout": ("1h", "1d"),
    "clusterDNS": ("[10.96.0.10]", "10.96.0.10"),
    "clusterDomain": ("cluster.local", "[cluster.local]"),
    "rotateCertificates": ("true", "'true'"),
    "serverTLSBootstrap": ("true", "1"),
    "tlsCipherSuites": ("[TLS_AES_128_GCM_SHA256]", "TLS_AES_128_GCM_SHA256"),
    "allowedUnsafeSysctls": ("[net.core.somaxconn]", "{net.core.somaxconn: 1}"),
    "registerWithTaints": ("[{key: a, effect: NoSchedule}]", "[{key: a, effect: Never}]"),
    "logging": ("{format: json}", "{format: xml}"),
    "tracing": ("{samplingRatePerMillion: 10}", "{samplingRatePerMillion: -1}"),
    "authentication": ("{anonymous: {enabled: false}}", "{anonymous: {enabled: 3}}"),
    "enableDebuggingHandlers": ("true", "on please"),
    "seccompDefault": ("true", "RuntimeDefault"),
    "runOnce": ("false", "true"),
}
CONFIG_TEXT = f"{HEADER}cgroupDriver: systemd\n"
JSON = '{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": %s}'


@pytest.fixture(scope="module")
def kubelet():
    """It is outside pytest's folder, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(shutil.copy(kubelet_program(), folder))


def findings(tmp_path, kubelet, config, flags=""):
    node = Root(tmp_path)
    node.boot()
    node.put(CONFIG, "").write_bytes(config if isinstance(config, bytes) else config.encode())
    node.put(f"{ETC}/kubelet.service", service(f"ExecStart=/usr/bin/kubelet --config={CONFIG} {flags}"))
    found = asyncio.run(kubeslice.check(root=tmp_path, kubelet=kubelet, bus_address="unix:path=/nonexistent"))
    return [each for each in found if each.severity == "error" or each.code == "key-unknown"]


def gets_past_validation(kubelet, config):
    """This is not kubeslice's way of asking: it goes on until it fails to take a lock in a missing folder."""
    file = kubelet.with_name("config.yaml")
    file.write_text(config)
    command = [kubelet, f"--config={file}", "--lock-file=/nonexistent/lock", "--cert-dir=/nonexistent/pki"]
    done = subprocess.run(
        command, user=65534, group=65534, extra_groups=[], capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    return "/nonexistent" in done.stderr


@pytest.mark.parametrize("key", SETTINGS)
def test_check_agrees_with_the_kubelet_on_a_wrong_value_and_its_valid_twin(tmp_path, kubelet, key):
    valid, wrong = (f"{CONFIG_TEXT}{key}: {value}\n" for value in SETTINGS[key])
    assert (gets_past_validation(kubelet, valid), findings(tmp_path, kubelet, valid)) == (True, [])
    assert not gets_past_validation(kubelet, wrong)
    assert {found.message.partition(": ")[0] for found in findings(tmp_path, kubelet, wrong)} == {
        f"{tmp_path}{CONFIG}:4"
    }


@pytest.mark.parametrize(
    "config",
    [
        JSON % "58,",
        JSON % "58.0",
        f"{CONFIG_TEXT}# caf\u00e9\n".encode("cp1252"),
        f"{CONFIG_TEXT}maxPods:\u00a058\nport: 1\n",
    ],
)
def test_a_file_that_only_kubeslice_can_read_is_an_error(tmp_path, kubelet, config):
    (finding,) = findings(tmp_path, kubelet, config)
    assert (finding.code, finding.message.startswith(f"{tmp_path}{CONFIG}")) == ("kubelet-refuses", True)


@pytest.mark.parametrize(
    ("config", "flags", "place", "words"),
    [
        ("", "--network-plugin=cni", "kubelet.service:2", "unknown flag: --network-plugin"),
        ("", "--node-labels=node-role.kubernetes.io/a=b", "kubelet.service:2", "[node-role.kubernetes.io/a]"),
        ("", "--feature-gates=Gone=true", "kubelet.service:2", "unrecognized feature gate: Gone"),
        ("", f"--healthz-port={SECRET}", "kubelet.service:2", 'invalid argument "***"'),
        ("featureGates:\n  Gone: true\n", "", "config.yaml:5", "unrecognized feature gate: Gone"),
        ("newerThing: 1\n", "", "config.yaml:4", "ignores newerThing"),
    ],
)
def test_its_words_come_with_their_place(tmp_path, kubelet, config, flags, place, words):
    (finding,) = findings(tmp_path, kubelet, CONFIG_TEXT + config, flags)
    assert f"{place}: kubelet 1.34 " in finding.message
    assert words in finding.message


def test_drop_ins_count_and_a_flag_without_its_value_cannot_start_it(tmp_path, kubelet):
    Root(tmp_path).put("/etc/k.d/sub/10.conf", f"{HEADER}port: 70000\n")
    found = findings(tmp_path, kubelet, CONFIG_TEXT, "--config-dir=/etc/k.d --node-ip")
    assert [("10.conf:3" in each.message, "has no value" in each.message) for each in found] == [
        (True, False),
        (False, True),
    ]


def test_no_program_inside_the_root_is_run(tmp_path):
    program = Root(tmp_path).put("/usr/bin/kubelet", "#!/bin/sh\n")
    program.chmod(0o755)
    with pytest.raises(kubeslice.InputError, match="no program inside"):
        findings(tmp_path, program, CONFIG_TEXT)


def test_a_fault_in_one_flag_hides_the_kubelets_refusal_of_that_flag_only(tmp_path, kubelet):
    found = findings(tmp_path, kubelet, CONFIG_TEXT, "--kube-reserved=memory=1GB --network-plugin=cni")
    assert sorted(finding.code for finding in found) == ["bad-value", "kubelet-refuses"]
    assert [finding.code for finding in findings(tmp_path, kubelet, CONFIG_TEXT, "--max-pod=5")] == [
        "key-misspelt"
    ]
