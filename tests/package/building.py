"""Builds what is shipped, and fetches Pythons to run it on."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import kubeslice

from ..vm import cache, images

CHECKOUT = Path(__file__).parents[2]


class Dist(NamedTuple):
    one_file: Path
    deb: Path
    rpm: Path


def build(folder, checkout=CHECKOUT, version=kubeslice.__version__, **how):
    subprocess.run([checkout / "scripts/build", folder], check=True, **how)
    names = ["kubeslice.pyz", f"kubeslice_{version}_all.deb", f"kubeslice-{version}-1.noarch.rpm"]
    assert sorted(file.name for file in folder.iterdir()) == sorted(names)
    return Dist(*(folder / name for name in names))


def copy_of_checkout(copy):
    """What a build needs, with new times and modes."""
    for name in ("kubeslice", "packaging", "scripts", "units"):
        shutil.copytree(CHECKOUT / name, copy / name, copy_function=shutil.copyfile)
    (copy / "scripts/build").chmod(0o755)
    history = subprocess.check_output(["git", "rev-parse", "--absolute-git-dir"], cwd=CHECKOUT, text=True)
    (copy / ".git").write_text(f"gitdir: {history}")
    return copy


def build_one_file(folder):
    """Quicker than `build`, and it needs no rpm."""
    subprocess.run([sys.executable, CHECKOUT / "packaging/one_file.py", folder / "kubeslice.pyz"], check=True)
    return folder / "kubeslice.pyz"


def bare_python(version):
    """A Python that has none of kubeslice's dependencies."""

    def download(result):
        images.require("micromamba", "micromamba, which fetches Pythons from conda-forge")
        create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", result / "prefix", f"python={version}"], check=True)

    return cache.cached("python", version, download) / "prefix/bin/python3"
