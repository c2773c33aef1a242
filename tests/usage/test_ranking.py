"""The order of eviction. Each table lists its pods first victim first."""

import pytest

from kubeslice import InputError, eviction_order, read_pod
from kubeslice.testing import make_summary

from ..helpers import MI, manifest


@pytest.mark.parametrize(
    ("signal", "rows"),  # priority, request in Mi, working set or processes
    [
        ("memory.available", [(0, 100, 800 * MI), (0, 0, 500 * MI), (0, 100, 300 * MI), (0, 1024, 800 * MI)]),
        (
            "memory.available",
            [(-1, 0, MI), (1, 0, 900 * MI), (-1, 512, 400 * MI), (-1, 512, MI), (1, 512, MI)],
        ),
        ("allocatableMemory.available", [(1, 100, 100 * MI + 1), (-1, 200, 200 * MI)]),
        ("memory.available", [(5, 100, None), (9, 100, None), (-1, 0, 900 * MI)]),
        ("pid.available", [(-1, 0, 20), (-1, 0, 6), (1, 0, None), (1, 0, 20), (1, 0, 5)]),
    ],
    ids=["excess", "excess-then-priority", "one-byte-over", "unmeasured-first", "processes"],
)
def test_the_kubelets_order(signal, rows):
    uids = [str(index) for index in range(len(rows))]
    pods = [manifest(uid, {"memory": f"{row[1]}Mi"}, priority=row[0]) for uid, row in zip(uids, rows)]
    measured = {uid: row[2] for uid, row in zip(uids, rows) if row[2] is not None}
    summary = make_summary(pods, working_sets=measured, processes=measured)
    assert eviction_order(reversed(pods), summary, signal) == uids


def test_critical_static_and_finished_pods_are_left_out():
    static = manifest("static")
    static["metadata"]["annotations"] = {"kubernetes.io/config.source": "file"}
    finished = {**manifest("finished"), "status": {"phase": "Succeeded"}}
    pods = [
        static,
        finished,
        manifest("critical", priority=2 * 10**9),
        manifest("high", priority=2 * 10**9 - 1),
    ]
    assert eviction_order(pods, make_summary()) == ["high"]


def test_a_disk_signal_is_refused():
    with pytest.raises(InputError, match=r"'nodefs\.available'.*give one of memory\.available"):
        eviction_order([], make_summary(), "nodefs.available")


async def test_what_is_no_manifest_or_no_summary_is_refused(node):
    pod = manifest("a")
    pod_slice, summary = await node.ensure_pod(pod), await node.summary()
    assert eviction_order([read_pod(pod)], summary) == ["a"]
    for wrong in ([pod_slice], ["a"], summary.pods, summary.pods.values(), [pod, "b"], None):
        with pytest.raises(InputError, match="was expected"):
            eviction_order(wrong, summary)
    with pytest.raises(InputError, match="node.summary"):
        eviction_order([pod], summary.as_dict())


def test_a_made_up_summary_takes_names_and_quantities():
    pods = [manifest("a", limits={"memory": "1Gi"}), manifest("b")]
    summary = make_summary(
        pods, working_sets={"pod-a": "256Mi"}, signals={"memory.available": ("1Mi", "2Mi")}
    )
    assert (list(summary.pods), summary.pods["a"].usage.available_bytes) == (["a"], 768 * MI)
    assert summary.as_dict()["node"]["memory"]["availableBytes"] == MI
    with pytest.raises(InputError, match="'typo'"):
        make_summary(pods, processes={"typo": 1})
