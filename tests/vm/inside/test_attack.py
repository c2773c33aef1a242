import pytest

from . import attack
from .attack import LOADS, SETTINGS


@pytest.fixture(scope="module", autouse=True)
def prepared():
    attack.prepare()


def test_the_loads_do_harm_on_a_stock_node():
    attack.use(SETTINGS["stock"])
    assert attack.attack(SETTINGS["stock"], "fork bomb", 2).failed_forks > 0
    assert attack.attack(SETTINGS["stock"], "memory and system", 4).bytes_read_again > 0


@pytest.mark.parametrize("load", [load for load in LOADS if load not in ("CPU", "disk")])
def test_a_fully_protected_daemon_reads_nothing_again_and_can_always_fork(load):
    attack.use(SETTINGS["full"])
    outcome = attack.attack(SETTINGS["full"], load, 4)
    assert (outcome.is_alive, outcome.failed_forks, outcome.bytes_read_again) == (True, 0, 0)
