"""Advice on reservations, from a history, a measurement or a cluster's listing."""

import asyncio
import json

import pytest

import kubeslice

from ..cluster.objects import node, pod
from ..recorded import RecordedNode
from ..sizing.histories import history, save
from .support import config, found, name_row

HISTORIES = [
    ("history-short", "info", {"days": 1}),
    ("history-misleading", "warning", {"pods": lambda seconds: 0}),
    ("use-growing", "warning", {"shape": "a leak"}),
    ("cpu-held", "warning", {"cores": 3}),
]
PODS = [
    ("pods-at-risk", "error", pod("a", 8000)),
    ("selector-mismatch", "warning", pod("a", 1, nodeSelector={"disk": "ssd"})),
]


def recommend(file):
    return found(kubeslice.recommend_measured(histories=[file]))


@pytest.mark.parametrize(("code", "severity", "traits"), HISTORIES, ids=name_row)
async def test_a_history_that_says_too_little_or_too_much(tmp_path, code, severity, traits):
    assert (code, severity) in await recommend(save(tmp_path / "a.jsonl", history(**traits)))


async def test_a_sound_history_gets_a_torn_line(tmp_path):
    file = save(tmp_path / "a.jsonl", history())
    assert await recommend(file) == set()
    file.write_text(file.read_text() + '{"version"')
    assert await recommend(file) == {("history-damaged", "warning")}


async def test_a_node_is_measured_whose_kubelet_is_down_for_its_config(folder):
    RecordedNode(folder.path)
    folder.put_all(config(systemReserved={"memory": "1Ti"}))
    measured = await found(kubeslice.recommend_measured(root=folder.path, seconds=0.01))
    assert {("kubelet-not-measured", "warning"), ("reservation-exceeds-capacity", "warning")} <= measured


@pytest.mark.parametrize(("code", "severity", "listed"), PODS, ids=name_row)
async def test_a_pod_of_a_cluster_would_not_survive_the_rollout(tmp_path, code, severity, listed):
    (file := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": [node("a"), listed]}))
    planning = asyncio.to_thread(kubeslice.plan_cluster, file, flags=["--kube-reserved=memory=1Gi"])
    assert await found(planning) == {(code, severity)}
