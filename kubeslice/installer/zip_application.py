"""Packs kubeslice as a zip file that Python runs. The build uses this too, so it imports no library."""

from __future__ import annotations

import importlib.util
import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("attr", "attrs", "click", "dbus_fast", "dbus_next", "tomli", "yaml")


def package_files() -> Iterator[tuple[str, Path]]:
    """Each of kubeslice's files, with its name in the zip file."""
    for file in _PACKAGE.rglob("*"):
        if file.suffix in (".py", ".sh"):
            yield f"kubeslice/{file.relative_to(_PACKAGE)}", file
    # A wheel has the units inside the package, and a checkout has them beside it.
    units = _PACKAGE / "units" if (_PACKAGE / "units").is_dir() else _PACKAGE.parent / "units"
    for file in units.iterdir():
        yield f"kubeslice/units/{file.name}", file


def running_files() -> Iterator[tuple[str, Path]]:
    """Each file of a whole application: kubeslice, and the libraries that this Python has installed."""
    yield "__main__.py", _PACKAGE / "__main__.py"
    yield from package_files()
    for library in _LIBRARIES:
        if (spec := importlib.util.find_spec(library)) and spec.origin:
            folder = Path(spec.origin).parent
            # A zip file cannot hold compiled modules. Each library has Python code to fall back on.
            yield from ((f"{library}/{file.relative_to(folder)}", file) for file in folder.rglob("*.py"))


def zipped(files: Mapping[str, bytes]) -> bytes:
    """The order, the dates and the modes are fixed, so the same files give the same bytes."""
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, files[name], zipfile.ZIP_DEFLATED, compresslevel=9)
    return result.getvalue()
