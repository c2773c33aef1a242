"""The arguments that kubeslice works out for a unit are those that a real systemd gives to its program."""

import functools
from pathlib import Path

from .random_units import disagreements

CASES = 1000


def test_a_thousand_random_units(systemd, tmp_path):
    folders = [
        Path(systemd.sandbox.environment["XDG_RUNTIME_DIR"], "systemd/user.control"),
        systemd.sandbox.unit_dir,
    ]
    systemctl = functools.partial(systemd.systemctl, check=False)  # Some units are faulty on purpose.
    wrong, started = disagreements(range(CASES), tmp_path, folders, systemctl)
    assert wrong[:3] == [], f"{len(wrong)} cases differ"
    assert started > CASES * 0.7
