"""Programs that were written against a release keep working, and what it stored still opens.

Each release is taken from the git history and run beside today's code.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kubeslice

from ..config.support import HEADER
from ..helpers import CAPACITY, CAPACITY_FLAG, burstable, cli_json, guaranteed
from ..inputs.distributions import CONFIG, ETC, LIB, kubeadm
from ..installer.live_node import KUBELET, LiveNode, build_stand_in
from ..installer.test_configure_kubelet import Node

RELEASES = {"0.1.0": "f198836", "0.2.0": "d6deafb", "0.3.0": "9a57ff6"}
# Only the last release's manual is promised. What any release stored has to open.
last_only = pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
CHECKOUT = Path(__file__).parents[2]
RECORDINGS = CHECKOUT / "tests/recordings"
KOPS = RECORDINGS / "kops/kubelet.yaml"


class Release:
    def __init__(self, folder):
        self.folder = folder

    def python(self, *arguments):
        environment = {**os.environ, "PYTHONPATH": str(self.folder)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def json(self, *arguments):
        done = self.python("-m", "kubeslice", *arguments, "--output=json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout), done.returncode


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASES[request.param]], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    assert str(folder) in Release(folder).python("-c", "import kubeslice; print(kubeslice)").stdout
    return Release(folder)


def assert_holds(old, new, place="the result"):
    """`new` may have more fields and items than `old`. Messages are not promised."""
    if isinstance(old, dict):
        for key in old.keys() - {"message", "fix", "reason"}:
            assert key in new, f"{place} has lost {key}"
            assert_holds(old[key], new[key], f"{place}.{key}")
    elif isinstance(old, list):
        remaining = iter(new)
        for item in old:
            assert any(holds(item, other) for other in remaining), f"{place} has lost {item}"
    else:
        assert old == new, place


def holds(old, new):
    try:
        assert_holds(old, new)
    except AssertionError:
        return False
    return True


@last_only
def test_every_name_argument_and_flag_is_still_there(release):
    script = (Path(__file__).with_name("surface.py"), release.folder / "docs/api.md")
    old, new = (set(version.python(*script).stdout.splitlines()) for version in (release, Release(CHECKOUT)))
    assert {"Node.sync_pods(prune=False)", "apply --keep-going", "PodSlice.cgroup_parent"} <= old
    # The changelog lists this break.
    assert old - new == {f"NodeConfig.to_kubelet_yaml(cgroup_version{default})" for default in ("", "=None")}


@last_only
def test_every_finding_code_is_still_there_or_in_the_changelog(release):
    old, new = (
        set(re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", (folder / "docs/findings.md").read_text()))
        for folder in (release.folder, CHECKOUT)
    )
    assert "drift" in old
    latest_changes = (CHECKOUT / "CHANGELOG.md").read_text().split("\n## ")[1]
    assert [code for code in old - new if f"`{code}`" not in latest_changes] == []


@pytest.mark.parametrize(
    "arguments",
    [
        (
            "plan",
            f"--config={KOPS}",
            f"--pods={RECORDINGS}/pod-shapes/pods.json",
            "--cgroup-version=1",
            "--explain",
        ),
        (
            "plan",
            f"--config={RECORDINGS}/qos-reserved/kubelet.yaml",
            "--cgroup-version=2",
        ),
        ("apply", f"--config={KOPS}", f"--pods={RECORDINGS}/kops/pods.json", "--dry-run"),
        ("check", f"--config={KOPS}"),
        ("recommend",),
        ("recommend", "--preset=gke", "--disk=100Gi", "--max-pods=110"),
    ],
    ids=lambda arguments: arguments[0],
)
@last_only
def test_json_results_keep_their_fields_and_values(release, systemd, arguments):
    old, exit_code = release.json(*arguments, CAPACITY_FLAG)
    assert_holds(old, cli_json(*arguments, CAPACITY_FLAG, exit_code=exit_code))


@last_only
def test_status_keeps_its_fields(release, systemd):
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(inner) for key, inner in value.items()}
        return list(map(shape, value)) if isinstance(value, list) else type(value)

    release.json("apply", f"--config={KOPS}", f"--pods={RECORDINGS}/kops/pods.json", CAPACITY_FLAG)
    arguments = ("status", f"--config={KOPS}", CAPACITY_FLAG, "--interval=0")
    assert_holds(shape(release.json(*arguments)[0]), shape(cli_json(*arguments)))


async def test_a_node_that_it_provisioned_is_taken_over_and_removed_whole(release, systemd, tmp_path):
    systemd.systemctl("set-property", "--runtime", "system.slice", "MemoryMax=9G")
    pods = [burstable("a", cpu="300m"), guaranteed("b")]
    (tmp_path / "pods.json").write_text(json.dumps(pods))
    assert release.json("apply", f"--config={KOPS}", CAPACITY_FLAG, f"--pods={tmp_path}")[0]["changed"]

    async with kubeslice.connect(kubeslice.load_config(KOPS), capacity=CAPACITY) as node:
        listed = {(pod.name, pod.cpu_request_millis) for pod in await node.list_pods()}
        assert listed == {("pod-a", 300), ("pod-b", 200)}
        assert (await node.apply(pods=pods)).changes == ()
        assert (await node.remove()).findings == ()
    assert (systemd.slices(), systemd.limits("system.slice")) == ({"system.slice"}, {"MemoryMax": 9 * 2**30})


def test_an_image_that_it_installed_is_read_renewed_and_uninstalled_whole(release, node_files):
    config, root = node_files.put("/etc/kubelet.yaml", KOPS.read_text()), f"--root={node_files.root}"
    named = (f"--config={config}", "--preset=eks", "--protect", "--max-pods=9", CAPACITY_FLAG)
    assert release.json("install", root, *named, "--timer", "--service=iscsid", "--executable=/bin/k")[1] == 0

    # There is one level of protection now, so today's code gives what the same arguments mean today.
    planned = cli_json("plan", *named)["slices"]
    assert node_files.run("plan")["slices"] == planned
    assert cli_json("install", root)["settings"] == []
    assert node_files.run("plan")["slices"] == planned
    cli_json("uninstall", root)
    assert [path for path in node_files.root.rglob("*") if not path.is_dir()] == [config]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"], indirect=True)
def test_a_kubelet_that_it_configured_keeps_its_settings_through_an_upgrade(release, tmp_path):
    live = LiveNode(tmp_path / "node", build_stand_in(tmp_path))
    for path, text in kubeadm("/etc/default/kubelet").units.items():
        live.put(path.replace(LIB, ETC), text.replace("/usr/bin/kubelet", KUBELET))
    old = ["env", f"PYTHONPATH={release.folder}", sys.executable, "-m", "kubeslice", "install"]
    with live.sandbox:
        before = live.files()
        options = ("--kube-reserved=memory=1Gi", "--protection=full", "--configure-kubelet")
        live.execute(*old, *options, "--executable=/usr/local/bin/kubeslice")
        # First only the program is new, and then the installation is renewed.
        for step in (live.start, live.reboot, live.install, live.reboot):
            step()
            assert live.settings()["kubeReserved"]["memory"] == "1Gi"
            assert 0 < int(live.show("podruntime.slice", "MemoryMin")) <= 2**29
        assert int(live.show("kubelet.service", "MemoryMin")) <= 2**28
        live.execute("kubeslice", "uninstall")
        assert live.files() == before


@last_only
def test_memory_that_it_filled_in_stays_until_protection_is_asked_for_again(release, tmp_path):
    node = Node(tmp_path)
    node.put(CONFIG, HEADER)
    options = ("--protection=full", "--configure-kubelet", "--executable=/usr/bin/kubeslice")
    assert release.json("install", f"--root={tmp_path}", *options)[1] == 0
    for step in (lambda: None, node.install):
        step()
        node.start_kubelet()
        assert node.kubelets_settings().kube_reserved["memory"] == "894Mi"
    node.configure_and_start("--protection=full")
    assert node.kubelets_settings().kube_reserved["memory"] == "1182Mi"
