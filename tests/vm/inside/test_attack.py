import pytest

from . import attack
from .attack import MEMORY_LOADS, SETTINGS
from .machine import without_recursive_protection

# A service with a floor of its own still loses up to about 1 MB in a run. One with no floor loses 40 or more.
MOST_READ_AGAIN = 4 * 10**6


@pytest.fixture(scope="module", autouse=True)
def prepared():
    attack.prepare()


def test_the_loads_do_harm_on_a_stock_node():
    attack.use(SETTINGS["stock"])
    assert attack.attack(SETTINGS["stock"], "fork bomb", 2).failed_forks > 0
    assert attack.attack(SETTINGS["stock"], "memory and system", 4).bytes_read_again > MOST_READ_AGAIN


@pytest.mark.parametrize("load", [*MEMORY_LOADS, "fork bomb"])
def test_a_fully_protected_daemon_keeps_its_program_and_can_always_fork(load):
    attack.use(SETTINGS["full"])
    outcome = attack.attack(SETTINGS["full"], load, 4)
    assert (outcome.is_alive, outcome.failed_forks) == (True, 0)
    assert outcome.bytes_read_again < MOST_READ_AGAIN


def test_it_keeps_its_program_after_a_privileged_pod_too():
    attack.use(SETTINGS["full"])
    with without_recursive_protection():
        outcome = attack.attack(SETTINGS["full"], "memory and system", 4)
    assert outcome.is_alive and outcome.bytes_read_again < MOST_READ_AGAIN
