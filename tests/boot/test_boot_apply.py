"""The boot unit's `apply --keep-going`, when its input is absent or broken."""

import pytest

from ..helpers import CAPACITY_FLAG, GI, cli_json

CONFIG = "/var/lib/kubelet/config.yaml"
ENFORCED = """\
kubeReserved: {memory: 1Gi}
kubeReservedCgroup: /daemons.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""


@pytest.mark.parametrize(
    "recorded",
    [
        [f"--config={CONFIG}", "--protect"],
        [f"--config={CONFIG}", CAPACITY_FLAG],
        [f"--config={CONFIG}", "--max-pods=50"],
        [f"--config={CONFIG}", "--preset=eks"],
        [f"--config={CONFIG}", "--config=/etc/other.yaml"],
        ["--protect"],
    ],
)
def test_a_config_that_has_gone_changes_no_limit(systemd, node_files, recorded):
    config = node_files.put(CONFIG, ENFORCED)
    node_files.put("/etc/other.yaml", "maxPods: 50")
    config.unlink()  # On a node that has not joined yet, any input can be installed.
    cli_json("install", "--root", node_files.root, *recorded)
    config.write_text(ENFORCED)
    node_files.run("apply", "--keep-going")
    before = systemd.properties(systemd.slices())
    assert {"MemoryMax", "MemoryMin"} & before["daemons.slice"].keys()

    config.unlink()
    node_files.run("apply", "--keep-going")
    assert systemd.properties(before) == before


def test_a_flags_file_with_only_a_comment_changes_nothing_about_the_config(systemd, node_files):
    node_files.put(CONFIG, ENFORCED)
    node_files.put("/var/lib/kubelet/kubeadm-flags.env", "# no flags\n")
    node_files.run("apply", "--keep-going")
    assert systemd.limits("daemons.slice") == {"MemoryMax": GI}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("/etc/default/kubelet", 'KUBELET_EXTRA_ARGS="--v=2\n'),
        ("/etc/default/kubelet", b"\0\0\0\0\0\0\0\0--"),
        ("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=--max-pods\n"),
        ("/etc/kubeslice/input.json", "{"),
    ],
)
def test_a_broken_file_beside_a_good_config_still_gets_its_slice(systemd, node_files, path, content):
    node_files.put(CONFIG, ENFORCED)
    node_files.put(path, content)
    report = node_files.run("apply", "--keep-going", exit_code=2)
    assert path in report["findings"][0]["message"]
    assert "daemons.slice" in systemd.slices()
