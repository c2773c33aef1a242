"""`python one_file.py OUTPUT` writes kubeslice and its dependencies as one zip application."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from kubeslice.installer.zip_application import package_files, zipped  # noqa: E402

_LICENCE = re.compile(r"(?P<library>[^/]+)\.dist-info/(.*/)?(?P<name>(LICEN[CS]E|COPYING|NOTICE)[^/]*)")


def library_files(requirements: Path) -> Iterator[tuple[str, bytes]]:
    """A zip file cannot hold compiled modules. Each of these libraries has Python code to fall back on."""
    # A file's name says which Python its wheels are chosen for. Their Python code is the same for all.
    python = requirements.stem.removeprefix("requirements-")
    # The platform is fixed, so that every build machine gets the same wheels.
    wanted = [f"--python-version={python}", "--platform=manylinux2014_x86_64", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={folder}"]
        subprocess.run([*download, *wanted, "--require-hashes", f"--requirement={requirements}"], check=True)
        for path in Path(folder).iterdir():
            with zipfile.ZipFile(path) as wheel:
                for name in wheel.namelist():
                    if licence := _LICENCE.fullmatch(name):
                        yield f"licenses/{licence['library']}/{licence['name']}", wheel.read(name)
                    elif name.endswith(".py"):
                        yield name, wheel.read(name)


def main(output: Path) -> None:
    files = {name: file.read_bytes() for name, file in package_files()}
    files["__main__.py"] = (HERE / "launcher/__main__.py").read_bytes()
    for requirements in sorted(HERE.glob("requirements-*.txt")):
        files.update(library_files(requirements))
    output.write_bytes(b"#!/usr/bin/env python3\n" + zipped(files))
    output.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
