"""What kubeslice repeats of the kubelet's output and of the journal holds no token or password."""

import pytest

from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.node_kubelet import find_node_kubelet

from ..inputs.distributions import CONFIG, ETC, YAML, Root, service

JWT = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJTM0NSIn0.S3CRsig"


def hidden(tmp_path, said, flags="", variables="", config=""):
    root = Root(tmp_path)
    root.put(CONFIG, YAML + config)
    root.put("/etc/default/kubelet", variables)
    start = f"ExecStart=/usr/bin/kubelet --config={CONFIG} {flags} $ARGS"
    root.put(f"{ETC}/kubelet.service", service("EnvironmentFile=/etc/default/kubelet", start))
    return find_node_kubelet(Machine.at(tmp_path)).hide_secrets(said)


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ({"variables": "TOKEN=/S3CRbase64+abc="}, "bad token /S3CRbase64+abc="),
        ({"variables": "JOIN=/S3CR/base64"}, "cannot join with /S3CR/base64"),
        ({"variables": "PASSWORD=S3CR"}, "S3CR is wrong"),
        ({"variables": "PASSWORD='S3CRa\"S3CRb'"}, r"refused \"S3CRa\\\"S3CRb\""),
        ({"variables": "STORE=mysql://k3s:S3CRpw@tcp(db)/k3s"}, "denied for k3s with S3CRpw"),
        ({"variables": "ARGS=--manifest-url-header=X-Own:S3CRpw"}, "bad map[X-Own:[S3CRpw]]"),
        ({"variables": "UNUSED=--token S3CRpw"}, "refused S3CRpw"),
        ({"flags": "--manifest-url-header A:S3CRone,B:S3CRtwo"}, "map[A:[S3CRone] B:[S3CRtwo]]"),
        ({"config": "staticPodURLHeader: {X-Own: [S3CRpw]}"}, "bad map[X-Own:[S3CRpw]]"),
        ({}, 'Get "https://user:S3CRpw@example.org/pods": refused'),
        ({}, 'Get "https://example.org/pods?sig=S3CRpw": refused'),
        ({}, "header map[Authorization:[Token S3CRpw]]"),
        ({}, "sent Bearer S3CRpw"),
        ({}, r"cannot parse {\"password\": \"S3CRpw\"}"),
        ({}, "started with --agent-token=S3CRpw"),
        ({}, f"{JWT} has expired"),
        ({}, "K10deadbeef0123::server:S3CRpw is not valid"),
        ({}, "s3cr00.0123456789abcdef is not valid"),
    ],
)
def test_a_secret_is_hidden(tmp_path, node, said):
    assert "s3cr" in said.lower()
    assert "s3cr" not in hidden(tmp_path, said, **node).lower()


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ({"flags": "--kubeconfig=/etc/kubernetes/kubelet.conf"}, "no file /etc/kubernetes/kubelet.conf"),
        ({"flags": "--image-credential-provider-config=/etc/ecr.yaml"}, "no file /etc/ecr.yaml"),
        ({"variables": "ARGS=--no-such-flag"}, "unknown flag: --no-such-flag"),
        ({"flags": "--cgroup-driver=cgroupfs"}, "the driver cgroupfs differs"),
        ({}, "failed to get token: the server is away"),
    ],
)
def test_what_explains_the_fault_stays(tmp_path, node, said):
    assert hidden(tmp_path, said, **node) == said


def test_the_token_in_the_config_of_k3s_is_hidden(tmp_path):
    root = Root(tmp_path)
    root.put(f"{ETC}/k3s.service", service("ExecStart=/usr/local/bin/k3s agent"))
    root.put("/etc/rancher/k3s/config.yaml", "token: S3CRpw\n")
    assert find_node_kubelet(Machine.at(tmp_path)).hide_secrets("refused S3CRpw") == "refused ***"
