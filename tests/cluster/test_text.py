"""What `plan --cluster` prints. The guests test it on a real API server's output."""

import pytest

from ..helpers import cli, cli_json
from .objects import POOL, daemon, node, pod

RESERVE = "--kube-reserved=memory=1Gi"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_names_the_full_nodes_the_room_and_the_whole_loss(listing, encoding):
    pods = pod("fits", 6999), pod("fits", 500, "Succeeded"), pod("full", 7000), pod("full", 69), pod("", 8000)
    result = cli("plan", "--cluster", listing(node("fits"), *pods, node("full"), encoding=encoding), RESERVE)
    assert (result.exit_code, result.stdout.splitlines()) == (
        3,
        [
            "The pods would not fit on 1 of 2 nodes.",
            "By requests, selectors and taints, there is room for the 1 pod that must move.",
            "The cluster loses 2Gi of memory (12.7%).",
            "",
            "Pool      Nodes  Too full  To add",
            "4cpu-8Gi      2         1       0",
            "",
            "error: full: the pods request 6.9Gi of memory, which is 1Mi over an allocatable of 6.9Gi",
            "Next: install on the nodes that fit; then for full, cordon it, move default/full-69 off it, "
            "and install",
        ],
    )


def test_a_cluster_that_fits_gets_the_command(listing):
    result = cli("plan", "--cluster", listing(node("a"), pod("a", 7068)), RESERVE)
    assert (result.exit_code, result.stdout.splitlines()) == (
        0,
        [
            "The pods fit on 1 of 1 node.",
            "The cluster loses 1Gi of memory (12.7%).",
            "",
            f"Next: run `kubeslice install {RESERVE} --configure-kubelet --restart` on one node of each pool",
        ],
    )


def test_a_node_that_reserves_already_gets_a_range_and_no_error(listing):
    file = listing(node("a", 600), pod("a", 3500), pod("a", 4042))
    result = cli("plan", "--cluster", file, "--protection=full")
    verdict, room, loss = result.stdout.splitlines()[:3]
    assert (result.exit_code, verdict.partition(",")[0]) == (0, "The pods may not fit on 1 of 1 node")
    assert room == "At worst, the cluster needs about 1 more node."
    assert loss.startswith("The cluster loses 0 to ")


def test_room_that_was_not_fully_checked_is_not_promised(listing):
    file = listing(node("a"), daemon("a", 7000), pod("a", 100, owner=None), node("b"))
    assert "But 1 may not move" in cli("plan", "--cluster", file, RESERVE).stdout


def test_500_full_nodes_fit_on_a_screen_and_nobody_is_told_to_drain(listing):
    items = [node("windows", labels={"kubernetes.io/os": "windows"})]
    for number in range(500):
        name, labels = (
            f"ip-10-0-0-{number}.eu-west-1.compute.internal",
            {POOL: f"{'long-' * 12}{number % 20}"},
        )
        items += node(name, labels=labels, extra={"ephemeral-storage": "100Gi"}), daemon(name, 200)
        items += [pod(name, 1500) for _ in range(5)]
    items += pod(name, 1, nodeSelector={"disk": "ssd"}), node("stuck"), daemon("stuck", 8000)
    arguments = (
        "plan",
        "--cluster",
        listing(*items),
        "--kube-reserved=memory=1Gi,cpu=90m,ephemeral-storage=1Gi",
    )
    text, report = cli(*arguments).stdout, cli_json(*arguments, exit_code=3)
    assert sum(max(1, -(-len(line) // 80)) for line in text.splitlines()) <= 24
    # Each node gives up one pod, and a new node takes four.
    assert "needs about 125 more nodes" in text
    assert "drain" not in text + str(report)
    assert (len(report["findings"]), len(report["moves"]), len(report["pools"])) == (502, 500, 21)


def test_names_cannot_control_the_terminal(listing):
    name = "a\x1b[2J\n"
    stray = pod(name, 4000, nodeSelector={name: name})
    file = listing(node(name, labels={POOL: name}), stray, pod(name, 4000), node("b"))
    lines = cli("plan", "--cluster", file, RESERVE).stdout.splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum("a\\x1b[2J\\n" in line for line in lines) == 4
