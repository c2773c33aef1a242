"""examples/agent.py, as a real process on a private systemd."""

import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import yaml

import kubeslice

from ..helpers import burstable, is_running, manifest, wait_until
from ..usage.agent_process import EXAMPLES, AgentProcess, put_pod

SERVICE = "org.freedesktop.systemd1.Service"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pods").mkdir()
    return tmp_path / "pods"


def main_pid(systemd, uid):
    return wait_until(lambda: systemd.get(f"kubeslice-{uid}-main.service", "MainPID", SERVICE))


def test_after_sigkill_it_takes_its_pods_back_and_goes_on_admitting_and_resizing(systemd, folder):
    cpus = kubeslice.plan(kubeslice.NodeConfig()).allocatable.cpu_millis
    pods = [burstable("a", cpu=f"{cpus - 500}m"), manifest("b")]
    for pod in pods:
        put_pod(folder, pod)
    with AgentProcess(folder, "--user") as agent:
        pids = [main_pid(systemd, uid) for uid in "ab"]
    assert "/kubepods-burstable-poda.slice/" in Path(f"/proc/{pids[0]}/cgroup").read_text()

    with AgentProcess(folder, "--user") as agent:
        agent.wait_for("in sync: 2 pods")
        assert ("node ready: 0 changes" in agent.log, ": started" in agent.log) == (True, False)

        pods.append(burstable("c", cpu="501m"))
        put_pod(folder, pods[-1])
        agent.wait_for("c.yaml: pod default/pod-c: OutOfcpu")
        pods[0] = burstable("a", memory_limit="200Mi")
        put_pod(folder, pods[0])
        agent.wait_for("in sync: 3 pods")
    assert [main_pid(systemd, uid) for uid in "ab"] == pids
    assert systemd.get("kubeslice-a-main.service", "MemoryMax", SERVICE) == 200 * 2**20
    systemd.assert_matches(kubeslice.plan(kubeslice.NodeConfig(), pods=pods, cgroup_version=2))


def test_a_broken_file_spares_its_pod_and_a_deleted_one_ends_it(systemd, folder):
    put_pod(folder, burstable("a"))
    with AgentProcess(folder, "--user") as agent:
        agent.wait_for("in sync: 1 pods")
        pid = main_pid(systemd, "a")
        (folder / "a.yaml").write_text("{ broken")
        wait_until(lambda: "in sync" in agent.log.partition("a.yaml: while parsing")[2])
        assert is_running(pid)
        (folder / "a.yaml").unlink()
        wait_until(lambda: "kubepods-burstable-poda.slice" not in systemd.slices())
        assert not is_running(pid)


def test_under_pressure_it_evicts_by_rank_and_spares_a_critical_pod(systemd, folder, tmp_path):
    config = tmp_path / "config.yaml"
    thresholds = {"evictionHard": {"pid.available": "99.9999%"}}  # met on any machine
    config.write_text(yaml.safe_dump({"kind": "KubeletConfiguration", **thresholds}))
    for uid, priority in (("high", 10), ("low", -10), ("critical", 2_000_000_000)):
        put_pod(folder, manifest(uid, priority=priority))
    with AgentProcess(folder, "--user") as agent:  # Under pressure, only the critical pod would be admitted.
        agent.wait_for("in sync: 3 pods")
    with AgentProcess(folder, "--user", "--config", config) as agent:
        agent.wait_for("high.yaml: evicted")
        assert agent.log.index("low.yaml: evicted") < agent.log.index("high.yaml: evicted")
    assert {path.name for path in folder.iterdir()} - {"exits.log"} == {
        "critical.yaml",
        "high.evicted",
        "low.evicted",
    }
    assert [unit for unit in systemd.slices() if "-pod" in unit] == ["kubepods-besteffort-podcritical.slice"]


def test_the_sample_pods_run_in_a_sandbox_of_its_own(tmp_path):
    with AgentProcess(shutil.copytree(EXAMPLES / "pods", tmp_path / "pods"), "--sandbox") as agent:
        agent.wait_for("in sync: 3 pods")
        wait_until(lambda: agent.log.count(": started") == 3)
        agent.process.send_signal(signal.SIGINT)
        assert agent.process.wait(60) == 130
    assert "Traceback" not in agent.log


def test_killed_20_times_beside_crashing_containers_it_reports_each_exit_once(systemd, folder, tmp_path):
    # Each run ends with its own number as its status, until the run that succeeds.
    crash = 'echo >> "$0"; runs=$(wc -l < "$0"); sleep 0.2; test "$runs" -lt "$1" && exit "$runs"; exit 0'
    for uid in "abc":
        put_pod(folder, manifest(uid, restartPolicy="OnFailure"), "sh", "-c", crash, str(tmp_path / uid), "8")
    put_pod(folder, manifest("d", restartPolicy="Never"), "sh", "-c", "sleep 1; kill -USR1 $$")
    chance = random.Random(0)
    for _ in range(20):
        with AgentProcess(folder, "--user") as agent:
            agent.wait_for("node ready")
            time.sleep(chance.uniform(0, 0.9))

    def exits(uid):
        lines = map(str.split, (folder / "exits.log").read_text().splitlines())
        return [how for _, file, _, how in lines if file == f"{uid}.yaml"]

    while not all(exits(uid)[-1:] == ["code=0"] for uid in "abc"):
        with AgentProcess(folder, "--user") as agent:  # A new agent has no long back-off.
            agent.wait_for("ended with")
    assert [exits(uid) for uid in "abc"] == [[f"code={code}" for code in (*range(1, 8), 0)]] * 3
    assert exits("d") == [f"signal={signal.SIGUSR1.value}"]
