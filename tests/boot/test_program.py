"""Root runs the units' program at every boot, so `install` says if it may vanish or be replaced."""

import os

import pytest

from ..helpers import cli_json


def dangers(root, program):
    findings = cli_json("install", "--root", root, "--executable", program)["findings"]
    return [
        finding["message"].partition(", but ")[2] for finding in findings if "executable" in finding["code"]
    ]


@pytest.fixture
def root(tmp_path):
    for folder in ("opt/tools", "usr/bin", "tmp"):
        (tmp_path / folder).mkdir(parents=True)
    for program in ("opt/tools/kubeslice", "tmp/kubeslice"):
        (tmp_path / program).touch(0o755)
    (tmp_path / "usr/bin/kubeslice").symlink_to("/opt/tools/kubeslice")
    return tmp_path


def test_a_temporary_folder(root):
    (danger,) = dangers(root, "/tmp/kubeslice")
    assert danger.startswith("/tmp is a temporary folder")


def test_a_folder_above_the_target_of_a_link(root):
    assert dangers(root, "/usr/bin/kubeslice") == []
    (root / "opt").chmod(0o777)
    assert dangers(root, "/usr/bin/kubeslice") == ["another user can write to /opt"]


def test_a_file_of_another_user(root):
    os.chown(root / "opt/tools/kubeslice", 65534, 65534)
    assert dangers(root, "/opt/tools/kubeslice") == ["another user can write to /opt/tools/kubeslice"]
