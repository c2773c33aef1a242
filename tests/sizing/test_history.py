"""The history file, through damage, age and a full disk."""

import fcntl
import json
import os
import resource
import subprocess
import sys
import time
from unittest import mock

import pytest

from kubeslice import record_sample
from kubeslice.kernel.machine import Machine
from kubeslice.sizing.history import HISTORY, append_sample, format_samples, read_node_history

from ..helpers import MI, cli, cli_json, codes
from .histories import DAY, STEP, history, sample, save

VERSION_1 = (
    '{"version":1,"time":"2026-12-26T08:00:00Z","node":"a","boot":"first","uptime":900,"cpu_millis":4000,'
    '"memory_bytes":17179869184,"max_pods":110,"pods":10,'
    '"kube":{"memory":104857600,"cpu_usec":90000000,"tasks":200,"oom_kills":0,"memory_cap":0},'
    '"system":{"memory":52428800,"cpu_usec":0,"tasks":100,"oom_kills":0,"memory_cap":0}}\n'
)


@pytest.fixture
def file(tmp_path):
    place = tmp_path / HISTORY.lstrip("/")
    place.parent.mkdir(parents=True)
    return place


def read(root):
    return read_node_history(Machine.at(root))


def test_version_1_is_read(file, tmp_path):
    file.write_text(VERSION_1)
    assert read(tmp_path) == ([sample(STEP)], [])


def test_the_file_stays_under_a_mebibyte_and_keeps_the_two_weeks_that_count(file, tmp_path):
    samples, largest = history(days=100, node="n" * 64), 0
    for each in samples:
        append_sample(Machine.at(tmp_path), each)
        largest = max(largest, file.stat().st_size)
    assert 0.9 * MI < largest < MI
    assert read(tmp_path) == (samples[-14 * DAY // STEP - 1 :], [])
    assert os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize("cut", [1, 40, len(VERSION_1) - 2])
@pytest.mark.parametrize("filler", ["", "\0" * 100])
def test_a_torn_write_costs_only_its_own_sample(file, tmp_path, cut, filler):
    file.write_text(format_samples([sample(0)]) + VERSION_1[:cut] + filler)
    append_sample(Machine.at(tmp_path), sample(2 * STEP))
    samples, findings = read(tmp_path)
    assert samples == [sample(0), sample(2 * STEP)]
    assert f"{file}:2: passed over 1 line " in findings[0].message


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"pods": -1}, {"pods": "3"}, {"uptime": float("nan")}, {"kube": []}, {"cpu_millis": 0}],
)
def test_a_line_with_a_wrong_value_is_passed_over(file, tmp_path, change):
    file.write_text(json.dumps({**json.loads(VERSION_1), **change}) + "\n" + VERSION_1)
    samples, findings = read(tmp_path)
    assert (samples, codes(findings)) == ([sample(STEP)], ["history-damaged"])


def test_a_jump_of_the_clock_changes_nothing(file, tmp_path):
    for seconds, now in ((0, 2e9), (STEP, 0), (2 * STEP, 4e9)):
        with mock.patch("time.gmtime", return_value=time.gmtime(now)):
            append_sample(Machine.at(tmp_path), sample(seconds))
    assert "1970-01-01" in file.read_text()
    assert read(tmp_path) == ([sample(0), sample(STEP), sample(2 * STEP)], [])


@pytest.mark.parametrize("days", [1, 40], ids=["appending", "shortening"])
def test_a_full_disk_is_an_error_and_loses_no_earlier_sample(recorded, days):
    file = save(recorded.root / HISTORY.lstrip("/"), history(days=days))
    file.write_text(file.read_text()[-(MI - 10) :].partition("\n")[2])
    before = read(recorded.root)[0]
    room = file.stat().st_size + 30 if days == 1 else 1000
    done = subprocess.run(
        [sys.executable, "-m", "kubeslice", "sample", "--root", recorded.root],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, str(file) in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert (read(recorded.root)[0], os.listdir(file.parent)) == (before, [file.name])
    record_sample(root=recorded.root)
    assert read(recorded.root)[0][-2] == before[-1]


def test_two_samplers_at_once_do_not_wait_for_each_other(file, tmp_path):
    lock = os.open(file.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    append_sample(Machine.at(tmp_path), sample())
    os.close(lock)
    assert not file.exists()


@pytest.mark.parametrize(
    "content", [b"\xff\xfe\x00", os.urandom(5000), b"[" * 50_000, b"x" * 2 * MI], ids=range(4)
)
def test_a_damaged_history_stops_no_command_and_is_followed_by_good_samples(recorded, content):
    file = save(recorded.root / HISTORY.lstrip("/"), [])
    file.write_bytes(content)
    root = f"--root={recorded.root}"
    found = cli_json("status", root, "--interval=0")["kubeslice"]["findings"]
    assert "history-damaged" in [finding["code"] for finding in found]
    assert "Protection of the daemons" in cli("check", root).stdout
    assert cli("sample", root).exit_code == 0
    assert len(read(recorded.root)[0]) == 1
