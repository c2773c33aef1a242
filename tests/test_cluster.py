"""`plan --cluster`. The guests test it on a real API server's output."""

import json

import pytest

import kubeslice

from .helpers import MI, burstable, cli, cli_json


def node(name, withheld_mib=100, pods=110):
    size = {"cpu": "4", "memory": f"{8192 * 1024}Ki", "hugepages-2Mi": "0", "pods": str(pods)}
    room = {**size, "memory": f"{8192 - withheld_mib}Mi"}
    return {"kind": "Node", "metadata": {"name": name}, "status": {"capacity": size, "allocatable": room}}


def pod(on, mib, phase="Running"):
    manifest = burstable(f"{on}-{mib}", memory=f"{mib}Mi", memory_limit="8Gi")
    manifest["metadata"]["annotations"] = {"note": "caf\u00e9 \U0001f680"}
    return {**manifest, "spec": {**manifest["spec"], "nodeName": on}, "status": {"phase": phase}}


@pytest.fixture
def listing(tmp_path):
    def write(*items, encoding="utf-8"):
        text = json.dumps({"kind": "List", "metadata": {}, "items": items}, ensure_ascii=False, indent=4)
        (tmp_path / "cluster.json").write_text(text, encoding)
        return f"--cluster={tmp_path}/cluster.json"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_names_the_full_nodes_and_the_whole_loss(listing, encoding):
    pods = pod("fits", 7068), pod("fits", 500, "Succeeded"), pod("full", 7000), pod("full", 69), pod("", 8000)
    result = cli(
        "plan", listing(node("fits"), *pods, node("full"), encoding=encoding), "--kube-reserved=memory=1Gi"
    )
    assert (result.exit_code, result.stdout.splitlines()) == (
        3,
        [
            "The pods would not fit on 1 of 2 nodes.",
            "The cluster loses 2Gi of memory (12.7%).",
            "error: full: the pods request 6.9Gi of memory, which is 1Mi over an allocatable of 6.9Gi. "
            "Fix: drain it first, or reserve less",
        ],
    )


def test_a_node_that_reserves_something_already_has_two_ends(listing):
    report = cli_json(
        "plan", listing(node("a", withheld_mib=600), pod("a", 7000)), "--kube-reserved=memory=1Gi"
    )
    assert (report["least_lost"]["memory"], report["most_lost"]["memory"]) == (524 * MI, 1024 * MI)
    assert [(found["severity"], found["subject"]) for found in report["findings"]] == [("warning", "a")]


@pytest.mark.parametrize(("option", "base_mib"), [("--preset=eks", 255), ("--protection=full", 256 + 224)])
def test_amounts_follow_each_nodes_own_pod_limit(listing, option, base_mib):
    path = listing(node("a", pods=29), pod("a", 1)).partition("=")[2]
    lost = kubeslice.plan_cluster(path, flags=[option]).most_lost
    assert (lost["memory"], lost["pods"]) == ((base_mib + 11 * 29) * MI, 0)


def test_a_node_that_is_too_small_for_the_amounts_is_named(listing):
    report = cli_json("plan", listing(node("a"), pod("a", 1)), "--kube-reserved=cpu=5", exit_code=3)
    assert [(found["code"], found["subject"]) for found in report["findings"]] == [
        ("reservation-exceeds-capacity", "a")
    ]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([node("a")], "lists no pod"),
        ([node("a"), pod("a", 1), {**node("b"), "kind": "node"}], "item 3 is neither"),
        ([pod("a", 1)], "lists no node"),
        ([{**node("a"), "status": {}}, pod("a", 1)], "node 'a' shows no valid capacity"),
        ([node("a"), pod("a", "1.2.3")], "is not a quantity"),
    ],
)
def test_a_list_that_would_give_a_false_yes_is_refused(listing, items, cause):
    result = cli("plan", listing(*items), "--preset=gke")
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)
