"""No start of the kubelet ends a pod for a setting of kubeslice's, whoever makes that start."""

import json

import pytest

from kubeslice.kernel.machine import Machine

from ..helpers import MI, burstable
from ..inputs.distributions import CONFIG
from .test_restart import PROTECT
from .test_unit_shapes import RESERVE

NEARLY_ALL = str(Machine().capacity().memory_bytes - 200 * MI)
RESTART = {"protect": "full", "configure_kubelet": True, "restart": True}


def reserved(node):
    return node.settings().get("kubeReserved", {})


def add_to_config(node, text):
    with (node.path / CONFIG[1:]).open("a") as config:
        config.write(text)


def test_what_the_pods_do_not_fit_is_held_back_with_its_floor_until_they_do(node):
    node.install(*PROTECT)
    node.add_pod("a", NEARLY_ALL)
    assert node.refusal(**RESTART) == "pods-at-risk"
    assert "warning: the pods request" in node.install().stderr
    node.start()
    assert (list(reserved(node)), node.show("podruntime.slice", "MemoryMin")) == (["pid"], "0")
    problems = [
        (code, found["severity"]) for code, found in node.findings().items() if found["severity"] != "info"
    ]
    assert problems == [("pods-at-risk", "warning")]

    node.add_pod("a", "1Mi")
    node.install("--restart")
    assert ("memory" in reserved(node), "pods-at-risk" in node.findings()) == (True, False)
    assert int(node.show("podruntime.slice", "MemoryMin")) > 0


def test_an_edit_of_the_kubelets_own_config_is_reported_and_gets_no_cap_or_restart_from_kubeslice(node):
    node.add_pod("a", NEARLY_ALL)
    add_to_config(node, "kubeReserved: {memory: 1Gi}\n")
    assert node.findings()["pods-at-risk"]["severity"] == "error"
    assert node.refusal(**RESTART) == "pods-at-risk"
    node.systemctl("stop", "kubelet.service")
    said = node.execute("kubeslice", "apply", "--keep-going", status=1).stderr
    assert "error: the pods' slice keeps its limits" in said
    assert node.show("kubepods.slice", "MemoryMax") == "infinity"


@pytest.mark.parametrize("restart", [["--restart"], []])
def test_consent_reaches_the_kubelets_start(node, restart):
    node.add_pod("a", NEARLY_ALL)
    node.install(*PROTECT, "--force", *restart)
    node.start()
    assert "memory" in reserved(node)


def test_a_list_of_pods_vouches_at_a_later_start_for_those_pods_alone(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.install("--configure-kubelet", "--config=/etc/sized.yaml", "--restart")
    node.add_pod("a", None)
    sized.write_text("kubeReserved: {memory: 700Mi}\n")
    node.start()
    assert (reserved(node), node.findings()["requests-unknown"]["severity"]) == (
        {"memory": "600Mi"},
        "warning",
    )
    node.put("/etc/pods.json", json.dumps([burstable("a")]))
    node.install("--pods=/etc/pods.json")
    node.start()
    assert reserved(node) == {"memory": "700Mi"}


def test_a_typed_amount_wins_and_check_names_the_line_that_it_outranks(node):
    node.install(*PROTECT, "--kube-reserved=memory=1Gi", "--restart")
    add_to_config(node, "kubeReserved: {memory: 2Gi}\npodPidsLimit: 500\n")
    node.start()
    assert (reserved(node)["memory"], node.settings()["podPidsLimit"]) == ("1Gi", 500)
    finding = node.findings()["setting-outranked"]
    assert (finding["severity"], finding["message"].startswith(f"{CONFIG}:6: kubeReserved.memory")) == (
        "warning",
        True,
    )
    node.install()
    assert node.findings()["setting-outranked"]["severity"] == "info"


def test_a_boot_without_the_program_is_one_finding_whose_fix_works(node):
    node.install(*PROTECT, "--restart")
    program = node.path / "usr/local/bin/kubeslice"
    moved = program.rename(node.path / "moved")
    node.reboot()
    moved.rename(program)
    (problem,) = (found for found in node.findings().values() if found["severity"] != "info")
    assert (problem["code"], problem["severity"]) == ("boot-unit-failed", "error")
    node.execute("sh", "-c", problem["fix"].split("`")[1])
    assert [found for found in node.findings().values() if found["severity"] != "info"] == []


def test_settings_that_no_kubelet_has_had_are_gated_after_a_reboot_too(node):
    node.install(*PROTECT)
    node.add_pod("a", None)
    node.reboot()
    assert "memory" not in reserved(node)


def test_a_list_vouches_beside_an_empty_slice_and_a_rollback_restores_the_amount(node):
    node.add_pod("a", None)
    node.add_pod("stuck", None)
    node.put("/etc/pods.json", json.dumps([burstable("a")]))
    node.install(*RESERVE, "--pods=/etc/pods.json", "--restart")
    smaller = ["--kube-reserved=memory=300Mi,pid=13579"]
    assert node.failure(flags=smaller, restart=True) == ["restart-failed", "undone"]
    assert reserved(node) == {"memory": "600Mi"}
