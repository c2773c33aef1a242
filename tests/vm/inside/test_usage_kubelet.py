"""`kubeslice status` beside a real kubelet's /stats/summary."""

import json
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from ...helpers import MI, burstable, cli, cli_json, manifest, wait_until

CONFIG = """\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failCgroupV1: false
kubeReserved: {memory: 512Mi}
"""
PODS = {"aaa": (burstable("aaa", memory_limit="256Mi"), 120), "bbb": (manifest("bbb"), 80)}


def kubelets_summary():
    try:
        with urllib.request.urlopen("http://127.0.0.1:10255/stats/summary", timeout=60) as reply:
            return json.load(reply)
    except OSError:
        return {"node": {}}


def by_name(summary):
    node = summary["node"]
    return {
        "node": node,
        **{f"system {container['name']}": container for container in node.get("systemContainers", ())},
        **{pod["podRef"]["uid"]: pod for pod in summary.get("pods") or ()},
    }


def working_set(stats, name):
    return stats.get(name, {}).get("memory", {}).get("workingSetBytes", 0)


def fields(value, prefix=""):
    if isinstance(value, dict):
        return {prefix}.union(*(fields(inner, f"{prefix}/{key}") for key, inner in value.items()))
    return {prefix}


@pytest.fixture(scope="module")
def theirs():
    """The kubelet's figures, once they show the pods' memory. It samples only every 10 to 15 s."""
    Path("/var/lib/kubelet/config.yaml").write_text(CONFIG)
    for uid, (pod, mebibytes) in PODS.items():
        hold = f"dd if=/dev/zero bs={mebibytes}M count=1 | sleep 9999"
        pod["spec"]["hostNetwork"] = True
        pod["spec"]["containers"][0].update(
            image="localhost/busybox:test", imagePullPolicy="Never", command=["sh", "-c", hold]
        )
        Path(f"/etc/kubernetes/manifests/{uid}.json").write_text(json.dumps(pod))
    subprocess.run(["systemctl", "start", "kubelet"], check=True)

    def settled():
        time.sleep(3)
        stats = by_name(kubelets_summary())
        held = {uid: mebibytes * MI for uid, (_, mebibytes) in PODS.items()}
        held["system pods"] = sum(held.values())
        counted = any(stats.get(uid, {}).get("process_stats", {}).get("process_count") for uid in PODS)
        return counted and all(working_set(stats, name) >= least for name, least in held.items()) and stats

    return wait_until(settled, 600)


@pytest.fixture(scope="module")
def ours(theirs):
    print(cli("status").stdout)
    return by_name(cli_json("status"))


@pytest.mark.parametrize("name", ["system pods", *PODS])
@pytest.mark.parametrize("figure", ["workingSetBytes", "usageBytes", "rssBytes", "availableBytes"])
def test_memory_agrees_within_five_percent(ours, theirs, name, figure):
    mine, kubelets = ours[name]["memory"].get(figure), theirs[name]["memory"].get(figure)
    print(name, figure, mine, kubelets)
    assert mine == (kubelets and pytest.approx(kubelets, rel=0.05))  # no limit, no availableBytes


def test_the_node_has_the_same_memory_and_pids(ours, theirs):
    def capacities(node):
        return node["memory"]["availableBytes"] + node["memory"]["workingSetBytes"], node["rlimit"]["maxpid"]

    assert capacities(ours["node"]) == capacities(theirs["node"])


def test_the_nodes_working_set_agrees_once_the_kubelet_has_caught_up(theirs):
    def agree():
        time.sleep(1)
        kubelets, mine = by_name(kubelets_summary()), by_name(cli_json("status", "--interval=0"))
        return working_set(mine, "node") == pytest.approx(working_set(kubelets, "node"), rel=0.05)

    assert wait_until(agree, 120)


def test_pods_have_the_kubelets_names(ours, theirs):
    for uid in PODS:
        assert ours[uid]["podRef"] == theirs[uid]["podRef"]


def test_every_field_is_one_of_the_kubelets(ours, theirs):
    for names in (["node"], ["system pods", "system kubelet"], PODS):
        mine, kubelets = (set().union(*(fields(side[name]) for name in names)) for side in (ours, theirs))
        assert not mine - kubelets, names


def test_the_runtime_is_found_by_its_unit(ours):
    assert working_set(ours, "system runtime") > 0
