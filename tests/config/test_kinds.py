"""Every kind of file gives the same settings, however it was saved. Other kinds are refused."""

import io
import json
from textwrap import dedent, indent

import pytest
import yaml

from kubeslice.errors import InputError
from kubeslice.formats import yaml_json
from kubeslice.inputs.node_config import load_config

from .support import HEADER, findings, read, write

BODY = "kubeReserved:\n  cpu: 200m\n  memory: 1Gi\nmaxPods: 40\n"
FLOW = "{kubeReserved: {cpu: 200m, memory: 1Gi}, maxPods: 40}"
FLAGS = "--kube-reserved=cpu=200m,memory=1Gi --max-pods=40"
VALUES = yaml.safe_load(BODY)

KINDS = {
    "whole": HEADER + BODY,
    "fragment": BODY,
    "JSON with tabs": json.dumps(yaml.safe_load(HEADER + BODY), indent="\t"),
    "JSON with a surrogate pair": json.dumps({**VALUES, "providerID": "\U0001f600"}),
    "among documents": f"kind: InitConfiguration\n---\n{HEADER}{BODY}---\nkind: ClusterConfiguration\n---\n",
    "ConfigMap": yaml.dump({"apiVersion": "v1", "kind": "ConfigMap", "data": {"kubelet": HEADER + BODY}}),
    "configz": json.dumps({"kubeletconfig": VALUES}),
    "anchors": HEADER
    + "x: &small {cpu: 200m, memory: 2Gi}\nkubeReserved: {<<: *small, memory: 1Gi}\nmaxPods: 40",
    "kops Cluster": f"apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nspec:\n  kubelet: {FLOW}\n",
    "kops fragment": "kubelet:\n  kubeReserved: cpu=200m,memory=1Gi\n  maxPods: 40\n",
    "kops InstanceGroup before its Cluster": """
        {apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, spec: {kubelet: {maxPods: 40}}}
        ---
        apiVersion: kops.k8s.io/v1alpha2
        kind: Cluster
        spec: {kubelet: {maxPods: 9, kubeReserved: {cpu: 200m, memory: 1Gi}}}
        """,
    "kubeadm map": """
        kind: JoinConfiguration
        nodeRegistration:
          kubeletExtraArgs: {kube-reserved: "cpu=200m,memory=1Gi", max-pods: 40, node-ip: 192.0.2.1}
        """,
    "kubeadm list beside a config": """
        kind: InitConfiguration
        nodeRegistration:
          kubeletExtraArgs:
            - {name: kube-reserved, value: cpu=200m}
            - {name: kube-reserved, value: memory=1Gi}
        ---
        {maxPods: 40, kubeReserved: {pid: "5"}}
        """,
    "k3s": "token: x\nkubelet-arg:\n  - kube-reserved=cpu=200m,memory=1Gi\n  - --max-pods=40\n",
    "k3s unit": "[Service]\nExecStart=/bin/k3s agent --kubelet-arg=max-pods=40 \\\n"
    "  '--kubelet-arg' 'kube-reserved=cpu=200m,memory=1Gi'",
    "bare flags": "--kube_reserved cpu=200m\n--v 2\n--kube-reserved=memory=1Gi # more\n--max-pods 40",
    "command": f"#!/bin/sh\nexec /usr/bin/kubelet \\\n  {FLAGS}\n",
    "bundled flags": f"--apiserver-endpoint x --kubelet-extra-args '{FLAGS}'",
    "environment file": f'# it\'s ours\nPROXY_ARGS="--max-pods=1"\nexport KUBELET_EXTRA_ARGS="{FLAGS}"\n',
    "unquoted variable": f"KUBELET_EXTRA_ARGS={FLAGS}",
    "extended variable": 'KUBELET_ARGS="--max-pods=40"\nKUBELET_ARGS="$KUBELET_ARGS \\\n'
    ' --kube-reserved=cpu=200m,memory=1Gi"',
    "unit": """
        [Unit]
        Description=The node's agent
        [Service]
        Environment="PODS=--max-pods=40" "UNUSED=--pod-max-pids=1"
        ExecStart=/usr/bin/kubelet --pod-max-pids=2
        ExecStart=
        ExecStart=/usr/bin/kubelet $PODS \\
        # --max-pods=1 \\
          --kube-reserved=cpu=200m,memory=1Gi
        """,
    "unit drop-in": f'[Service]\nEnvironment="KUBELET_EXTRA_ARGS={FLAGS}"\n',
}
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "trailing blanks": lambda text: text.replace("\n", "  \n").encode(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_same_settings_however_it_is_saved(tmp_path, kind):
    text = dedent(KINDS[kind])
    for name, save in SAVED_AS.items():
        if name == "trailing blanks" and kind in ("ConfigMap", "unit", "k3s unit"):
            continue  # There they change the meaning: a blank after a backslash ends a unit's line.
        settings = read(tmp_path, save(text))
        assert settings.kube_reserved == {"cpu": "200m", "memory": "1Gi"}, name
        assert (settings.max_pods, settings.pod_pids_limit) == (40, -1), name
        assert findings(tmp_path, save(text)) == [], name


def test_yaml_is_read_without_libyaml(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_json, "_LOADER", yaml_json.PureLoader)
    assert read(tmp_path, KINDS["anchors"]) == read(tmp_path, KINDS["JSON with tabs"])


def test_lines_in_a_config_map_are_those_of_the_file(tmp_path):
    settings = read(tmp_path, "kind: ConfigMap\ndata:\n  kubelet: |\n" + indent(HEADER + BODY, "    "))
    assert settings.provenance.origins["kubeReserved.memory"] == f"{tmp_path}/1:8"


def test_nothing_is_run(tmp_path):
    marker = tmp_path / "ran"
    assert findings(tmp_path, f'KUBELET_ARGS="--max-pods=$(touch {marker})"')
    assert findings(tmp_path, f"maxPods: !!python/object/apply:os.system ['touch {marker}']")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("# maxPods: 3\n", "empty"),
        ("{}", "empty map"),
        ("reserve some memory", "plain text"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "not a text file"),
        ("apiVersion: v1\nkind: Config\nclusters: []", "kubeconfig"),
        ("apiVersion: v1\nkind: Pod", "kind 'Pod'"),
        (f"apiVersion: node.eks.aws/v1alpha1\nspec: {{kubelet: {{config: {FLOW}}}}}", "nodeadm"),
        (f"spec: {{kubelet: {{config: {FLOW}}}}}", "another tool"),
        (f"apiVersion: karpenter.k8s.aws/v1\nspec: {{kubelet: {FLOW}}}", "Karpenter"),
        ("spec: {kubelet: {kubeReserved: {memory: 8 * max_pods}}}", "Karpenter"),
        (f"machine: {{kubelet: {{extraConfig: {FLOW}}}}}", "'machine'"),
        ("apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration", "no kubelet settings"),
        ("kind: ConfigMap\ndata: {kubelet: hello}", "no KubeletConfiguration"),
        (f"{HEADER}---\n{HEADER}", "several"),
        ("[Service]\nExecStart=/usr/bin/containerd --log-level=info", "not a kubelet"),
        ("KUBELET_RESERVED_MEMORY=1Gi", "no flags"),
        ("[settings]\nmax-pods = 3", "no flags"),
        ("[Service]\nExecStart=/usr/bin/kubelet $KUBELET_ARGS", "$KUBELET_ARGS"),
        ("/usr/bin/kubelet --config /etc/k.yaml", "also reads '/etc/k.yaml'"),
    ],
)
def test_a_file_that_is_not_understood_never_becomes_defaults(tmp_path, content, cause):
    (finding,) = findings(tmp_path, content)
    assert finding.severity == "error"
    assert cause in finding.message


def test_an_empty_variable_is_understood(tmp_path):
    assert findings(tmp_path, BODY, "KUBELET_EXTRA_ARGS=\n") == []


def test_load_config_takes_standard_input_and_flags(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(BODY.encode())))
    config = load_config("-", flags=["--max-pods", "7", "--v=2"], protect=True)
    assert (config.max_pods, config.kube_reserved["cpu"], config.protect) == (7, "200m", "full")
    assert config.provenance.files == ("<stdin>",)


def test_load_config_lists_the_faults_of_readers_and_model_together(tmp_path):
    with pytest.raises(InputError) as refusal:
        load_config(write(tmp_path / "config", "maxPod: 3\nkubeReserved: {cpu: -1m, memory: 1GB}"))
    assert [finding.code for finding in refusal.value.findings] == ["key-misspelt", "bad-value", "bad-value"]


@pytest.mark.parametrize(
    ("paths", "options", "code"),
    [
        ((), {}, "no-input"),
        (("/nonexistent",), {}, "unreadable"),
        (("/",), {}, "unreadable"),
        ((), {"config_dir": "/nonexistent"}, "unreadable"),
        (({"maxPods": 3},), {}, "bad-value"),
        ((), {"flags": "--max-pods=3"}, "bad-value"),
    ],
)
def test_load_config_refuses_what_it_cannot_read(paths, options, code):
    with pytest.raises(InputError) as refusal:
        load_config(*paths, **options)
    assert refusal.value.findings[0].code == code
