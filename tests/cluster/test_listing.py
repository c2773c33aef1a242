"""The shapes in which a cluster's list is read, and those that are refused."""

import copy
import json
import resource
import subprocess
import sys

import pytest

import kubeslice
from kubeslice.cluster.json_items import MAX_BYTES, read_items

from ..helpers import GI, cli, codes
from .objects import affinity, node, pod

NODES, PODS = [node("a"), node("b")], [pod("a", 4000), pod("a", 4001), pod("b", 1)]
RESERVE = "--kube-reserved=memory=1Gi"


def api_list(kind, items, **metadata):
    bare = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items
    ]
    return json.dumps({"kind": kind, "apiVersion": "v1", "metadata": metadata, "items": bare})


def refusal(text):
    result = cli("plan", "--cluster=-", RESERVE, stdin=text)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize(
    "text",
    [
        api_list("NodeList", NODES) + api_list("PodList", PODS),
        f"\ufeff{api_list('PodList', PODS)}\r\n\ufeff{api_list('NodeList', NODES)}\r\n",
        api_list("List", [*NODES, *PODS]) + '{"kind": "PodList", "items": null}',
        json.dumps([*NODES, *PODS]),
        "\n".join(map(json.dumps, [*NODES, *PODS])),
    ],
    ids=["the API's own", "joined on Windows", "an empty list", "an array", "one on each line"],
)
def test_every_shape_gives_the_same_answer(listing, text):
    expected = cli("plan", "--cluster", listing(*NODES, *PODS), RESERVE)
    result = cli("plan", "--cluster=-", RESERVE, stdin=text.encode())
    assert (result.exit_code, result.stdout) == (3, expected.stdout)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("part_bytes", range(4, 40, 3))
def test_the_parts_may_end_anywhere(tmp_path, monkeypatch, encoding, part_bytes):
    monkeypatch.setattr("kubeslice.cluster.json_items._PART_BYTES", part_bytes)
    items = [{"a": [True, False, None, -1.5e-7], "long" * 9: '\U0001f680"\\\n' * 5}, 123456, {}] * 9
    text = "".join(json.dumps({"items": items}, ensure_ascii=escapes, indent=1) for escapes in (True, False))
    (tmp_path / "list").write_text(text, encoding)
    assert list(read_items(str(tmp_path / "list"))) == items * 2


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([node("a")], "lists no pod"),
        ([node("a"), pod("elsewhere", 1)], "lists no pod"),
        ([node("a"), pod("a", 1), {**node("b"), "kind": "node"}], "item 3 is neither"),
        ([node("a"), pod("a", 1), {"metadata": {}, "spec": {"template": pod("a", 2)}}], "item 3 is neither"),
        ([pod("a", 1)], "lists no node"),
        ([node("a", labels={"kubernetes.io/os": "windows"}), pod("a", 1)], "only Windows"),
        ([{**node("a"), "status": {}}, pod("a", 1)], "node 'a' shows no valid capacity"),
        ([node("a", extra={"cpu": "many"}), pod("a", 1)], "node 'a': 'many' is not a quantity"),
        ([node("a"), pod("a", "1.2.3")], "is not a quantity"),
        ([*NODES, *PODS, NODES[0]], "node 'a' is listed twice"),
        ([*NODES, *PODS, PODS[0]], "pod default/a-4000 is listed twice"),
        ([node("a", taints="team"), pod("a", 1)], "node 'a': spec.taints is not a list"),
        ([node("a"), pod("a", 1, nodeSelector={"gpu": True})], "pod default/a-1: nodeSelector is not"),
        ([node("a"), pod("a", 1, affinity=affinity([("disk", "in", "ssd")]))], "unknown operator 'in'"),
    ],
)
def test_a_list_that_would_give_a_false_yes_is_refused(items, cause):
    assert cause in refusal(json.dumps({"kind": "List", "items": items}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no node"),
        ("apiVersion: v1\nitems: []\n", "<stdin>:1: it is not JSON"),
        ('{"items": [\n\n{"a": nope}]}', "<stdin>:3: it is not JSON"),
        (api_list("List", [*NODES, *PODS])[:-2], "It ends too early"),
        (api_list("List", [*NODES, *PODS])[:-20], "it is not JSON"),
        (api_list("NodeList", NODES) + api_list("PodList", PODS, **{"continue": "abc"}), "only one page"),
        (api_list("NodeList", NODES), "append the output of `kubectl get pods -A -o json`"),
        ('{"items": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_file_that_is_not_a_whole_list_is_refused(text, cause):
    assert cause in refusal(text)


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("wrong", [None, -1, "", "x", [], [[]], {}, {"x": {}}], ids=repr)
def test_a_wrong_value_anywhere_is_read_or_refused(plan, wrong):
    taint, ready = {"key": "a", "effect": "NoSchedule"}, {"conditions": [{"type": "Ready", "status": "True"}]}
    rules = {"affinity": affinity([("a", "Gt", "1")]), "tolerations": [taint], "volumes": [{"name": "a"}]}
    items = copy.deepcopy(
        [node("a", status=ready, taints=[taint]), pod("a", 7500, limits={"a/b": 1}, **rules)]
    )
    outcomes = set()
    for parent, key in list(places_in(items)):
        right, parent[key] = parent[key], wrong
        try:
            outcomes.add(plan(*items).nodes)
        except kubeslice.InputError:
            outcomes.add("refused")
        parent[key] = right
    assert outcomes == {1, "refused"}


@pytest.mark.parametrize("limit", ["MAX_ITEMS", "MAX_NODES"])
def test_too_many_items_are_refused(plan, monkeypatch, limit):
    monkeypatch.setattr(f"kubeslice.cluster.listing.{limit}", 1)
    with pytest.raises(kubeslice.InputError) as refused:
        plan(*NODES, *PODS)
    assert codes(refused.value.findings) == ["past-limit"]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert "larger than 768 MiB" in cli("plan", "--cluster", tmp_path / "large", RESERVE).stderr


@pytest.mark.parametrize(
    ("start", "unit", "cause"),
    [
        ('{"items": [', "{},", "item 1 is neither"),
        ('{"items": [{"kind": "Pod", "spec": [', "{},", "an item is larger than 8 MiB"),
        ('{"other": [', "[[[]]],", "an item is larger than 8 MiB"),
        ("{", '"":0,', "not a Kubernetes list"),
    ],
)
def test_millions_of_empty_values_are_refused_within_a_gibibyte(tmp_path, start, unit, cause):
    (tmp_path / "list").write_text(start + unit * (72_000_000 // len(unit)))
    done = subprocess.run(
        [sys.executable, "-m", "kubeslice", "plan", "--cluster", tmp_path / "list", RESERVE],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (GI, GI)),
        capture_output=True,
        text=True,
    )
    (tmp_path / "list").unlink()
    assert (done.returncode, cause in done.stderr) == (2, True)
