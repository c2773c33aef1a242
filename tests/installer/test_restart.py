"""`--restart`, and stopping anywhere."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ..config.support import HEADER
from ..helpers import wait_until
from ..inputs.distributions import CONFIG, ETC, service
from .live_node import KUBELET
from .test_unit_shapes import RESERVE

PROTECT = ("--protection=full", "--configure-kubelet")
ENFORCING = f"""{HEADER}cgroupDriver: systemd
failSwapOn: false
kubeReserved: {{memory: 1Gi}}
kubeReservedCgroup: /kube.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""
# Kills the command at its Nth renaming or deleting of a file, which is where a change takes effect.
KILLED = """
import itertools, os, sys
from kubeslice.cli import main
writes, fatal = itertools.count(1), int(sys.argv.pop(1))
def die(event, arguments):
    if event in ("os.rename", "os.remove") and next(writes) == fatal:
        os._exit(137)
sys.addaudithook(die)
main()
"""


def test_a_kubelet_that_does_not_come_gets_its_earlier_settings_back(node):
    node.install(*RESERVE, "--restart")
    before = node.flags(), node.files()
    said = node.install("--system-reserved=pid=13579", "--restart", status=1).stderr
    # The stand-in may exit before or after systemd has answered the call.
    assert re.search("error: kubelet.service (exited|did not start)", said)
    assert "everything was put back" in said
    assert (node.flags(), node.files()) == before


def test_a_second_run_restarts_nothing_and_uninstall_lifts_the_protection(node):
    assert "restarted kubelet.service" in node.install(*PROTECT, "--restart").stdout
    assert int(node.show("podruntime.slice", "MemoryMin")) > 0
    pid = node.show("kubelet.service", "MainPID")
    assert node.install(*PROTECT, "--restart").stdout.startswith("Nothing to change.")
    assert node.show("kubelet.service", "MainPID") == pid
    node.execute("kubeslice", "uninstall", "--restart")
    assert node.show("podruntime.slice", "MemoryMin") == "0"
    assert node.show("kubelet.service", "Slice") != "podruntime.slice"


def test_the_way_back_leaves_no_record_of_the_kubelets_own_slices(node):
    node.execute("systemctl", "start", "kubepods.slice")
    node.install(*RESERVE, "--restart")
    state = Path(node.sandbox.environment["XDG_RUNTIME_DIR"], "kubeslice/state.json")
    assert "kubepods.slice" in node.execute("cat", state).stdout
    node.execute("kubeslice", "uninstall", "--restart")
    node.execute("test", "!", "-e", state)


def test_a_dropped_connection_does_not_stop_it(node):
    words = node.command("kubeslice", "install", *RESERVE, "--restart")
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as run:
        assert run.stderr.readline() == b"Restarting kubelet.service\n"
        run.stdout.close()
        run.stderr.close()
        os.killpg(run.pid, signal.SIGHUP)
    wait_until(
        lambda: (
            node.execute("flock", "--nonblock", "/run/kubeslice/install.lock", "true", status=None).returncode
            == 0
        )
    )
    assert node.settings()["kubeReserved"] == {"memory": "600Mi"}


@pytest.mark.parametrize(("config", "is_restarted"), [("{}", False), ('{"live-restore": true}', True)])
def test_docker_is_restarted_only_with_live_restore(node, config, is_restarted):
    node.put("/etc/docker/daemon.json", config)
    node.put(f"{ETC}/docker.service", service("ExecStart=/bin/sleep 600", "KillMode=process"))
    node.start("docker.service")
    report = json.loads(node.install(*RESERVE, "--output=json").stdout)
    assert report["restarts_due"] == ["docker.service"] * is_restarted + ["kubelet.service"]
    assert any("live-restore" in found["message"] for found in report["findings"]) != is_restarted


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_after_a_kill_at_any_write_the_kubelet_starts_with_the_old_settings_or_the_new(node, command):
    enforce = ("--kube-reserved-cgroup=/podruntime.slice", "--enforce-node-allocatable=pods,kube-reserved")
    install = ["install", "--executable=/usr/local/bin/kubeslice", *RESERVE, *enforce]
    outcomes = set()
    for fatal in range(1, 30):
        node.execute("kubeslice", *(["uninstall"] if command == "install" else install))
        words = install if command == "install" else ["uninstall"]
        status = node.execute(sys.executable, "-c", KILLED, fatal, *words, status=None).returncode
        node.reboot()
        settings = node.settings()
        is_enforced = "kube-reserved" in settings["enforceNodeAllocatable"]
        outcomes.add((settings.get("kubeReserved", {}).get("memory"), is_enforced))
        assert not is_enforced or node.show("podruntime.slice", "ActiveState") == "active"
        if status != 137:
            break
    assert (status, outcomes) == (0, {(None, False), ("600Mi", True)})


def test_install_beside_uninstall_leaves_all_or_nothing(node):
    nothing = set(node.files())
    node.install(*RESERVE)
    everything = set(node.files())
    with subprocess.Popen(node.command("kubeslice", "uninstall"), stdout=subprocess.DEVNULL) as rival:
        node.install(*RESERVE)
    assert rival.returncode == 0
    assert set(node.files()) in (nothing, everything)


def test_a_lost_record_is_restored_whole_and_without_its_copy_nothing_changes(node):
    node.install(*PROTECT, "--disk-limits=bandwidth=125M,iops=3000", "--timer")
    node.start()
    before = node.settings(), node.files()
    node.put("/etc/kubeslice/input.json", "\0" * 100)
    node.reboot()
    assert node.settings() == before[0]
    assert "restored" in node.install().stderr
    assert node.files() == before[1]

    for folder in ("etc", "var/lib"):
        (node.path / folder / "kubeslice/input.json").unlink()
    assert node.refusal() == "record-damaged"


def test_uninstall_while_masked_keeps_the_folder_that_the_kubelets_flag_may_name(live):
    start = f"ExecStart={KUBELET} --config={CONFIG} --config-dir=/etc/kubeslice/kubelet.conf.d/"
    unit = live.put(f"{ETC}/kubelet.service", service(start))
    live.install(*RESERVE)
    assert live.install().stdout.startswith("Nothing to change.")
    unit.unlink()
    unit.symlink_to("/dev/null")
    live.execute("kubeslice", "uninstall")
    unit.unlink()
    unit.write_text(service(start))
    live.start()
    assert "kubeReserved" not in live.settings()


def test_a_slice_that_the_kubelet_needs_outlasts_reboots_remove_and_uninstall(node):
    def comes_back():
        node.reboot()
        return node.show("kube.slice", "ActiveState") == "active"

    node.put(CONFIG, ENFORCING)
    assert not comes_back()
    assert (
        "was written for each boot" in node.execute("kubeslice", "apply", "--keep-going", status=None).stderr
    )
    (keeper,) = node.path.glob("etc/systemd/system/*/*kubeslice*")
    text = keeper.read_text()
    keeper.unlink()
    assert node.findings()["boot-not-installed"]["severity"] == "error"
    keeper.write_text(text)
    for command in (["remove"], ["apply", "--keep-going"], ["install"], ["uninstall"]):
        node.execute("kubeslice", *command, status=None)
        assert comes_back(), command


def test_without_the_option_it_reloads_and_lists_the_restarts(live):
    def due(*command):
        return json.loads(live.execute("kubeslice", *command, "--output=json").stdout)["restarts_due"]

    live.put(f"{ETC}/store.service", service("ExecStart=/bin/sleep 600"))
    live.start("store.service")
    pid = live.show("store.service", "MainPID")
    assert due("install", "--service=store") == due("install") == ["store.service"]
    assert (live.show("store.service", "MainPID"), live.show("store.service", "Slice")) == (
        pid,
        "podruntime.slice",
    )
    live.systemctl("restart", "store")
    assert due("install") == []
    assert due("uninstall") == ["store.service"]


def test_a_runtime_whose_shims_hold_its_cgroup_is_named_last_and_not_restarted(node):
    start = "ExecStart=/bin/sh -c 'setsid sleep 600 & exec sleep 601'"
    node.put(f"{ETC}/containerd.service", service(start, "KillMode=process"))
    node.start("containerd.service")
    done = node.install(*PROTECT, "--restart")
    assert "restarted kubelet.service." in done.stdout
    assert "containerd.service stays in" in done.stderr.splitlines()[-1]


def test_containerd_is_not_restarted_beside_shims_in_another_cgroup_either(node):
    shutil.copy("/bin/sleep", node.path / "usr/local/bin/containerd-shim-runc-v2")
    node.put(f"{ETC}/shims.service", service("ExecStart=/usr/local/bin/containerd-shim-runc-v2 600"))
    node.put(f"{ETC}/containerd.service", service("ExecStart=/bin/sleep 600", "KillMode=process"))
    for unit in ("shims.service", "containerd.service"):
        node.start(unit)
    pid = node.show("containerd.service", "MainPID")
    assert "whose shim is slow to answer" in node.install(*PROTECT, "--restart").stderr
    assert node.show("containerd.service", "MainPID") == pid
    assert node.findings()["daemon-outside-slice"]["fix"].endswith("since a restart can end containers")
