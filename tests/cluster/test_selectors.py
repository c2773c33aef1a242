"""The pods that a restarted kubelet would not admit again."""

import pytest

from ..helpers import cli_json
from .objects import affinity, node, pod

NODE = node("a", labels={"disk": "hdd", "rack": "7", "empty": ""})


@pytest.mark.parametrize(
    ("spec", "unmet"),
    [
        ({"nodeSelector": {"disk": "hdd", "empty": ""}}, None),
        ({"nodeSelector": {"rack": "7", "disk": "ssd"}}, "disk=ssd"),
        ({"nodeSelector": {"absent": ""}}, "absent="),
        ({"affinity": affinity([("disk", "In", "ssd", "hdd"), ("gpu", "NotIn", "yes")])}, None),
        ({"affinity": affinity([("disk", "In", "ssd", "nvme")])}, "disk in (ssd,nvme)"),
        ({"affinity": affinity([("disk", "NotIn", "hdd")])}, "disk notin (hdd)"),
        ({"affinity": affinity([("empty", "Exists"), ("gpu", "DoesNotExist")])}, None),
        ({"affinity": affinity([("disk", "Exists"), ("gpu", "Exists")])}, "gpu"),
        ({"affinity": affinity([("disk", "DoesNotExist")])}, "!disk"),
        ({"affinity": affinity([("gpu", "Exists")], [("disk", "Exists")])}, None),
        ({"affinity": affinity([], [("gpu", "Exists")])}, "gpu"),
        ({"affinity": affinity([])}, "an empty affinity"),
        ({"affinity": affinity([("rack", "Gt", "6"), ("rack", "Lt", "10")])}, None),
        ({"affinity": affinity([("rack", "Gt", "7")])}, "rack>7"),
        ({"affinity": affinity([("disk", "Lt", "7")])}, "disk<7"),
        ({"affinity": affinity([("metadata.name", "In", "a")], part="matchFields")}, None),
        ({"affinity": affinity([("metadata.name", "In", "b")], part="matchFields")}, "metadata.name=b"),
        ({"affinity": affinity([("disk", "Exists")]), "nodeSelector": {"rack": "8"}}, "rack=8"),
        ({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, None),
    ],
)
def test_it_names_what_the_node_lacks(plan, spec, unmet):
    messages = [finding.message for finding in plan(NODE, pod("a", 1, **spec)).findings]
    expected = f"a: any restart of its kubelet ends pod default/a-1, which selects {unmet}"
    assert messages == ([expected] if unmet else [])


def test_only_pods_that_have_something_to_lose_are_named(listing):
    stray = {"nodeSelector": {"disk": "ssd"}}
    pods = [
        pod("a", 1, **stray),
        pod("a", 2, "Failed", **stray),
        pod("a", 3, metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}, **stray),
        pod("", 4, "Pending", **stray),
    ]
    report = cli_json("plan", "--cluster", listing(NODE, *pods), "--protection=full")
    assert [(found["code"], found["severity"], found["subject"]) for found in report["findings"]] == [
        ("selector-mismatch", "warning", "a")
    ]
    assert report["next_step"] == "for a, move default/a-1 off it, or make its labels match again"
