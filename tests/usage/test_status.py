"""`kubeslice status` in its three outputs."""

import re
import subprocess

import click
import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.cli.status import _bar

from ..helpers import GI, MI, burstable, cli, cli_json
from ..recorded import KUBEPODS
from .promtool import promtool

HOSTILE = 'a"b\\c\nd\x1b[31mé'
STATUS = ("status", "--interval=0", "--kube-reserved=cpu=500m,memory=512Mi", "--root=.")


@pytest.fixture
def node(recorded, monkeypatch):
    """The recorded node, with no bus and one pod of a hostile name."""
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={recorded.root}/no-bus")
    monkeypatch.chdir(recorded.root)
    recorded.use_memory(KUBEPODS, 512 * MI, limit=GI)
    recorded.use_memory(recorded.add_pod("a"), 64 * MI)
    recorded.add("/podruntime.slice/kubelet.service")
    (recorded.root / f"var/log/pods/shop_{HOSTILE}_a").mkdir(parents=True)
    return recorded


def line_with(text, word):
    (line,) = (line for line in text.splitlines() if word in line)
    return " ".join(line.split())


def test_text_is_a_plain_tree_with_use_against_limit_or_reservation(node):
    node.use_memory("/podruntime.slice", 768 * MI, limit="max" if node.version == 2 else 2**63 - 4096)
    result = cli(*STATUS, "--eviction-hard=memory.available<100Mi")
    assert (result.exit_code, "\x1b" in result.stdout) == (0, False)
    assert "cannot reach the bus" in result.stderr
    assert "512Mi 1Gi ████░░░░ 50%" in line_with(result.stdout, "─ kubepods.slice")
    assert "768Mi 512Mi* ████████ 150%" in line_with(result.stdout, "podruntime.slice (kube-reserved)")
    assert line_with(result.stdout, "kubelet.service").startswith("│ └─ kubelet.service ")
    assert '└─ shop/a"b\\c\\nd\\x1b[31mé ' in result.stdout
    assert line_with(result.stdout, "allocatableMemory") == "allocatableMemory.available 512Mi 1Gi 100Mi"


def test_a_threshold_that_is_met_is_marked(node):
    text = cli(*STATUS, "--eviction-hard=memory.available<600Mi").stdout
    assert line_with(text, "under pressure").startswith("allocatableMemory.available")


def test_no_color_leaves_the_bars_plain(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = _bar(0.95)
    monkeypatch.setenv("NO_COLOR", "1")
    assert coloured != _bar(0.95) == click.unstyle(coloured)


def test_json_keeps_its_additions_apart(node):
    document = cli_json(*STATUS, "--interval=0.001")
    assert list(document) == ["node", "pods", "kubeslice"]
    (pod,) = document["pods"]
    assert pod["podRef"] == {"name": HOSTILE, "namespace": "shop", "uid": "a"}
    assert set(pod) <= {"podRef", "cpu", "memory", "io", "swap", "process_stats", "containers"}
    assert (pod["memory"]["workingSetBytes"], pod["cpu"]["usageNanoCores"]) == (64 * MI, 0)
    assert document["kubeslice"]["slices"]["podruntime.slice"]["tasks_limit"] == 1024


def test_prometheus_output_is_clean_under_promtool(node):
    text = cli(*STATUS, "--runtime-cgroups=/podruntime.slice", "--output=prometheus").stdout
    checked = subprocess.run([promtool(), "check", "metrics"], input=text.encode(), capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    series = re.findall(r"(?m)^(kubeslice_.*) \S+$", text)
    assert len(set(series)) == len(series)  # promtool lets a repeat pass, and the collector does not
    assert f'kubeslice_memory_working_set_bytes{{role="pods",cgroup="{KUBEPODS}"}} {512 * MI}\n' in text
    assert 'kubeslice_cpu_reserved_cores{role="kube-reserved",cgroup="/podruntime.slice"} 0.5\n' in text
    assert r'pod="a\"b\\c\\nd\\x1b[31mé"' in text


def test_on_a_live_systemd_a_pod_has_its_name_and_request(systemd):
    missing = cli(*STATUS[:-1])
    assert (missing.exit_code, "kubepods.slice does not exist" in missing.stderr) == (0, True)
    kubeslice.apply_sync(kubeslice.NodeConfig(), pods=[burstable("a", cpu="300m")])
    result = cli(*STATUS[:-1])
    assert ("300m*" in line_with(result.stdout, "default/pod-a"), result.stderr) == (True, "")


def test_a_users_systemd_that_is_not_there_is_not_replaced_by_the_nodes(monkeypatch, tmp_path):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    result = cli(*STATUS, "--user")
    assert (result.exit_code, result.stdout) == (1, "")


def test_a_faulty_config_still_gives_the_figures(node):
    result = cli(*STATUS, "--system-reserved=memory=1GB")
    assert (result.exit_code, "write 1Gi" in result.stderr) == (2, True)
    assert "512Mi 1Gi" in line_with(result.stdout, "─ kubepods.slice")


async def test_the_library_gives_use_beside_reservation(node):
    status = await kubeslice.status(NodeConfig(kube_reserved={"memory": "512Mi"}), interval=0, root=node.root)
    by_role = {cgroup.role: cgroup for cgroup in status.cgroups}
    assert by_role["kube-reserved"].reserved_bytes == 512 * MI
    assert (by_role["pod"].pod.uid, by_role["pod"].usage.working_set_bytes) == ("a", 64 * MI)
    assert status.thresholds["memory.available"] == {"hard": 100 * MI}
    assert [finding.code for finding in status.findings] == ["cgroupfs-only"]
    assert list(status.as_dict()["kubeslice"]["findings"][0]) == [
        "code",
        "severity",
        "message",
        "fix",
        "subject",
    ]
