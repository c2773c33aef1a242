"""The order of eviction. Each table lists its pods first victim first."""

import pytest

from kubeslice import InputError, Summary, eviction_order
from kubeslice.model.usage import PodUsage, Usage

from ..helpers import MI, manifest


def summary_of(measured):
    pods = {
        uid: PodUsage(uid, None, None, "Burstable", amount, Usage("", working_set_bytes=amount))
        for uid, amount in measured.items()
        if amount is not None
    }
    return Summary(
        node_name="", time="", node=Usage("/"), system_containers={}, slices={}, pods=pods, signals={}
    )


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
    summary = summary_of({uid: row[2] for uid, row in zip(uids, rows)})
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
    assert eviction_order(pods, summary_of({})) == ["high"]


def test_a_disk_signal_is_refused():
    with pytest.raises(InputError, match=r"'nodefs\.available'.*give one of memory\.available"):
        eviction_order([], summary_of({}), "nodefs.available")
