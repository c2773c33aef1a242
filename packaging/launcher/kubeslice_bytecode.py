"""Keeps the byte code of the zip file's modules between runs.

Python would compile them at every start, and the byte code of every Python version is too large to ship. The
cache only saves time: without it, or where an entry is damaged or stale, the source is compiled again.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
import zipimport
import zlib
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

_FOLDER = "kubeslice-bytecode"


def cache_imports_from(archive: str) -> None:
    cache = _Cache(zipimport.zipimporter(archive).get_data("build-id"))

    def importer_for(path: str) -> _Importer:
        if path != archive and not path.startswith(archive + os.sep):
            raise ImportError(path)
        return _Importer(path, cache)

    sys.path_hooks.insert(0, importer_for)
    sys.path_importer_cache.pop(archive, None)


class _Importer(zipimport.zipimporter):
    def __init__(self, path: str, cache: _Cache) -> None:
        super().__init__(path)
        self._cache = cache

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        # The inherited method compiles a module just to learn its file's name.
        try:
            is_package = self.is_package(fullname)
        except zipimport.ZipImportError:
            return None
        stem = os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2])
        file, folders = (f"{stem}/__init__.py", [stem]) if is_package else (f"{stem}.py", None)
        return spec_from_file_location(fullname, file, loader=self, submodule_search_locations=folders)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, file = module.__name__, str(module.__file__)
        code = self._cache.load(name, file)
        if code is None:
            code = self.get_code(name)
            self._cache.store(name, code)
        exec(code, vars(module))


class _Cache:
    """One file for each module and Python version, so a new release replaces the entries of the old one."""

    def __init__(self, build_id: bytes) -> None:
        self._folder = _open_private_folder()
        self._stamp = build_id + f" {sys.version} {sys.flags.optimize}\n".encode()

    def load(self, module: str, source_file: str) -> CodeType | None:
        if self._folder is None:
            return None
        try:
            with open(_entry_name(module), "rb", opener=self._open) as entry:
                header, body = entry.read(len(self._stamp) + 4), entry.read()
        except OSError:
            return None
        code: CodeType | None = marshal.loads(body) if header == self._header(body) else None
        return code if code and code.co_filename == source_file else None

    def store(self, module: str, code: CodeType) -> None:
        if self._folder is not None:
            body = marshal.dumps(code)
            with contextlib.suppress(OSError), open(_entry_name(module), "wb", opener=self._open) as entry:
                entry.write(self._header(body) + body)

    def _header(self, body: bytes) -> bytes:
        """The checksum exposes an entry that a power cut, a full disk or a second writer left incomplete."""
        return self._stamp + zlib.crc32(body).to_bytes(4, "big")

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags, 0o600, dir_fd=self._folder)


def _entry_name(module: str) -> str:
    return f"{module}.{sys.implementation.cache_tag}"


def _open_private_folder() -> int | None:
    """A descriptor and not a path, so that the folder cannot be swapped after it was checked."""
    usual = "/var/cache" if os.geteuid() == 0 else os.path.expanduser("~/.cache")
    parent = os.environ.get("XDG_CACHE_HOME") or usual
    if not os.path.isabs(parent):
        return None
    with contextlib.suppress(OSError):
        if _is_private(os.stat(os.path.dirname(parent))):
            os.mkdir(parent, 0o700)
    try:
        if not _is_private(os.stat(parent)):
            return None
        path = os.path.join(parent, _FOLDER)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    if _is_private(os.stat(folder)):
        return folder
    os.close(folder)
    return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022
