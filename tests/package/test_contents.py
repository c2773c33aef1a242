"""What the Debian package and the RPM hold. tests/vm/test_packages.py installs them."""

import subprocess

import click
import pytest

import kubeslice
from kubeslice.cli import main

pytestmark = pytest.mark.xdist_group("dist")


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture
def unpacked(dist, tmp_path):
    output("dpkg-deb", "--extract", dist.deb, tmp_path / "deb")
    return tmp_path / "deb"


def test_both_hold_the_same_files_and_no_unit(dist, unpacked):
    in_deb = {f"/{file.relative_to(unpacked)}" for file in unpacked.rglob("*") if file.is_file()}
    listed = output(
        "rpm", "--query", "--queryformat=[%{FILEMODES:perms} %{FILENAMES}\n]", "--package", dist.rpm
    )
    in_rpm = {line.split()[1] for line in listed.splitlines() if line.startswith("-")}
    assert {path.replace("site-functions", "vendor-completions") for path in in_rpm} == in_deb
    assert {path for path in in_deb if not path.startswith("/usr/share/")} == {"/usr/bin/kubeslice"}
    assert output("dpkg-deb", "--field", dist.deb, "Version") == f"{kubeslice.__version__}\n"


def test_the_manual_page_has_every_command_and_option(unpacked):
    page = unpacked / "usr/share/man/man8/kubeslice.8.gz"
    shown = subprocess.run(["man", "--warnings", "--no-hyphenation", page], capture_output=True, text=True)
    assert (shown.returncode, shown.stderr) == (0, "")
    context = click.Context(main)
    for name in main.list_commands(context):
        options = [option.opts[-1] for option in main.get_command(context, name).params if not option.hidden]
        section = shown.stdout.partition(f"\n   kubeslice {name}\n")[2].partition("\n   kubeslice ")[0]
        assert section, name
        assert [option for option in options if option not in section] == []


def test_bash_completes_commands_and_values(unpacked):
    script = """
        PATH=$0/usr/bin:$PATH && source "$0/usr/share/bash-completion/completions/kubeslice"
        COMP_WORDS=(kubeslice "$@") COMP_CWORD=$#
        _kubeslice_completion kubeslice && echo "${COMPREPLY[@]}"
    """
    assert output("bash", "-c", script, unpacked, "che") == "check\n"
    assert output("bash", "-c", script, unpacked, "check", "--output", "n") == "npd\n"
