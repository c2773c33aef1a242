"""The cgroup driver in each runtime's own files. Python 3.9 has no TOML parser, and four keys need none."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from kubeslice.formats.text import is_absent, read_text

CONTAINERD_CONFIG = "/etc/containerd/config.toml"

_STRING = r'''"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|"(?:[^"\\\n]|\\.)*"|'[^'\n]*\''''
_TOKEN = re.compile(rf"#.*|{_STRING}|[\w+:-]+|[\[\]{{}}=,\n]")


class Fault(NamedTuple):
    cause: str
    fix: str
    is_explicit: bool = True


class Entry(NamedTuple):
    key: tuple[str, ...]
    """With the tables around it."""
    value: str
    place: str


def containerd(root: str, path: str = CONTAINERD_CONFIG) -> Fault | None:
    entries = list(_read_toml(root + path))
    for pattern in [each.value for each in entries if each.key == ("imports",)]:
        for file in sorted(glob.glob(glob.escape(root) + os.path.join(os.path.dirname(path), pattern))):
            entries += _read_toml(file)
    if any(each.key == ("disabled_plugins",) and each.value.endswith("cri") for each in entries):
        return None  # it serves Docker, and no kubelet
    default = _last(entries, "containerd", "default_runtime_name")
    runtime = default.value if default else "runc"
    setting = _last(entries, "runtimes", runtime, "options", "SystemdCgroup")
    if setting and setting.value == "true":
        return None
    if setting:
        return Fault(f"{setting.place}: SystemdCgroup is {setting.value}", "set SystemdCgroup = true there")
    return Fault(
        f"{root}{path} does not set SystemdCgroup for {runtime}, so containerd may be on the cgroupfs driver",
        f"set SystemdCgroup = true in runtimes.{runtime}.options (see `containerd config default`)",
        is_explicit=False,
    )


def crio(root: str) -> Fault | None:
    files = [f"{root}/etc/crio/crio.conf", *sorted(glob.glob(f"{glob.escape(root)}/etc/crio/crio.conf.d/*"))]
    entries = [entry for file in files if not os.path.isdir(file) for entry in _read_toml(file)]
    setting = _last(entries, "runtime", "cgroup_manager")
    if not setting or setting.value != "cgroupfs":
        return None
    return Fault(f"{setting.place}: cgroup_manager is cgroupfs", 'set cgroup_manager = "systemd" there')


def docker(root: str) -> Fault | None:
    file = f"{root}/etc/docker/daemon.json"
    if not re.search(r'"\s*native\.cgroupdriver\s*=\s*cgroupfs\s*"', _text(file)):
        return None
    return Fault(f"{file}: native.cgroupdriver is cgroupfs", "set native.cgroupdriver=systemd there")


def _last(entries: list[Entry], *ending: str) -> Entry | None:
    return next((each for each in reversed(entries) if each.key[-len(ending) :] == ending), None)


def _text(file: str) -> str:
    return "" if is_absent(file) else read_text(file)


def _read_toml(file: str) -> Iterator[Entry]:
    """Every plain value, and each item of an array under the array's key."""
    table: list[str] = []
    words: list[str] = []
    key: list[str] | None = None  # None while a key or a table's name is being read
    opened: list[list[str]] = []  # the key of each array and inline table that is open
    line = 1
    for token in _TOKEN.findall(_text(file) + "\n"):
        if token == "=":
            key, words = [*(opened[-1] if opened else table), *words], []
        elif token in ("[", "{") and key is not None:
            opened.append(key)
            key = key if token == "[" else None
        elif token in ("]", "}") and opened:
            key = opened.pop()
        elif token == "]" and words:
            table, words = words, []
        elif token == "," and opened and key != opened[-1]:
            key = None
        elif token == "\n" and not opened:
            key, words = None, []
        elif token[0] not in "#[]{},\n":
            if key is None:
                words.append(token.strip("\"'"))
            else:
                yield Entry(tuple(key), token.strip("\"'"), f"{file}:{line}")
        line += token.count("\n")
