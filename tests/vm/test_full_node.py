"""The README's command on a node whose pods use all that they may. The tests run in order."""

import pytest

from .cluster import reboot_node
from .full_node import INSTALL, run_honest_load, start_node_for_loads, wait_for_allocatable
from .guest import Guest

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools, pytest.mark.ci]


def assert_full_node_loses_nothing(guest: Guest) -> None:
    assert wait_for_allocatable(guest) >= 2 * 2**30
    result = run_honest_load(guest, "full")
    assert (result["lost"], result["oom_kills"], result["is_loaded"]) == ([], 0, True)


def test_a_pod_that_keeps_to_its_request_survives_beside_cold_cache(guest: Guest) -> None:
    start_node_for_loads(guest)
    print(guest.run(f"{INSTALL} 2>&1", timeout=900).stdout)
    assert_full_node_loses_nothing(guest)


def test_it_survives_after_a_reboot_too(guest: Guest) -> None:
    reboot_node(guest)
    assert_full_node_loses_nothing(guest)
