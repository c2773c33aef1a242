"""No slip in a file makes kubeslice repeat a token or a password from it."""

import json
import re

import pytest

import kubeslice
from kubeslice.formats import yaml_json
from kubeslice.formats.yaml_json import PureLoader
from kubeslice.manifests.lists import read_pods

from ..helpers import CAPACITY, CAPACITY_FLAG, cli

SECRET = "S3CRETpw"
POD = {
    "kind": "Pod",
    "metadata": {"name": "web"},
    "spec": {
        "containers": [
            {
                "name": "main",
                "resources": {"requests": {"memory": "1Gi"}},
                "env": [{"name": "DB", "value": SECRET}],
            }
        ]
    },
}
CONFIGS = {
    "k3s.yaml": f"kubelet-arg:\n- max-pods=50\n- 'kube-reserved=cpu=1'\ntoken: {SECRET}\n"
    f"datastore-endpoint: 'mysql://me:{SECRET}@db'\n",
    "kubeadm.yaml": "apiVersion: kubeadm.k8s.io/v1beta3\nkind: JoinConfiguration\nnodeRegistration:\n"
    f'  kubeletExtraArgs:\n    max-pods: "50"\ndiscovery:\n  tlsBootstrapToken: "{SECRET}"\n',
    "kubelet.yaml": "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    f"kubeReserved: {{cpu: '1'}}\nstaticPodURLHeader: {{Authorization: ['{SECRET}']}}\n",
    "k3s.service": f'[Service]\nEnvironment="A=--kubelet-arg=max-pods=50" "PW={SECRET}"\n'
    f"ExecStart=/bin/k3s agent $A --kubelet-arg 'v=2' --kubelet-arg 'pod-max-pids=9' \\\n  -t {SECRET}\n",
    "kubelet.env": f'KUBELET_EXTRA_ARGS="--max-pods=50"\nAWS_KEY="{SECRET}"\n',
    "flags": f"--kube-reserved='cpu=1'\n--max-pods=50\n--token={SECRET}\n"
    f"--pod-max-pids 9\n--password {SECRET}\n",
}
MANIFESTS = {
    "pod.json": json.dumps(POD, indent=1),
    "pod.yaml": "kind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: main\n    resources:\n"
    f"      requests:\n        memory: '1Gi'\n    args:\n    - '--pw={SECRET}'\n",
}


def slips(text):
    """The text with one mark or line break lost, one quote moved, one line moved, or an odd secret."""
    for mark in re.finditer(r"""[-"':=,\[\]{}\\\n]|--""", text):
        yield text[: mark.start()] + text[mark.end() :]
        yield text[: mark.start()] + " " + text[mark.end() :]
    for quote in "'\"":
        for lost in re.finditer(quote, text):
            rest = text[: lost.start()] + text[lost.end() :]
            yield rest.replace(SECRET, SECRET + quote, 1)
            yield text[: lost.start()] + text[lost.end() :].replace(quote, "", 1)
    for start in re.finditer("(?m)^", text):
        for indent in (" ", "    ", "\t"):
            yield text[: start.start()] + indent + text[start.start() :]
    for odd in ("@%s", "*%s", "!%s", "!%s!x", "&%s [", "%%%s", "`%s", "{{ %s", "${B}%s: a", "\\%s", "%s: a"):
        yield text.replace(SECRET, odd % SECRET)


def said_about(file):
    try:
        if file.name in MANIFESTS:
            read_pods(str(file))
            return []
        return kubeslice.plan(kubeslice.load_config(file), capacity=CAPACITY).findings
    except kubeslice.InputError as failure:
        return failure.findings


@pytest.mark.parametrize("parser", [yaml_json._LOADER, PureLoader], ids=["libyaml", "python"])
@pytest.mark.parametrize("name", [*CONFIGS, *MANIFESTS])
def test_no_slip_shows_the_secret(name, parser, tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_json, "_LOADER", parser)
    file, said = tmp_path / name, set()
    for text in slips({**CONFIGS, **MANIFESTS}[name]):
        file.write_text(text)
        said.update(map(str, said_about(file)))
    assert [message for message in said if SECRET[1:] in message] == []
    assert len(said) > 2


@pytest.mark.parametrize("output", ["text", "json", "prometheus", "npd"])
def test_a_node_with_slips_in_its_files_names_their_places_in_every_output(tmp_path, output):
    files = {
        "etc/systemd/system/k3s-agent.service": "[Service]\nExecStart=/usr/local/bin/k3s agent\n",
        "etc/rancher/k3s/config.yaml": f"server: https://a:6443\n token: {SECRET}\n",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    result = cli("check", f"--root={tmp_path}", CAPACITY_FLAG, f"--output={output}")
    assert SECRET not in result.stdout + result.stderr
    assert result.exit_code != 0
    if output in ("text", "json"):
        assert "config.yaml:2: not valid YAML or JSON at column 7" in result.stdout + result.stderr
