"""Usage, pressure and the example agent on a real kernel. The tests share one boot, in this order."""

import json

import pytest

from .guest import Guest


def test_pressure_and_the_example_agent(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_usage_pressure.py", "tests/vm/inside/test_agent.py")


@pytest.mark.guests("257", "252-hybrid")
def test_the_figures_agree_with_the_kubelets(guest: Guest) -> None:
    guest.pytest("-s", "tests/vm/inside/test_usage_kubelet.py")


def test_status_needs_no_root(guest: Guest) -> None:
    guest.run("kubeslice apply")
    document = json.loads(guest.run("kubeslice status --output json", user="alice").stdout)
    pods = next(
        container for container in document["node"]["systemContainers"] if container["name"] == "pods"
    )
    assert pods["memory"]["availableBytes"] > 0
    assert "usageNanoCores" in pods["cpu"]
