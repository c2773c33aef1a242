"""The example agent on a node's own systemd, with limits in force."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

import kubeslice

from ...helpers import MI, burstable, cli, cli_json, manifest, wait_until
from ...usage.agent_process import AgentProcess, put_pod
from .machine import kernel, processes, show

HOLD = "dd if=/dev/zero bs=250M count=1 | sleep infinity"
LEAK = "import time\nheld = []\nwhile True: held.append(b'x' * (4 << 20)); time.sleep(0.1)"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pods").mkdir()
    return tmp_path / "pods"


@pytest.fixture
def config(tmp_path):
    """It leaves the pods 700Mi, and evicts when they use 400Mi."""
    capacity = kubeslice.plan(kubeslice.NodeConfig()).capacity.memory_bytes
    settings = {
        "kind": "KubeletConfiguration",
        "kubeReserved": {"memory": str(capacity - 700 * MI)},
        "evictionHard": {"memory.available": "300Mi"},
    }
    (tmp_path / "config.json").write_text(json.dumps(settings))
    yield tmp_path / "config.json"

    async def clear():
        async with kubeslice.connect() as node:
            await node.sync_pods([], prune=True, stop=True, allow_empty=True)
            assert not (await node.remove()).failures

    asyncio.run(clear())


def oom_kills():
    return re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())[1]


def scope_of(uid):
    return show(f"kubeslice-{uid}-main.service", "ControlGroup")


def working_set(uid):
    return cli_json("status", "--interval=0")["kubeslice"]["pods"][uid]["working_set_bytes"]


def test_it_survives_sigkill_evicts_a_leak_admits_resizes_and_names_an_oom_victim(folder, config):
    # The largest pod, and the lowest in priority, but within its request.
    put_pod(folder, manifest("steady", {"cpu": "300m", "memory": "300Mi"}, priority=-10), "sh", "-c", HOLD)
    with AgentProcess(folder, "--config", config) as agent:
        agent.wait_for("steady.yaml: main: started")
    wait_until(lambda: working_set("steady") > 250 * MI, 120)
    pids, kills = processes("kubeslice-steady-main.service"), oom_kills()

    with AgentProcess(folder, "--config", config) as agent:
        agent.wait_for("in sync: 1 pods")
        assert "node ready: 0 changes" in agent.log

        put_pod(folder, burstable("late", cpu="700m"))
        agent.wait_for("in sync: 2 pods")
        assert not cli_json("apply", "--dry-run", "--config", config, "--pods", folder)["changed"]

        put_pod(folder, manifest("leaky"), sys.executable, "-Sc", LEAK)
        agent.wait_for("leaky.yaml: evicted")
        agent.wait_for("cleared: allocatableMemory.available")
        assert (processes("kubeslice-steady-main.service"), oom_kills()) == (pids, kills)

        put_pod(folder, manifest("huge", {"memory": "10Ti"}))
        agent.wait_for("huge.yaml: pod default/pod-huge: OutOfmemory")
        (folder / "huge.yaml").unlink()
        put_pod(folder, burstable("late", cpu="700m", memory_limit="96Mi"))
        wait_until(lambda: kernel(scope_of("late"), "memory.max") == 96 * MI, 120)
        put_pod(folder, burstable("hog", memory="8Mi", memory_limit="16Mi"), "tail", "/dev/zero")
        agent.wait_for("oom-kill: 1 in pod hog, container main, at the container's limit")
        wait_until(lambda: "hog.yaml main signal=9 oom" in (folder / "exits.log").read_text(), 120)
        (folder / "hog.yaml").unlink()
    assert "steady.yaml: main: started" not in agent.log
    assert "crossed: allocatableMemory.available" in agent.log
    assert {path.name for path in folder.iterdir()} == {
        "steady.yaml",
        "late.yaml",
        "leaky.evicted",
        "exits.log",
    }
    text = cli("status", "--config", config).stdout
    assert ("default/pod-steady" in text, "default/pod-leaky" in text) == (True, False)
