"""Input that cannot be read, or that does not say what its author meant."""

import asyncio
import json

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..config.support import HEADER, write
from ..helpers import CAPACITY
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, Root
from .support import flags, found, name_row

K3S_CONFIG = "/etc/rancher/k3s/config.yaml"
K3S_COPY = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/10-cli-config.conf"
RECORD = "/etc/kubeslice/input.json"
IN_A_FILE = [
    ("not-understood", "error", "kubeReserved: {memory: 1Gi"),
    ("past-limit", "error", f"{HEADER}logging: {'[' * 300}{']' * 300}"),
    ("key-misspelt", "error", f"{HEADER}kubeReserverd: {{}}"),
    ("key-misplaced", "error", f"{HEADER}kubeReserved: {{}}\nmemory: 1Gi"),
    ("key-repeated", "error", f"{HEADER}maxPods: 1\nmaxPods: 2"),
    ("value-empty", "warning", f"{HEADER}kubeReserved:"),
    ("flag-only", "warning", f"{HEADER}runtimeCgroups: /a.slice"),
    ("unquoted-number", "warning", f"{HEADER}kubeReserved: {{cpu: 1}}"),
    ("part-not-read", "error", "--config=/var/lib/kubelet/config.yaml"),
    ("part-not-read", "warning", "--config=/var/lib/kubelet/config.yaml --max-pods=3"),
    ("part-not-read", "info", "spec: {kubelet: {maxPods: 3}, masterKubelet: {maxPods: 9}}"),
    ("no-eviction-defaults", "info", "--max-pods=3 --kube-reserved=memory=1Gi"),
]
ON_KUBEADM = [
    ("flags-dropped", "warning", {"/etc/default/kubelet": "KUBELET_EXTRA_ARG=--max-pods=9\n"}),
    ("file-ignored", "warning", {**flags("--config-dir=/etc/k.d"), "/etc/k.d/a.yaml": HEADER}),
    ("record-damaged", "error", {RECORD: "{"}),
    ("record-too-new", "error", {RECORD: json.dumps({"version": 999})}),
    ("capacity-unknown", "error", {"/proc/meminfo": ""}),
]
ON_K3S = [
    ("key-misplaced", "warning", {K3S_CONFIG: "max-pods: 3\n"}),
    ("stale-copy", "warning", {K3S_COPY: f"{HEADER}maxPods: 3\n"}),
]


def plan_files(*paths):
    return found(asyncio.to_thread(lambda: kubeslice.plan(kubeslice.load_config(*paths), capacity=CAPACITY)))


@pytest.mark.parametrize(("code", "severity", "text"), IN_A_FILE, ids=lambda value: value[:20])
async def test_a_file_that_is_given(tmp_path, code, severity, text):
    assert (code, severity) in await plan_files(write(tmp_path / "config", text))


@pytest.mark.parametrize(("code", "severity", "files"), ON_KUBEADM, ids=name_row)
async def test_a_file_of_a_kubeadm_node(folder, code, severity, files):
    folder.put_all(files)
    assert (code, severity) in await folder.check()


@pytest.mark.parametrize(("code", "severity", "files"), ON_K3S, ids=name_row)
async def test_a_file_of_a_k3s_node(tmp_path, code, severity, files):
    k3s = Root(tmp_path)
    k3s.boot()
    k3s.put_all({**DISTRIBUTIONS["k3s"].units, **files})
    assert (code, severity) in await found(kubeslice.check(root=tmp_path))


async def test_no_file_or_an_absent_one_is_given(tmp_path):
    assert await plan_files() == {("no-input", "error")}
    assert await plan_files(tmp_path / "absent.yaml") == {("unreadable", "error")}


async def test_an_absent_config_matters_more_as_the_kubelet_comes_up(folder):
    folder.delete(CONFIG)
    assert {("input-absent", "info"), ("no-input", "info")} <= await folder.check()
    folder.enable("kubelet.service")
    assert ("input-absent", "warning") in await folder.check()
    folder.run(f"/usr/bin/kubelet --config={CONFIG}")
    assert ("input-absent", "error") in await folder.check()


async def test_an_image_has_no_size_and_nothing_that_runs(tmp_path):
    assert {("capacity-unknown", "warning"), ("checks-left-out", "info")} <= await found(
        kubeslice.check(NodeConfig(), root=tmp_path)
    )
    assert ("no-cgroupfs", "warning") in await found(kubeslice.status(root=tmp_path, interval=0))
    assert ("no-cgroupfs", "error") in await found(kubeslice.recommend_measured(root=tmp_path))
