"""What the amounts cost, and on which nodes the pods no longer fit."""

import pytest

from kubeslice.model.capacity import Capacity
from kubeslice.model.protection import memory_to_reserve

from ..helpers import GI, MI, cli, cli_json
from .objects import node, pod

FORMULA = memory_to_reserve(Capacity(cpu_millis=4000, memory_bytes=8 * GI, pids=1), 29)
EKS = (255 + 11 * 29) * MI


def verdicts(planned):
    return [(finding.severity, finding.subject) for finding in planned.findings]


def test_a_node_that_reserves_something_already_has_two_ends(listing):
    file = listing(node("a", withheld_mib=600), pod("a", 7000))
    report = cli_json("plan", "--cluster", file, "--kube-reserved=memory=1Gi")
    assert (report["least_lost"]["memory"], report["most_lost"]["memory"]) == (524 * MI, 1024 * MI)
    assert [(found["severity"], found["subject"]) for found in report["findings"]] == [("warning", "a")]


@pytest.mark.parametrize(("option", "filled"), [("--preset=eks", EKS), ("--protection=full", FORMULA)])
class TestAmountsThatAreFilledIn:
    @pytest.mark.parametrize("withheld_mib", [0, 100])
    def test_they_follow_each_nodes_own_pod_limit(self, plan, option, filled, withheld_mib):
        planned = plan(node("a", withheld_mib, pods=29), pod("a", 1), flags=[option])
        assert (planned.least_lost["memory"], planned.most_lost["memory"]) == (filled, filled)
        assert planned.most_lost["pods"] == 0

    @pytest.mark.parametrize("withheld_mib", [50, 200, 600, 2000])
    def test_a_node_that_reserves_may_lose_nothing(self, plan, option, filled, withheld_mib):
        planned = plan(node("a", withheld_mib, pods=29), pod("a", 8142 - withheld_mib), flags=[option])
        assert (planned.least_lost["memory"], planned.most_lost["memory"]) == (0, filled)
        assert verdicts(planned) == [("warning", "a")]
        assert f"`kubeslice install {option} --configure-kubelet --dry-run`" in planned.next_step


def test_a_preset_still_takes_what_the_node_does_not_reserve(plan):
    planned = plan(node("a", 600), pod("a", 1), flags=["--preset=eks"])
    assert (planned.least_lost["cpu"], planned.most_lost["cpu"]) == (80, 80)


def test_a_typed_amount_counts_beside_one_that_may_be_kept(plan):
    flags = ["--preset=eks", "--system-reserved=memory=700Mi"]
    planned = plan(node("a", 600, pods=29), pod("a", 1), flags=flags)
    assert (planned.least_lost["memory"], planned.most_lost["memory"]) == (200 * MI, 700 * MI + EKS)


def test_a_typed_threshold_costs_all_of_itself_on_a_node_that_has_none(plan):
    planned = plan(node("a", 0), pod("a", 1), flags=["--eviction-hard=memory.available<500Mi"])
    assert (planned.least_lost["memory"], planned.most_lost["memory"]) == (500 * MI, 500 * MI)


def test_a_node_that_is_too_full_today_is_named(plan):
    planned = plan(node("a", 600), pod("a", 7600), flags=["--kube-reserved=cpu=1"])
    assert verdicts(planned) == [("error", "a")]


def test_a_node_that_is_too_small_for_the_amounts_is_named(listing):
    file = listing(node("a"), pod("a", 1))
    report = cli_json("plan", "--cluster", file, "--kube-reserved=cpu=5", exit_code=3)
    assert [(found["code"], found["subject"]) for found in report["findings"]] == [
        ("reservation-exceeds-capacity", "a")
    ]
    assert (report["has_room"], report["stuck_nodes"]) == (False, ["a"])


def test_a_faulty_amount_is_bad_input_and_no_fault_of_each_node(listing):
    result = cli(
        "plan", "--cluster", listing(node("a"), node("b"), pod("a", 1)), "--kube-reserved=memory=1GB"
    )
    assert (result.exit_code, result.stdout, result.stderr.count("write 1Gi")) == (2, "", 1)


@pytest.mark.parametrize(
    "marks",
    [
        {"labels": {"kubernetes.io/os": "windows"}},
        {"status": {"nodeInfo": {"operatingSystem": "windows"}}},
        {"labels": {"eks.amazonaws.com/compute-type": "fargate"}},
        {"labels": {"type": "virtual-kubelet"}},
    ],
)
def test_nodes_that_cannot_run_kubeslice_lose_nothing_and_offer_no_room(plan, marks):
    others = node("full", **marks), pod("full", 8000), node("empty", **marks)
    planned = plan(node("a"), pod("a", 4000), pod("a", 4000), *others)
    assert (planned.nodes, planned.skipped_nodes, planned.most_lost["memory"]) == (1, ["full", "empty"], GI)
    assert (verdicts(planned), planned.has_room) == ([("error", "a")], False)
