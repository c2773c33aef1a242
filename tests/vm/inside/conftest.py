"""Tests in this folder run inside a guest, by `guest.pytest("tests/vm/inside/...")`."""

import re
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.helpers", "tests.vm.inside.machine")

GUEST = re.search(r"\bkubeslice_guest=(\S+)", Path("/proc/cmdline").read_text())
if GUEST is None:
    raise pytest.UsageError("tests/vm/inside changes the machine's cgroups, so it runs only in a test guest")


@pytest.fixture(scope="session")
def guest_kind() -> str:
    """The kind of guest that this is, such as "252-hybrid"."""
    assert GUEST is not None
    return GUEST[1]
