"""Real kubelets that are broken in each of the usual ways, and a real systemd beside the reader of units."""

import pytest

from .guest import Guest

pytestmark = [pytest.mark.guests("257"), pytest.mark.tools]


def test_check_foresees_each_failure(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_kubelet_faults.py", "--durations=5", timeout=1500)


def test_units_and_huge_pages(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_newer_systemd.py")
