"""The cgroup driver in each container runtime's own files."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from kubeslice.formats.text import is_absent, not_understood, read_text
from kubeslice.formats.yaml_json import shown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CONTAINERD_CONFIG = "/etc/containerd/config.toml"


class Fault(NamedTuple):
    cause: str
    fix: str
    is_explicit: bool = True
    """False if the config is merely silent about the driver."""


class Entry(NamedTuple):
    key: tuple[str, ...]
    """The names of the tables around the value, and then its own."""
    value: Any
    file: str


def containerd(root: str, path: str = CONTAINERD_CONFIG) -> Fault | None:
    entries = _read_toml(root + path)
    for pattern in [entry.value for entry in entries if entry.key == ("imports",)]:
        for file in sorted(glob.glob(glob.escape(root) + os.path.join(os.path.dirname(path), str(pattern)))):
            entries += _read_toml(file)
    if any(entry.key == ("disabled_plugins",) and str(entry.value).endswith("cri") for entry in entries):
        return None  # Without its CRI plug-in, containerd serves Docker and not a kubelet.
    default = _last(entries, "containerd", "default_runtime_name")
    runtime = str(default.value) if default else "runc"
    setting = _last(entries, "runtimes", runtime, "options", "SystemdCgroup")
    if setting and setting.value is True:
        return None
    if setting:
        cause = f"{setting.file}: SystemdCgroup is {shown(setting.value)} for {runtime}"
        return Fault(cause, "set SystemdCgroup = true there")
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
    return Fault(f"{setting.file}: cgroup_manager is cgroupfs", 'set cgroup_manager = "systemd" there')


def docker(root: str) -> Fault | None:
    file = f"{root}/etc/docker/daemon.json"
    if not re.search(r'"\s*native\.cgroupdriver\s*=\s*cgroupfs\s*"', _text(file)):
        return None
    return Fault(f"{file}: native.cgroupdriver is cgroupfs", "set native.cgroupdriver=systemd there")


def _last(entries: list[Entry], *ending: str) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.key[-len(ending) :] == ending), None)


def _text(file: str) -> str:
    return "" if is_absent(file) else read_text(file)


def _read_toml(file: str) -> list[Entry]:
    try:
        return list(_flatten((), tomllib.loads(_text(file)), file))
    except (ValueError, RecursionError) as fault:
        raise not_understood(file, f"it is not valid TOML: {fault}", "correct it") from None


def _flatten(key: tuple[str, ...], value: Any, file: str) -> Iterator[Entry]:
    """Every plain value. Each item of an array stands under the array's key."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten((*key, name), inner, file)
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(key, item, file)
    else:
        yield Entry(key, value, file)
