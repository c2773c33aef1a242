"""Root runs the units' program at every boot, so no other user may be able to replace or create it."""

import os
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import kubeslice
from kubeslice.boot.trust import danger_of, danger_of_command
from kubeslice.installer import program
from kubeslice.installer.program import PROGRAM_COPY, choose_program
from kubeslice.kernel.machine import Machine

NOBODY = 65534
LIVE = Path("/")


@pytest.fixture
def root(tmp_path):
    for folder in ("opt/tools", "usr/bin", "usr/local/bin", "tmp", "home/someone"):
        (tmp_path / folder).mkdir(parents=True)
    os.chown(tmp_path / "home/someone", NOBODY, NOBODY)
    (tmp_path / "opt/tools/kubeslice").touch(0o755)
    (tmp_path / "usr/bin/kubeslice").symlink_to("/opt/tools/kubeslice")
    return tmp_path


def refusal(executable, root):
    with pytest.raises(kubeslice.RefusedError) as refused:
        choose_program(executable, root)
    (finding,) = refused.value.findings
    assert finding.code == "executable-unsafe"
    return finding.message


def let_nobody_write(path):
    owner, user, group, mask, others = (1, 7, 0), (2, 7, NOBODY), (4, 5, 0), (16, 7, 0), (32, 5, 0)
    entries = b"".join(struct.pack("<HHI", *entry) for entry in (owner, user, group, mask, others))
    try:
        os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + entries)
    except OSError:
        pytest.skip("this file system has no access control lists")


@pytest.mark.parametrize("path", ["/opt", "/opt/tools/kubeslice", "/usr/bin"])
@pytest.mark.parametrize(
    "open_up",
    [
        lambda path: path.chmod(0o777),
        lambda path: os.chown(path, NOBODY, 0),
        lambda path: (os.chown(path, 0, NOBODY), path.chmod(0o775)),
        let_nobody_write,
    ],
    ids=["everyone", "owner", "group", "acl"],
)
def test_whoever_can_write_on_the_way_can_replace_it(root, path, open_up):
    (root / path[1:]).chmod(0o775)  # root's own group is no danger.
    assert choose_program("/usr/bin/kubeslice", root) == (["/usr/bin/kubeslice"], None, [])
    open_up(root / path[1:])
    assert refusal("/usr/bin/kubeslice", root).endswith(f"another user can write to {path}")


@pytest.mark.parametrize("folder", ["/tmp", "/run", "/root/.cache", "/home/someone"])
def test_a_file_that_is_not_there_can_be_created(root, folder):
    assert f" {folder}" in refusal(f"{folder}/new/kubeslice", root).partition(", but")[2]


def test_a_link_in_the_middle_of_a_chain_counts(root):
    (root / "home/someone/link").symlink_to("/opt/tools/kubeslice")
    (root / "usr/bin/chain").symlink_to("/home/someone/link")
    assert danger_of("/usr/bin/chain", Machine.at(root)) == "another user can write to /home/someone"


def test_the_interpreter_counts(root):
    script, machine = root / "opt/tools/kubeslice", Machine.at(root)
    script.write_text("#!/home/someone/venv/bin/python\n")
    assert refusal("/usr/bin/kubeslice", root).endswith("/home/someone")

    script.write_text("#!/usr/bin/env python3\n")
    (root / "usr/bin/python3").touch()
    assert danger_of_command(["/usr/bin/kubeslice"], machine) is None
    (root / "usr/local/bin").chmod(0o777)
    assert danger_of_command(["/usr/bin/kubeslice"], machine) == "another user can write to /usr/local/bin"


@pytest.fixture
def run_from_tmp(tmp_path_factory, monkeypatch):
    script = tmp_path_factory.mktemp("download") / "kubeslice"
    script.touch(0o755)
    os.chown(script, NOBODY, NOBODY)
    monkeypatch.setattr(sys, "argv", [str(script)])


@pytest.mark.usefixtures("run_from_tmp")
class TestAnUnsafeKubeslice:
    def test_an_image_gets_the_usual_place(self, root):
        command, copy, findings = choose_program(None, root)
        assert (command, copy) == (["/usr/local/bin/kubeslice"], None)
        assert [finding.code for finding in findings] == ["executable-missing"]
        (root / "usr/local/bin/kubeslice").touch(0o755)
        assert choose_program(None, root).findings == []

    def test_a_node_gets_a_copy_that_needs_nothing_else(self, tmp_path):
        (*python, path), copy, _ = choose_program(None, LIVE)
        assert path == PROGRAM_COPY
        assert danger_of_command(python, Machine()) is None
        (file := tmp_path / "copy.pyz").write_bytes(copy)
        assert {member.date_time for member in zipfile.ZipFile(file).infolist()} == {(1980, 1, 1, 0, 0, 0)}
        install = [*python, "-I", "-S", file, "install", f"--root={tmp_path}/image", "--executable=/bin/k"]
        subprocess.run(install, check=True, capture_output=True)
        assert (
            "ExecStart=/bin/k apply" in (tmp_path / "image/etc/systemd/system/kubeslice.service").read_text()
        )

        # A zip application is copied as it is.
        show = "sys.stdout.buffer.write(choose_program(None, Path('/')).copy)"
        code = f"import sys; sys.path.insert(0, {str(file)!r}); from {program.__name__} import *; {show}"
        assert subprocess.check_output([*python, "-I", "-S", "-c", code]) == copy

    def test_it_is_refused_without_a_python_that_is_safe_and_works(self, root, monkeypatch):
        (root / "home/someone/python3").symlink_to(sys.executable)
        monkeypatch.setattr(program, "PATH_AT_BOOT", [str(root / "home/someone")])
        monkeypatch.setattr(sys, "executable", shutil.which("false"))
        assert "no Python that only root can write" in refusal(None, LIVE)


def test_a_safe_script_with_an_unsafe_library_is_not_run(root, monkeypatch):
    files = [*program.running_files(), ("click/more.py", root / "home/someone/core.py")]
    files[-1][1].touch()
    monkeypatch.setattr(program, "running_files", lambda: files)
    assert choose_program(None, LIVE).command[-1] == PROGRAM_COPY
    assert "as root, but" in refusal(Path(sys.executable).with_name("kubeslice"), LIVE)
