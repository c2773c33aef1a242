"""The cgroup driver of each container runtime, by its unit and its own files."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from kubeslice.config.flags import option_values
from kubeslice.errors import InputError
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import files_below, is_absent, not_understood, past_limit, read_text
from kubeslice.formats.yaml_json import shown
from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.daemons import CONTAINERD

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_IMPORTS = 1000
# The name of the table that holds the runtimes, by the version of containerd's config.
_CRI_TABLES = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}


class Fault(NamedTuple):
    cause: str
    fix: str
    is_explicit: bool = True
    """False if the config is merely silent about the driver."""


class Entry(NamedTuple):
    key: tuple[str, ...]
    """The names of the tables around the value, and then the value's name. They are in lower case."""
    value: Any
    file: str


def containerd(machine: Machine, service: Service) -> Fault | None:
    path, entries = _containerd_config(machine, service)
    if _disabling_cri(entries):
        return None  # Without its CRI plug-in, containerd serves Docker and not a kubelet.
    versions = _versions(entries, path)

    def version_of(entry: Entry) -> int:
        return versions.get(entry.file, versions[path])

    # containerd 2 knows its own table in a file of any version.
    heeded = [entry for entry in entries if {_CRI_TABLES[version_of(entry)], _CRI_TABLES[3]} & {*entry.key}]
    default = _last(heeded, "containerd", "default_runtime_name")
    runtime = str(default.value) if default else "runc"
    key = ("runtimes", runtime.lower(), "options", "systemdcgroup")
    if setting := _last(heeded, *key):
        cause = f"{setting.file}: SystemdCgroup is {shown(setting.value)} for {runtime}"
        return None if setting.value is True else Fault(cause, "set SystemdCgroup = true there")
    if ignored := _last(entries, *key):
        version = version_of(ignored)
        cause = (
            f"{ignored.file}: SystemdCgroup is in a table that a config of version {version} does not have"
        )
        fix = f'move it to [plugins."{_CRI_TABLES[version]}".containerd.runtimes.{runtime}.options]'
        return Fault(cause, "put version = 2 at the top" if version == 1 else fix)
    return Fault(
        f"{path} does not set SystemdCgroup for {runtime}, so containerd may be on the cgroupfs driver",
        f"set SystemdCgroup = true in runtimes.{runtime}.options (see `containerd config default`)",
        is_explicit=False,
    )


def file_that_disables_cri(machine: Machine, service: Service) -> str | None:
    """Raises `InputError` if containerd could not read its config."""
    return _disabling_cri(_containerd_config(machine, service)[1])


def _disabling_cri(entries: list[Entry]) -> str | None:
    disabled = (entry for entry in entries if entry.key == ("disabled_plugins",))
    plugins = (*_CRI_TABLES.values(), "io.containerd.cri.v1.images")
    return next((entry.file for entry in disabled if entry.value in plugins), None)


def containerd_sets_driver(machine: Machine, units: UnitFiles) -> bool:
    """Whether containerd tells the kubelet to use systemd. It does from 2.0, which config version 3 shows."""
    try:
        service = units.read_service(CONTAINERD).service
        path, entries = _containerd_config(machine, service)
        return _versions(entries, path)[path] == 3 and not containerd(machine, service)
    except InputError:
        return False


def crio(machine: Machine, service: Service) -> Fault | None:
    given = _option(service, "cgroup-manager") or service.environment.get("CONTAINER_CGROUP_MANAGER")
    if given:
        cause = f"{given.place}: CRI-O is given the cgroupfs manager"
        return Fault(cause, "write systemd there") if given.text == "cgroupfs" else None
    setting = _last(_crio_config(machine, service), "runtime", "cgroup_manager")
    if not setting or setting.value != "cgroupfs":
        return None
    return Fault(f"{setting.file}: cgroup_manager is cgroupfs", 'set cgroup_manager = "systemd" there')


def conmon_slice(machine: Machine, service: Service) -> str:
    """The slice in which CRI-O runs each container's monitor, or `pod` for the pod's own."""
    entries = _crio_config(machine, service)
    setting = _last(entries, "monitor_cgroup") or _last(entries, "conmon_cgroup")
    return str(setting.value) if setting and setting.value else "system.slice"


def docker(machine: Machine, service: Service) -> Fault | None:
    file = _path(machine, service, "/etc/docker/daemon.json", "config-file")
    for option in (*option_values(service.command(), "exec-opt"), Word(_text(file), 0, file)):
        if driver := re.search(r"native\.cgroupdriver\s*=\s*(\w+)", option.text):
            fault = Fault(f"{option.place}: native.cgroupdriver is cgroupfs", "write systemd there")
            return fault if driver[1] == "cgroupfs" else None
    cause = f"{file} names no cgroup driver, and on cgroup v1 Docker's default is cgroupfs"
    fault = Fault(cause, 'add "exec-opts": ["native.cgroupdriver=systemd"]', is_explicit=False)
    return fault if machine.cgroup_version == 1 else None


def _containerd_config(machine: Machine, service: Service) -> tuple[str, list[Entry]]:
    """The main file, and the entries of all files. containerd reads its imports level by level."""
    files = [_path(machine, service, "/etc/containerd/config.toml", "config", "c")]
    entries = []
    for file in files:
        in_file = _read_toml(file)
        entries += in_file
        folder = os.path.dirname(file.removeprefix(machine.root))
        for pattern in (
            os.path.join(folder, str(entry.value)) for entry in in_file if entry.key == ("imports",)
        ):
            located = map(machine.locate, machine.glob(os.path.normpath(pattern)))
            files += [path for path in located if path not in files]
        if len(files) > _MOST_IMPORTS:
            raise past_limit(files[0], f"it imports more than {_MOST_IMPORTS} files")
    return files[0], entries


def _versions(entries: list[Entry], main_file: str) -> dict[str, int]:
    """The config version of each file that states one. The main file has version 1 if it does not."""
    stated = (entry for entry in entries if entry.key == ("version",) and isinstance(entry.value, int))
    return {main_file: 1, **{entry.file: max(1, min(entry.value, 3)) for entry in stated}}


def _crio_config(machine: Machine, service: Service) -> list[Entry]:
    folder = _path(machine, service, "/etc/crio/crio.conf.d", "config-dir", "d")
    files = [_path(machine, service, "/etc/crio/crio.conf", "config", "c")]
    files += [] if is_absent(folder) else files_below(folder, "", machine.follow)
    return [entry for file in files for entry in _read_toml(file)]


def _option(service: Service, *names: str) -> Word | None:
    return next(reversed(option_values(service.command(), *names)), None)


def _path(machine: Machine, service: Service, default: str, *option_names: str) -> str:
    given = _option(service, *option_names)
    return machine.locate(given.text if given and given.text.startswith("/") else default)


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
            yield from _flatten((*key, name.lower()), inner, file)  # Go's TOML libraries ignore case.
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(key, item, file)
    else:
        yield Entry(key, value, file)
