"""Whether the other nodes have room, and how many nodes to add. Each `node` is left with 7068Mi."""

import random
from collections import Counter

import pytest

from .objects import POOL, REQUIRED, affinity, daemon, node, pod

TAINT = {"key": "team", "value": "7", "effect": "NoSchedule"}
GPU = {"nvidia.com/gpu": "1"}


def full(name="full", labels=(), extra=(), **movable):
    """A node whose one movable pod, of 1000Mi, has to go."""
    return node(name, labels=labels, extra=extra), daemon(name, 6500), pod(name, 1000, **movable)


def added(planned):
    return {pool.name: pool.most_added for pool in planned.pools if pool.most_added}


@pytest.mark.parametrize(
    ("other", "movable", "has_room"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, False),
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, {}, False),
        ({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, {}, True),
        ({"pods": 1}, {}, False),
        ({"extra": {"cpu": "1"}}, {"cpu": "950m"}, False),
        ({}, {"limits": GPU}, False),
        ({"extra": GPU}, {"limits": GPU}, True),
        ({}, {"limits": {"example.com/not-on-any-node": "1"}}, True),
        ({}, {"nodeSelector": {"disk": "ssd"}}, False),
        ({"labels": {"disk": "ssd"}}, {"nodeSelector": {"disk": "ssd"}}, True),
        ({}, {"affinity": affinity([("disk", "Exists")])}, False),
        ({"taints": [TAINT]}, {}, False),
        ({"taints": [{**TAINT, "effect": "NoExecute"}]}, {}, False),
        ({"taints": [{**TAINT, "effect": "PreferNoSchedule"}]}, {}, True),
        ({"taints": [TAINT]}, {"tolerations": [TAINT]}, True),
        ({"taints": [TAINT]}, {"tolerations": [{"operator": "Exists"}]}, True),
        ({"taints": [TAINT]}, {"tolerations": [{**TAINT, "value": "8"}]}, False),
        ({"taints": [TAINT]}, {"tolerations": [{**TAINT, "key": "other"}]}, False),
        ({"taints": [TAINT]}, {"tolerations": [{**TAINT, "effect": "NoExecute"}]}, False),
        ({"taints": [TAINT]}, {"tolerations": [{**TAINT, "operator": "Gt", "value": "6"}]}, True),
        ({"taints": [TAINT]}, {"tolerations": [{**TAINT, "operator": "Lt", "value": "6"}]}, False),
    ],
)
def test_room_counts_only_where_the_scheduler_would_use_it(plan, other, movable, has_room):
    crowded = full(labels={"disk": "ssd"}, extra=GPU, **movable)
    assert plan(*crowded, node("other", **other), pod("other", 1)).has_room is has_room


@pytest.mark.parametrize(("used_mib", "has_room"), [(6068, True), (6069, False)])
def test_the_other_node_loses_its_amount_too(plan, used_mib, has_room):
    assert plan(*full(), node("other"), daemon("other", used_mib)).has_room is has_room


def test_room_that_is_spread_over_nodes_holds_no_large_pod(plan):
    others = [item for name in "abcd" for item in (node(name), daemon(name, 6500))]
    assert not plan(*full(), *others).has_room


def test_room_is_given_out_once(plan):
    planned = plan(*full("a"), *full("b"), node("other"), pod("other", 5500))
    assert [move.target for move in planned.moves] == ["other", None]


def test_it_moves_no_more_pods_than_it_takes(plan):
    planned = plan(node("a"), *(pod("a", mib) for mib in (10, 20, 500, 6900)), node("b"))
    assert [move.pod for move in planned.moves] == ["default/a-500"]


def test_it_moves_the_pod_that_has_somewhere_to_go(plan):
    pinned = pod("a", 600, nodeSelector={"disk": "ssd"})
    planned = plan(node("a", labels={"disk": "ssd"}), pinned, pod("a", 7000), node("b"))
    assert (planned.has_room, [move.pod for move in planned.moves]) == (True, ["default/a-7000"])


def test_the_place_that_a_large_pod_leaves_is_used(plan):
    planned = plan(*full("a"), node("b"), daemon("b", 4000), pod("b", 4000), node("c"), daemon("c", 3000))
    assert {move.pod: move.target for move in planned.moves} == {
        "default/a-1000": "c",
        "default/b-4000": None,
    }
    planned = plan(node("b"), daemon("b", 4000), pod("b", 4000), *full("a"), node("c"), daemon("c", 3000))
    assert {move.pod: move.target for move in planned.moves} == {"default/a-1000": "b", "default/b-4000": "c"}


@pytest.mark.parametrize(
    "tie",
    [
        {"owner": None},
        {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]},
        {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}},
        {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]},
        {"resourceClaims": [{"name": "gpu"}]},
    ],
)
def test_a_pod_with_unchecked_ties_moves_last_and_is_marked(plan, tie):
    assert [move.may_not_move for move in plan(*full(**tie), node("b")).moves] == [True]
    planned = plan(node("a"), pod("a", 600, **tie), pod("a", 7000), node("b"))
    assert [(move.pod, move.may_not_move) for move in planned.moves] == [("default/a-7000", False)]


@pytest.mark.parametrize(
    "fixed",
    [
        {"owner": "DaemonSet"},
        {"owner": None, "metadata": {"annotations": {"kubernetes.io/config.mirror": "abc"}}},
        {"nodeSelector": {"kubernetes.io/hostname": "full"}},
    ],
)
def test_no_new_node_helps_a_pod_that_belongs_to_its_node(plan, fixed):
    planned = plan(*full(**fixed), node("empty"))
    assert (planned.stuck_nodes, planned.moves, added(planned)) == (["full"], [], {})
    assert planned.next_step.startswith("for full, reserve less")


def test_a_pod_that_outgrows_its_pool_asks_for_a_node_of_a_larger_one(plan):
    small = node("a", labels={POOL: "small"}), pod("a", 7500)
    assert plan(*small).stuck_nodes == ["a"]
    assert added(plan(*small, node("b", mib=16384, labels={POOL: "large"}), pod("b", 9000))) == {"large": 1}


def test_a_terminating_pod_needs_no_place(plan):
    planned = plan(*full(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}))
    assert (planned.has_room, planned.moves) == (True, [])
    assert planned.findings[0].fix == "wait until its terminating pods are gone"


@pytest.mark.parametrize(("daemon_mib", "nodes"), [(1, 2), (3000, 3), (5000, 5)])
def test_new_nodes_run_the_daemonsets_too(plan, daemon_mib, nodes):
    items = []
    for name in "abcdefghij":
        items += node(name, labels={POOL: "web"}), daemon(name, daemon_mib)
        items += [pod(name, 1000) for _ in range((8092 - daemon_mib) // 1000)]
    assert added(plan(*items)) == {"web": nodes}


def test_the_nodes_to_add_have_two_ends_too(plan):
    planned = plan(node("a", 600), pod("a", 3500), pod("a", 3500))
    assert [pool[1:] for pool in planned.pools] == [(1, 0, 1, 0, 1)]


def test_pools_go_by_the_providers_label_or_else_by_role_and_size(plan):
    nodes = [
        node("a", labels={"karpenter.sh/nodepool": "spot"}),
        node("b", labels={"karpenter.sh/nodepool": "spot"}, mib=16384),
        node("c", labels={"node-role.kubernetes.io/control-plane": ""}),
        node("d", mib=7900),
        node("e", mib=7901),
    ]
    pools = {pool.name: pool.nodes for pool in plan(*nodes, pod("a", 1)).pools}
    assert pools == {"spot": 2, "control-plane-4cpu-8Gi": 1, "4cpu-8Gi": 2}


@pytest.mark.parametrize("seed", range(20))
def test_following_the_advice_leaves_a_cluster_that_fits(plan, seed):
    """Add the nodes that it asks for, make the moves that it then lists, and plan again."""
    chance, nodes, pods = random.Random(seed), [], {}

    def add_node(pool, used_mib=0):
        name = f"n{len(nodes)}"
        nodes.append(node(name, labels={POOL: pool}))
        pods[f"default/{name}"] = daemon(name, 300)
        while (mib := chance.choice([128, 256, 700, 1500])) < used_mib:
            used_mib -= mib
            selector = {POOL: pool} if chance.random() < 0.4 else {}
            title = f"p{len(pods)}"
            pods[f"default/{title}"] = pod(
                name, mib, cpu="10m", metadata={"name": title}, nodeSelector=selector
            )

    for _ in range(30):
        add_node(chance.choice(["red", "blue"]), chance.randint(7400, 7790))
    planned = plan(*nodes, *pods.values())
    assert not planned.has_room
    for pool in Counter(added(planned)).elements():
        add_node(pool)
    planned = plan(*nodes, *pods.values())
    assert planned.has_room
    for move in planned.moves:
        pods[move.pod]["spec"]["nodeName"] = move.target
    assert plan(*nodes, *pods.values()).findings == []
