"""`install` and `check` beside a kubelet that runs, each as a process of the node."""

import json
import sys

import pytest

from kubeslice.kernel.machine import Machine

from ..helpers import GI, MI
from ..inputs.distributions import CONFIG, ETC, service
from ..installer.live_node import KUBELET
from ..installer.test_health import api_server
from ..recorded import RecordedNode
from .support import PROGRAM, in_child, printed, refuse_calls

UNIT, COMMAND = f"{ETC}/kubelet.service", [KUBELET, f"--config={CONFIG}"]
START = f"ExecStart={' '.join(COMMAND)}"
RESERVE = "--kube-reserved=memory=600Mi"


@pytest.fixture
def live(live):
    """The stand-in has no health port, and the usual one may be a real kubelet's."""
    with (live.path / CONFIG[1:]).open("a") as config:
        config.write("healthzPort: 0\n")
    return live


@pytest.fixture
def stopped(live):
    live.put(UNIT, service(START))
    live.systemctl("daemon-reload")
    return live


@pytest.fixture
def running(stopped):
    stopped.start()
    stopped.flags()
    return stopped


def call(node, expression, after=None):
    return printed(node.execute(*in_child(expression, after)).stdout)


def install(node, *flags, after=None, **options):
    """It configures the kubelet if it has `flags`. By default it is a dry run."""
    options = {"executable": PROGRAM, "configure_kubelet": bool(flags), "dry_run": True, **options}
    return call(node, f"kubeslice.install(flags={flags}, **{options})", after)


def test_the_kubelet_is_stopped_and_systemd_has_a_low_limit_of_tasks(stopped):
    stopped.enable("kubelet.service")
    stopped.put("/etc/systemd/user.conf", "[Manager]\nDefaultTasksMax=500\n")
    stopped.systemctl("daemon-reload")
    findings = install(stopped, "--pod-max-pids=501", restart=True)
    assert {("kubelet-stopped", "info"), ("pid-limit-lower", "info")} <= findings
    assert ("pid-limit-lower", "info") not in install(stopped, "--pod-max-pids=500")


def test_a_new_threshold_is_crossed_already(stopped):
    soft = "--eviction-soft=nodefs.available<99.9999%", "--eviction-soft-grace-period=nodefs.available=1m"
    assert install(stopped, *soft) == {("threshold-crossed", "error")}


def test_force_makes_warnings_of_the_harm_to_pods(running):
    running.add_pod("a", str(Machine().capacity().memory_bytes - 200 * MI))
    assert ("pods-at-risk", "warning") in install(running, RESERVE, force=True)
    running.add_pod("a", None)
    assert ("requests-unknown", "warning") in install(running, RESERVE, force=True)


def test_force_makes_a_warning_of_a_cap_below_the_use(stopped, tmp_path):
    kernel = RecordedNode(tmp_path / "kernel")
    kernel.use_memory("/podruntime.slice", GI)
    enforce = "--kube-reserved-cgroup=/podruntime.slice", "--enforce-node-allocatable=pods,kube-reserved"
    recorded = f"mount --bind {kernel.root}/sys/fs/cgroup /sys/fs/cgroup"
    assert ("limit-below-use", "warning") in install(stopped, RESERVE, *enforce, force=True, after=recorded)


def test_the_api_server_has_gone_away(live):
    with api_server(live):
        pass
    assert install(live, restart=True) == {("api-unreachable", "error")}
    assert ("api-unreachable", "warning") in install(live, restart=True, force=True)


def test_a_restart_would_end_the_containers_in_the_kubelets_cgroup(live):
    (live.path / "usr/local/bin/conmon").symlink_to("/bin/sleep")
    live.put(UNIT, service(START, "ExecStartPost=/bin/sh -c 'conmon 600 &'"))
    live.start()
    live.flags()
    assert ("restart-not-enough", "info") in install(live)
    assert ("restart-not-enough", "warning") in install(live, RESERVE)


def test_the_kubelet_exits_with_its_new_settings(running):
    findings = install(running, "--system-reserved=pid=13579", restart=True, dry_run=False)
    assert findings == {("restart-failed", "error"), ("undone", "info")}


def test_systemd_cannot_be_reloaded(stopped):
    no_bus = "export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nonexistent"
    assert ("not-reloaded", "warning") in install(stopped, after=no_bus)
    refuse_calls(stopped, "Reload")
    assert ("not-reloaded", "error") in install(stopped, dry_run=False)


def test_a_reload_would_take_a_gpu_from_a_container(stopped):
    gpu = """
    mount -t tmpfs tmpfs /dev
    mknod -m 666 /dev/null c 1 3
    mknod /dev/nvidia0 c 195 0
    mkdir -p /sys/fs/cgroup/system.slice/docker-1.scope"""
    assert install(stopped, after=gpu) == {("gpus-at-risk", "error")}


def test_the_settings_have_changed_by_the_kubelets_next_start(stopped):
    def start_kubelet(after=None):
        return call(stopped, f"kubeslice.provisioning.apply_before_kubelet({COMMAND})", after)

    sized = stopped.put("/etc/sized.yaml", "maxPods: 30\n")
    stopped.install("--configure-kubelet", "--config=/etc/sized.yaml")
    sized.write_text("maxPods: 40\n")
    assert ("file-unwritable", "warning") in start_kubelet(after="mount -o bind,ro /etc /etc")
    assert ("kubelet-configured", "info") in start_kubelet()


def test_the_program_that_installs_lies_in_a_temporary_folder(stopped):
    script = "/run/kubeslice-download/kubeslice"
    write = f"install -D /dev/stdin {script} <<END\nfrom kubeslice.cli import main\nmain()\nEND"
    stopped.execute("sh", "-c", write)
    report = json.loads(
        stopped.execute(sys.executable, script, "install", "--dry-run", "--output=json").stdout
    )
    assert ("executable-unsafe", "info") in {(each["code"], each["severity"]) for each in report["findings"]}


def test_root_has_no_inotify_instance_left(stopped):
    """The limit is that of a new user namespace, so the machine's own stays as it is."""
    limited = ["sh", "-ec", 'echo 0 >/proc/sys/user/max_inotify_instances; exec "$@"', "sh"]
    check = in_child("kubeslice.check(kubelet_version='1.34')")
    output = stopped.execute("unshare", "--user", "--map-root-user", *limited, *check).stdout
    assert ("inotify-used-up", "error") in printed(output)
