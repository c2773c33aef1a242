"""Protection loses no process that the same reservations keep without it."""

import pytest

from .full_node import run_honest_load, set_up_each_node, wait_for_allocatable
from .guest import Guest
from .inside.honest import LOADS

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools]


def test_no_honest_load_pays_for_protection(guest: Guest) -> None:
    failing = {}
    for node in set_up_each_node(guest):
        wait_for_allocatable(guest)
        failing[node] = set()
        for load in LOADS:
            result = run_honest_load(guest, load)
            print(node, load, result, sep="\t", flush=True)
            if result["lost"] or result["oom_kills"] or not result["is_loaded"]:
                failing[node].add(load)
    anyway = failing.pop("Reservations alone")
    assert anyway <= {"agents"}  # Those take more than is reserved, and start after the installation.
    assert {node: loads - anyway for node, loads in failing.items()} == {node: set() for node in failing}
