"""Each file and folder of a node in turn becomes a link, a loop or a FIFO, and each command runs on it."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import kubeslice
from kubeslice.formats.service import MAX_WORDS
from kubeslice.kernel.files import read

from ..helpers import CAPACITY_FLAG, MI, cli, cli_json
from ..recorded import RecordedNode

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
UNITS = "usr/lib/systemd/system"
KUBELET = f"{UNITS}/kubelet.service"
FILES = {
    KUBELET: "[Service]\nEnvironmentFile=/etc/default/kubelet\nExecStart=/usr/bin/kubelet $A $B\n",
    f"{UNITS}/kubelet.service.d/a.conf": "[Service]\nEnvironment=A=--config=/var/lib/kubelet/config.yaml\n",
    f"{UNITS}/containerd.service": "[Service]\nExecStart=/usr/bin/containerd\n",
    f"{UNITS}/crio.service": "[Service]\nExecStart=/usr/bin/crio\n",
    f"{UNITS}/multi-user.target.wants/kubelet.service": "",
    "etc/default/kubelet": "B=--config-dir=/etc/k.d\n",
    "etc/k.d/10.conf": HEAD + "kubeReserved: {memory: 1000Mi}\n",
    "etc/containerd/config.toml": 'version = 2\nimports = ["/etc/containerd/*/*.toml"]\n',
    "etc/containerd/conf.d/a.toml": "version = 2\n",
    "etc/crio/crio.conf.d/a": "",
    "etc/fstab": "",
    "var/lib/kubelet/config.yaml": HEAD + "cgroupDriver: systemd\n",
    "var/lib/kubelet/cpu_manager_state": '{"policyName": "none"}',
    "var/lib/kubeslice/history.jsonl": "",
    "var/log/pods/default_web_a/main/0.log": "",
}
OF_THE_KERNEL = ["proc", "proc/meminfo", "sys/fs/cgroup", "sys/fs/cgroup/system.slice/memory.stat"]
PLACES = sorted({*FILES, *map(os.path.dirname, FILES), "var/log", *OF_THE_KERNEL})
COMMANDS = [
    ["check"],
    ["status", "--interval=0"],
    ["sample"],
    ["install", "--executable=/usr/bin/kubeslice"],
    ["uninstall"],
]
_FILE_EVENTS = {"open", "os.scandir", "os.listdir", "os.mkdir", "os.chmod", "os.rmdir"}
_watchers = []


def _audit(event, arguments):
    if _watchers and event in _FILE_EVENTS and isinstance(arguments[0], (str, os.PathLike)):
        _watchers[-1].append(os.path.realpath(arguments[0]))


@pytest.fixture(scope="session")
def _audit_hook():
    sys.addaudithook(_audit)  # A hook cannot be removed, so it does nothing unless a test is watching.


@pytest.fixture
def opened(_audit_hook):
    _watchers.append([])
    yield _watchers[-1]
    _watchers.pop()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS", raising=False)
    node = RecordedNode(tmp_path / "node")
    node.add_pod("a")
    for path, text in FILES.items():
        (node.root / path).parent.mkdir(parents=True, exist_ok=True)
        (node.root / path).write_text(text)
    return node.root


@pytest.fixture
def deadline():
    former = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it hangs"))
    signal.alarm(60)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, former)


def run_all(root):
    return [cli(*command, f"--root={root}") for command in COMMANDS]


def link_out(root, place):
    """The link has a target inside the root, and another outside it for whoever follows it from here."""
    outside = root.with_name("outside")
    inside = root / outside.relative_to("/")
    inside.parent.mkdir(parents=True)
    (shutil.copytree if (root / place).is_dir() else shutil.copy)(root / place, outside)
    (root / place).rename(inside)
    (root / place).symlink_to(outside)
    return outside


@pytest.mark.parametrize("place", PLACES)
def test_no_link_leads_out_of_the_root(root, place, opened):
    outside = link_out(root, place)
    opened.clear()
    run_all(root)
    assert [path for path in opened if path.startswith(str(outside))] == []


@pytest.mark.parametrize("named", ["", "--config-dir={}/etc/k.d", "--config={}/etc/k.d/10.conf"])
def test_a_link_is_followed_from_the_root(root, named):
    link_out(root, "etc/k.d/10.conf").write_text(HEAD + "kubeReserved: {memory: 7000Mi}\n")
    planned = cli_json("plan", f"--root={root}", CAPACITY_FLAG, *named.format(root).split())
    assert planned["allocatable"]["memory_bytes"] == (16384 - 1000 - 100) * MI


@pytest.mark.parametrize(("links", "status"), [(40, 0), (41, 2)])
def test_a_chain_of_links_ends_inside_the_root_or_is_refused(root, links, status):
    history = root / "var/lib/kubeslice/history.jsonl"
    outside = link_out(root, history.relative_to(root))
    history.unlink()
    chain = [history, *(root / f"link{number}" for number in range(1, links))]
    for link, target in zip(chain, [*(f"/{link.name}" for link in chain[1:]), outside]):
        link.symlink_to(target)
    assert (cli("sample", f"--root={root}").exit_code, outside.read_text()) == (status, "")


@pytest.mark.usefixtures("deadline")
@pytest.mark.parametrize("kind", ["FIFO", "loop"])
@pytest.mark.parametrize("place", [*FILES, "var/lib/kubeslice", "proc/meminfo"])
def test_a_fifo_or_a_loop_hangs_nothing_and_is_no_failure_to_write(root, place, kind):
    (root / place).rename(root / "former")
    if kind == "FIFO":
        os.mkfifo(root / place)
    else:
        (root / place).symlink_to(f"/{place}")
    check, *_ = run_all(root)
    assert "cannot write" not in check.stderr
    if place in ("etc/fstab", "etc/default/kubelet", "etc/k.d/10.conf", "var/lib/kubelet/config.yaml"):
        assert f"{root}/{place}: cannot be read" in check.stdout + check.stderr
        assert check.exit_code != 0


def test_a_loop_on_this_machine_is_an_error_of_the_library(tmp_path):
    (tmp_path / "fstab").symlink_to("fstab")
    with pytest.raises(kubeslice.InputError, match="fstab: cannot be read"):
        read(f"{tmp_path}/fstab")


def in_shell(line):
    script = f'k() {{ "$0" -m kubeslice plan {CAPACITY_FLAG} --cgroup-version=2 "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)


@pytest.mark.parametrize("line", ["k --config <({})", "{} | k --config -", "{} | k --config /dev/stdin"])
def test_a_pipe_from_the_shell_is_read(line):
    done = in_shell(line.format("(sleep 0.3; echo --kube-reserved=memory=1234Mi)") + " --explain")
    assert (done.returncode, "1234Mi" in done.stdout) == (0, True), done.stderr


def test_a_closed_output_is_an_error_without_a_traceback():
    done = in_shell("k >&-")
    assert (done.returncode, done.stderr.partition(".")[0]) == (1, "error: standard output is closed")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (KUBELET, "[Service]\nExecStart=/usr/bin/kubelet " + "a \\\n" * (MAX_WORDS + 1)),
        ("etc/default/kubelet", "B=" + "a " * (MAX_WORDS + 1)),
    ],
    ids=["continued lines", "variable"],
)
def test_a_command_of_too_many_words_is_refused(root, path, text):
    (root / path).write_text(text)
    result = cli("plan", f"--root={root}")
    assert (result.exit_code, "more than 10,000 words" in result.stderr) == (2, True)
