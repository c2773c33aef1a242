"""The runner, against stand-ins for a journalctl that misbehaves."""

import os

import pytest

from kubeslice import UnavailableError
from kubeslice.host.journalctl import Journalctl


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "journalctl").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "journalctl").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("printf 'half a li'; exec sleep 600", "did not finish in 1 s"),
        ("echo Permission denied >&2; exit 1", "Permission denied. Fix: run it as root"),
        ("echo Compiled without pattern matching support >&2; exit 1", "use --root there"),
    ],
)
def test_a_failure_is_raised_with_its_cause(stand_in, script, words):
    stand_in(script)
    with pytest.raises(UnavailableError, match=words):
        next(Journalctl("", 1 if "sleep" in script else 600).lines())


def test_a_missing_program_is_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match="node with systemd"):
        next(Journalctl("", 600).lines())


def test_damage_is_noted_once_and_no_match_is_no_failure(stand_in):
    stand_in("printf '%s\\n' '<28>Journal file a corrupted, ignoring file.' '<31>Done.' >&2; exit 1")
    journalctl = Journalctl("", 600)
    assert [*journalctl.lines(), *journalctl.lines()] == []
    assert journalctl.damage == ["Journal file a corrupted, ignoring file"]


def test_a_reader_that_stops_early_leaves_no_process(stand_in):
    stand_in("echo $$; exec sleep 600")
    lines = Journalctl("", 600).lines()
    pid = int(next(lines))
    lines.close()
    assert not os.path.exists(f"/proc/{pid}")
