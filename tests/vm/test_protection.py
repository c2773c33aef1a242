"""Full protection on a real kernel."""

import pytest

from .guest import Guest

pytestmark = pytest.mark.ci


def test_its_values_are_in_the_kernel(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_protection.py", "--durations=3")
