"""A daemon under hostile pods. Only outcomes that do not depend on timing are asserted."""

import pytest

from .guest import Guest
from .tools import give_loads

pytestmark = [pytest.mark.guests("257"), pytest.mark.mebibytes(1024)]


def test_a_protected_daemon_survives_what_harms_a_stock_one(guest: Guest) -> None:
    give_loads(guest)
    guest.pytest("tests/vm/inside/test_attack.py", "--durations=3")
