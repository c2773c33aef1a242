"""kubeslice.pyz, on Pythons that have nothing else."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from ..helpers import CAPACITY_FLAG, cli
from .building import CHECKOUT, bare_python, build, copy_of_checkout

pytestmark = pytest.mark.xdist_group("dist")

INPUT = [f"--config={CHECKOUT}/examples/kubelet.yaml", CAPACITY_FLAG]
# -S hides this environment's packages.
BARE = [sys.executable, "-S"]


def run(*command, status=0, **how):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **{"cwd": "/", **how})
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_it_is_small_and_holds_no_compiled_code(dist):
    assert dist.one_file.stat().st_size < 2 * 2**20
    names = zipfile.ZipFile(dist.one_file).namelist()
    assert [name for name in names if name.endswith((".so", ".pyc"))] == []
    licensed = {name.split("/")[1].split("-")[0].lower() for name in names if name.startswith("licenses/")}
    assert licensed == {"attrs", "click", "dbus_fast", "dbus_next", "pyyaml", "tomli"}


def test_a_build_elsewhere_gives_the_same_bytes(dist, tmp_path):
    copy = copy_of_checkout(tmp_path / "another checkout")
    # With no environment in that checkout, the script has to do its own set-up.
    environment = {name: value for name, value in os.environ.items() if name != "VENV"}
    again = build(tmp_path / "dist", copy, umask=0o077, env={**environment, "TZ": "Asia/Tokyo"})
    assert [ours.name for ours, theirs in zip(dist, again) if ours.read_bytes() != theirs.read_bytes()] == []


@pytest.mark.parametrize(("version", "library"), [("3.9", "dbus_next"), ("3.15", "dbus_fast")])
def test_every_command_works(dist, systemd, tmp_path, version, library):
    program = [bare_python(version), "-W", "error", dist.one_file]
    for offline in (["plan", *INPUT, f"--pods={CHECKOUT}/examples/pods"], ["recommend", CAPACITY_FLAG]):
        assert run(*program, *offline).stdout == cli(*offline).stdout

    assert "kubepods.slice" in run(*program, "apply", "--sandbox", *INPUT).stdout
    assert "kubepods.slice" not in systemd.slices()
    applied = run(*program, "apply", *INPUT, env={**os.environ, "PYTHONVERBOSE": "1"})
    assert set(re.findall(r"(?m)^import '?(dbus_\w+)\.aio\b", applied.stderr)) == {library}
    assert systemd.limits("kubepods.slice")["MemoryMax"] == (16 * 1024 - 768) * 2**20
    assert run(*program, "check", *INPUT).stdout == cli("check", *INPUT).stdout
    assert "kubepods.slice" in run(*program, "status", "--interval=0", *INPUT).stdout
    run(*program, "remove", *INPUT)
    assert "kubepods.slice" not in systemd.slices()

    image = tmp_path / "image"
    run(*program, "install", "--root", image, "--timer")
    unit = (image / "etc/systemd/system/kubeslice.service").read_text()
    assert "\nExecStart=/usr/local/bin/kubeslice apply" in unit
    run(*program, "uninstall", "--root", image)
    assert not (image / "etc/kubeslice").exists()


def test_an_old_python_is_told_so(dist):
    refused = run(bare_python("3.8"), dist.one_file, "check", status=2)
    assert "needs Python 3.9 or later" in refused.stderr


def test_the_units_name_the_python_if_the_file_cannot_run_by_itself(dist, tmp_path):
    (tmp_path / "image/opt").mkdir(parents=True)
    shutil.copyfile(dist.one_file, tmp_path / "image/opt/k.pyz")
    python = Path(sys.executable).resolve()  # The clone may lie where other users can write.
    run(python, "-S", "image/opt/k.pyz", "install", "--root=image", cwd=tmp_path)
    unit = (tmp_path / "image/etc/systemd/system/kubeslice.service").read_text()
    assert f"\nExecStart={python} /opt/k.pyz apply" in unit


def test_the_plugin_config_runs_the_one_file(dist, systemd):
    config = json.loads((CHECKOUT / "examples/monitoring/node-problem-detector.json").read_text())
    (rule,), (condition,) = config["rules"], config["conditions"]
    assert rule["condition"] == condition["type"]
    assert run(dist.one_file, *rule["args"]).stdout.startswith("no errors")
