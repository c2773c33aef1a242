"""Histories that are long, and still say little about the node."""

import json
import re
import time
import tracemalloc

import pytest

import kubeslice
from kubeslice.inputs.resolve import resolve
from kubeslice.sizing.history import HISTORY, format_samples
from kubeslice.sizing.measured import memory_from_history

from ..helpers import GI, MI, codes
from .histories import DAY, STEP, history, sample, save


def text(samples, days_ago=0):
    """The lines, with the times of a history that ended that long ago."""
    start = time.time() - days_ago * DAY - samples[-1].uptime
    records = map(json.loads, format_samples(samples).splitlines())
    return "".join(
        json.dumps({**record, "time": time.strftime("%FT%TZ", time.gmtime(start + record["uptime"]))}) + "\n"
        for record in records
    )


def steady(days=8, **fields):
    return [sample(seconds, **{"kube": 300 * MI, **fields}) for seconds in range(0, days * DAY + 1, STEP)]


def with_peaks(*places):
    return [sample(old.uptime, kube=3 * GI) if at in places else old for at, old in enumerate(steady())]


@pytest.fixture
def size(tmp_path):
    async def size(*texts):
        (tmp_path / "pool.jsonl").write_text("".join(texts))
        return await kubeslice.recommend_measured(histories=[tmp_path / "pool.jsonl"])

    return size


def kube_memory(sizing):
    return next(found for found in sizing.estimates if found[:2] == ("kubeReserved", "memory"))


async def test_two_machines_of_one_name_are_told_apart_and_a_reboot_is_not(size):
    large, small = steady(15, kube=3 * GI, boot="large"), steady(15, boot="small")
    at_once = await size(text(large), text(small))
    assert (at_once.nodes, kube_memory(at_once).measured) == (2, 3 * GI)
    in_turn = await size(text(large, days_ago=16), text(small))
    assert (in_turn.nodes, kube_memory(in_turn).measured, in_turn.confidence) == (1, 300 * MI, "high")


async def test_copies_that_overlap_count_once_in_any_order(size):
    days = steady(2)
    sizing = await size(*[text(days), text(days[:97], days_ago=1)] * 4)
    assert (sizing.samples, sizing.seconds, sizing.confidence) == (len(days), 2 * DAY, "medium")


@pytest.mark.parametrize(
    ("fields", "days_ago", "reason"),
    [({"pods": 0}, 0, "no pods"), ({"kube": 0}, 0, "no kubelet"), ({}, 100, "90 days old")],
)
async def test_idle_or_old_time_gives_no_confidence(size, fields, days_ago, reason):
    sizing = await size(text(steady(**fields), days_ago))
    assert (sizing.confidence, kube_memory(sizing).margin) == ("low", 0.4)
    assert [reason in found.message for found in sizing.findings if found.severity == "warning"] == [True]


@pytest.mark.parametrize(
    ("places", "peak", "confidence"),
    [
        ([400], 300 * MI, "medium"),
        ([768], 3 * GI, "medium"),
        ([100, 400], 3 * GI, "medium"),
        (range(0, 800, 96), 3 * GI, "high"),
    ],
    ids=["once", "now", "twice", "each night"],
)
async def test_a_rare_peak(size, places, peak, confidence):
    sizing = await size(text(with_peaks(*places)))
    assert (kube_memory(sizing).measured, sizing.confidence) == (peak, confidence)
    assert ("history-misleading" in codes(sizing.findings)) == (confidence != "high")


@pytest.mark.parametrize(("seen", "pods"), [(7, 24), (40, 40)])
async def test_use_is_projected_only_to_the_pods_that_the_node_can_hold(size, seen, pods):
    sizing = await size(text([taken._replace(memory_bytes=3 * GI) for taken in steady(1, pods=seen)]))
    assert (sizing.max_pods, sizing.config.max_pods) == (pods, 110)
    assert kube_memory(sizing).projected == (300 + 8 * (pods - seen)) * MI
    assert "pods-at-risk" not in codes(sizing.findings)


async def test_a_pool_takes_no_more_memory_than_one_node_and_warns_once(tmp_path):
    async def peak_with(nodes):
        for node in range(nodes):
            (tmp_path / f"{node}.jsonl").write_text(text(steady(2)) + "torn")
        tracemalloc.start()
        try:
            sizing = await kubeslice.recommend_measured(histories=[tmp_path])
            return tracemalloc.get_traced_memory()[1], sizing
        finally:
            tracemalloc.stop()

    (one, _), (many, sizing) = await peak_with(1), await peak_with(12)
    assert many - one < 200_000  # The samples of eleven nodes take over 1 MB.
    (damage,) = (found for found in sizing.findings if found.code == "history-damaged")
    assert (sizing.nodes, damage.message.endswith("(and 11 more like it)")) == (12, True)


async def test_a_history_that_came_with_the_image_is_passed_over(recorded, monkeypatch):
    monkeypatch.setattr("kubeslice.sizing.measured._BRIEF_SECONDS", 0.1)
    save(recorded.root / HISTORY.lstrip("/"), history(days=8))
    sizing = await kubeslice.recommend_measured(root=recorded.root)
    assert (sizing.confidence, sizing.samples) == ("low", 2)
    assert "history-misleading" in codes(sizing.findings)


@pytest.mark.parametrize(
    ("make", "memory"),
    [
        (lambda: text(steady()), (1296 + 177) * MI),  # (300 + 100 x 8, and 50 + 100 x 1) x 1.178
        (lambda: text(steady()[:90]), None),
        (lambda: text(steady()[:90]) * 20, None),
        (lambda: text(steady(), days_ago=100), None),
        (lambda: text(steady(pods=0)), None),
        (lambda: text(with_peaks(400)), None),
        (lambda: re.sub(r'"memory_bytes": \d+', f'"memory_bytes": {256 * GI}', text(steady())), None),
        (lambda: "\0[" * 1000, None),
        (lambda: "", None),
    ],
    ids=["good", "short", "repeated", "old", "idle", "peak", "foreign", "damaged", "empty"],
)
def test_the_memory_that_install_may_take_from_the_history(recorded, make, memory):
    save(recorded.root / HISTORY.lstrip("/"), []).write_text(make())
    desired = resolve(kubeslice.NodeConfig(), root=recorded.root, capacity={"memory": "16Gi"})
    assert memory_from_history(desired) == memory
