"""`python one_file.py OUTPUT` writes kubeslice and its dependencies as one zip application."""

from __future__ import annotations

import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
_LICENCE = re.compile(r"(?P<library>[^/]+)\.dist-info/(.*/)?(?P<name>(LICEN[CS]E|COPYING|NOTICE)[^/]*)")


def own_files() -> Iterator[tuple[str, bytes]]:
    for file in (CHECKOUT / "kubeslice").rglob("*"):
        if file.suffix in (".py", ".sh"):
            yield str(file.relative_to(CHECKOUT)), file.read_bytes()
    for file in (CHECKOUT / "units").iterdir():
        yield f"kubeslice/units/{file.name}", file.read_bytes()
    for file in (HERE / "launcher").glob("*.py"):
        yield file.name, file.read_bytes()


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


def zipped(files: dict[str, bytes]) -> bytes:
    """The order, the dates and the modes are fixed, so the same files give the same bytes."""
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, files[name], zipfile.ZIP_DEFLATED, compresslevel=9)
    return result.getvalue()


def main(output: Path) -> None:
    files = dict(own_files())
    for requirements in sorted(HERE.glob("requirements-*.txt")):
        files.update(library_files(requirements))
    output.write_bytes(b"#!/usr/bin/env python3\n" + zipped(files))
    output.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
