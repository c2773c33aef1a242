"""Units, environment files, k3s files and process listings that are given together or alone."""

import pytest

from kubeslice import InputError, load_config

from ..helpers import cli, cli_json
from ..inputs.distributions import ETC, Root, service
from .support import HEADER, findings, read, write

START = "[Service]\nExecStart=/usr/bin/kubelet --max-pods=40"
FLAGS = "--kube-reserved=memory=1Gi --eviction-hard=memory.available<5% --max-pods=40"
ONE, TWO = {"memory": "1Gi"}, {"memory": "2Gi"}


@pytest.mark.parametrize(
    ("files", "reserved"),
    [
        ([f"{START} $A\nEnvironment=A=--kube-reserved=memory=2Gi", "A="], {}),
        (["A=--kube-reserved=memory=1Gi", f"{START} $A\nEnvironment=A=--kube-reserved=memory=2Gi"], ONE),
        ([f"{START} --kube-reserved=memory=2Gi", f"[Service]\nExecStart=\n{START[10:]}"], {}),
        ([f"{START} $A\nEnvironment=A=--kube-reserved=memory=2Gi", "[Service]\nEnvironment=", "A=--v=2"], {}),
        ([f"{START} --kube-reserved=memory=${{SIZE}}", "SIZE=2Gi"], TWO),
        ([START, "KUBELET_UNUSED=--kube-reserved=memory=2Gi"], {}),
        ([f"{START} --kube-reserved=memory=1Gi", "[Service]\nSlice=podruntime.slice"], ONE),
        (["KUBELET_ARGS=--kube-reserved=pid=5", f"KUBELET_ARGS={FLAGS}"], ONE),
        ([f"KUBELET_ARGS={FLAGS}\n;KUBELET_ARGS=--v=2 --kube-reserved=memory=4Gi"], ONE),
        ([f"OWNER=the team's nodes\nKUBELET_ARGS={FLAGS}\n# don't edit"], ONE),
        ([f'SCREEN=24" wide\nKUBELET_ARGS={FLAGS}\nOTHER=27"'], ONE),
        (["[Service]\nEnvironment=KUBELET_ARGS=--kube-reserved=pid=5", f"KUBELET_ARGS={FLAGS}"], ONE),
        (["kubelet-arg: [kube-reserved=memory=2Gi]", "kubelet-arg: [max-pods=40]"], {}),
        (["kubelet-arg: [kube-reserved=memory=2Gi]", "kubelet-arg+: [max-pods=40]"], TWO),
    ],
)
def test_which_assignment_wins(tmp_path, files, reserved):
    settings = read(tmp_path, HEADER, *files)
    assert (settings.kube_reserved, settings.max_pods) == (reserved, 40)
    assert [finding for finding in findings(tmp_path, HEADER, *files) if finding.severity == "error"] == []


def test_environment_files_count_in_the_units_order(tmp_path):
    unit = write(tmp_path / "k.service", f"{START} $A\nEnvironmentFile=/a.env\nEnvironmentFile=-/etc/b.env")
    first, second = (write(tmp_path / f"{name}.env", f"A=--pod-max-pids={ord(name)}") for name in "ab")
    assert load_config(second, first, unit).pod_pids_limit == ord("b")


@pytest.mark.parametrize(
    "text",
    [
        f"root  1234  2.1  1.0 2100000 98000 ?  Ssl  10:00  1:02 /usr/bin/kubelet {FLAGS}",
        f"UID PID PPID C STIME TTY TIME CMD\nroot 7 1 2 Dec01 ? 1-00:01:02 /usr/bin/kubelet {FLAGS}\n"
        "root 8 1 2 Dec01 ? 00:01:02 kube-apiserver --kubelet-client-key=/k --max-pods=1\n"
        "me 9 5 0 10:00 pts/0 00:00:00 grep --color=auto kubelet\n",
        f"1234 /usr/bin/kubelet {FLAGS} --node-labels=team=it's",
        f"  CGroup: /system.slice/kubelet.service\n    \u2514\u25001234 /usr/bin/kubelet {FLAGS}\n",
        "\0".join(["/usr/bin/kubelet", *FLAGS.split(), "--node-labels=a b'", ""]),
        "\n".join(["/usr/bin/kubelet", *FLAGS.split(), ""]),
    ],
)
def test_a_running_kubelets_command_line(tmp_path, text):
    settings = read(tmp_path, text.encode())
    assert (settings.kube_reserved, settings.max_pods) == (ONE, 40)
    assert settings.eviction_hard == {"memory.available": "5%"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[Service]\nExecStart=/usr/bin/docker logs -f kubelet", "not a kubelet"),
        (f"{START}\n  --v=2 \\\n  --kube-reserved=memory=1Gi", "drops --kube-reserved"),
        (f"{START} \\ \n  --kube-reserved=memory=1Gi", "no blank after it"),
        ("[Service]\nSlice=podruntime.slice", "holds no flags"),
        ("kubelet-arg:\n  kube-reserved: memory=1Gi", "list of strings"),
        ("kubelet-arg:\n- kube-reserved: memory=1Gi", "list of strings"),
        ("12 /usr/bin/kubelet --max-pods=4 --kube-res>", "cut short"),
        ("12 kubelet --max-pods=4\n13 kubelet --max-pods=5", "several kubelets"),
        ("/usr/bin/containerd\0--log-level=info\0", "not a text file"),
        (f"{START} {'$A ' * 2000}\nEnvironment=A={'x' * 1000}", "more than 1 MiB"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, text, cause):
    (finding,) = findings(tmp_path, text.encode())
    assert (finding.severity, cause in str(finding)) == ("error", True), finding


def test_kubeadm_always_gives_the_kubelet_a_config_file(tmp_path):
    settings = read(tmp_path, "nodeRegistration: {kubeletExtraArgs: {max-pods: '4'}}")
    assert settings.eviction_hard["memory.available"] == "100Mi"


@pytest.mark.parametrize("path", ["/patches/kubeletconfiguration0+merge.yaml", "/etc/default/kubelet"])
def test_files_that_cluster_api_puts_on_the_node_are_named(tmp_path, path):
    text = f"spec:\n  files: [{{path: {path}}}]\n  joinConfiguration: {{kubeletExtraArgs: {{}}}}"
    (finding,) = findings(tmp_path, text)
    assert (finding.code, path in finding.message) == ("part-not-read", True)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("podPidsLimits: 5", "podPidsLimits"),
        ("featureGates: {MemoryQoS2: true}", "MemoryQoS2"),
        (
            "evictionHard: {memory.available: 1Gi, nodefs.available: 5%, swap.available: 1Gi}",
            "swap.available",
        ),
    ],
)
def test_a_newer_kubelets_key_can_be_passed_over(tmp_path, text, name):
    config = write(tmp_path / "config", f"{HEADER}maxPods: 4\n{text}")
    with pytest.raises(InputError):
        load_config(config)
    assert load_config(config, flags=[f"--ignore-key={name}"]).max_pods == 4


def test_reserved_huge_pages_are_passed_over(tmp_path):
    text = "kubeReserved: {memory: 1Gi, hugepages-2Mi: 64Mi}"
    assert [(finding.severity, finding.code) for finding in findings(tmp_path, text)] == [
        ("warning", "hugepages-reserved")
    ]


@pytest.mark.parametrize("amount", ["300", "300Ki", "300k"])
def test_a_tiny_amount_was_probably_meant_in_mebibytes(tmp_path, amount):
    (finding,) = findings(tmp_path, f"kubeReserved: {{memory: '{amount}'}}")
    assert finding.fix == "write 300Mi"


def test_nothing_is_nested_under_a_limit_while_nothing_is_enforced(tmp_path):
    assert findings(tmp_path, "kubeReservedCgroup: system.slice\nkubeReserved: {memory: 1Gi}") == []


@pytest.mark.parametrize("text", [f"{HEADER}kubeReserved: {{memory: 4Gi\n", None], ids=["broken", "absent"])
@pytest.mark.parametrize("folder", ["conf", "conf/", "."])
def test_a_faulty_config_in_the_folder_of_drop_ins_is_refused(tmp_path, monkeypatch, text, folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").mkdir()
    if text:
        (tmp_path / "conf/kubelet.yaml").write_text(text)
    result = cli("plan", "--config=./conf/kubelet.yaml", f"--config-dir={folder}")
    assert (result.exit_code, "conf/kubelet.yaml" in result.stderr) == (2, True)


def test_a_kubelet_flag_on_the_command_line_of_a_named_k3s_unit_is_reported(tmp_path):
    unit = "[Service]\nExecStart=/usr/local/bin/k3s server --kube-reserved=memory=1Gi\n"
    (finding,) = findings(tmp_path, unit)
    assert (finding.code, finding.fix) == ("kubelet-refuses", "write --kubelet-arg=kube-reserved=VALUE")


def test_flags_in_the_folder_of_drop_ins_count(tmp_path):
    flags = write(tmp_path / "flags.env", "KUBELET_EXTRA_ARGS=--max-pods=58\n")
    assert load_config(flags, config_dir=tmp_path).max_pods == 58


def test_a_named_folder_replaces_only_the_kubelets_drop_ins(tmp_path):
    node, other = Root(tmp_path / "node"), tmp_path / "other"
    other.mkdir()
    node.boot()
    start = "ExecStart=/usr/bin/kubelet --config=/etc/k/config.yaml --config-dir=/etc/k"
    node.put(f"{ETC}/kubelet.service", service(start))
    node.put("/etc/k/10.conf", f"{HEADER}maxPods: [\n")
    plan = ("plan", "--root", tmp_path / "node", "--config-dir", other)
    node.put("/etc/k/config.yaml", f"{HEADER}maxPods: 58\n")
    assert cli_json(*plan)["allocatable"]["pods"] == 58
    node.put("/etc/k/config.yaml", f"{HEADER}maxPods: [\n")
    result = cli(*plan)
    assert (result.exit_code, "config.yaml" in result.stderr, "10.conf" in result.stderr) == (2, True, False)
