"""Each way of installing works outside the checkout, on a machine with no compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent.parent


def run(*command, cwd):
    no_compiler = {**os.environ, "CC": "/bin/false", "CXX": "/bin/false"}
    return subprocess.run(
        command, cwd=cwd, env=no_compiler, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_and_does_its_job(kind, tmp_path):
    source = f"git+file://{CHECKOUT}"
    if kind != "git":
        run(sys.executable, "-m", "build", f"--{kind}", "--outdir", tmp_path / "dist", cwd=CHECKOUT)
        (source,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", source, cwd=tmp_path)

    flag = "--kube-reserved=cpu=100m,memory=256Mi"
    applied = json.loads(run("venv/bin/kubeslice", "apply", "--sandbox", flag, "--output=json", cwd=tmp_path))
    assert "kubepods.slice" in {change["unit"] for change in applied["changes"]}

    (tmp_path / "image").mkdir()
    run("venv/bin/python", "-m", "kubeslice", "install", "--root=image", flag, cwd=tmp_path)
    # Any user may make a path in /tmp, so an image's units must not name this environment.
    unit = (tmp_path / "image/etc/systemd/system/kubeslice.service").read_text()
    assert "\nExecStart=/usr/local/bin/kubeslice apply" in unit
    assert list(tmp_path.glob("venv/lib/*/site-packages/kubeslice/py.typed"))
