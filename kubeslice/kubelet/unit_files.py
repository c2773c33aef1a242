"""A machine's unit files on disk, which is what its systemd holds after a reload or a boot."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kubeslice.config.services import kubelet_of
from kubeslice.errors import InputError
from kubeslice.formats.service import Service
from kubeslice.formats.text import is_absent, read_verbatim
from kubeslice.formats.unit_file import read_directives
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import Process
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.installed_files import SERVICE_DROP_IN
from kubeslice.model.names import SYSTEM_SLICE, SliceName

SYSTEM_UNIT_PATH = (
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
)
"""The folders that systemd searches. An earlier one wins."""
_USUAL_UNITS = dict.fromkeys(unit for known in DISTRIBUTIONS for unit in known.units)


class ServiceFiles(NamedTuple):
    service: Service
    files: list[str]
    """The unit file, the drop-ins and the environment files that were read."""
    absent: list[str]
    """The environment files that the unit cannot start without, and that do not exist."""


class UnitFiles:
    """The returned paths include the machine's root folder, so they can be opened as they are."""

    def __init__(self, machine: Machine, unit_path: Sequence[str] = SYSTEM_UNIT_PATH) -> None:
        self._machine = machine
        self._folders = [folder for folder in unit_path if os.path.isdir(machine.locate(folder))]

    def names(self, pattern: str) -> list[str]:
        """The units that match and have a unit file. A masked unit has none."""
        paths = (path for folder in self._folders for path in self._matching(folder, pattern))
        return sorted(filter(self.fragment, set(map(os.path.basename, paths))))

    def fragment(self, unit: str) -> str | None:
        """The unit's main file."""
        for folder in self._folders:
            if os.path.lexists(f"{self._machine.locate(folder)}/{unit}"):
                path = self._machine.locate(f"{folder}/{unit}")
                return path if os.path.isfile(path) and os.path.getsize(path) else None
        return None

    def drop_ins(self, unit: str) -> list[str]:
        """The unit's drop-ins, in the order in which they apply. Of two with one name, the first counts."""
        stem, _, kind = unit.rpartition(".")
        prefixes = [stem[: cut.end()] for cut in re.finditer("[-@]", stem)]
        # A unit that is a link to another gets the drop-ins of both names.
        linked = os.path.basename(os.path.realpath(self.fragment(unit) or unit))
        unit_names = dict.fromkeys([linked, unit, *(f"{prefix}.{kind}" for prefix in reversed(prefixes))])
        by_name: dict[str, str] = {}
        for names in (unit_names, [kind]):
            for folder in (f"{base}/{name}.d" for base in self._folders for name in names):
                for path in self._matching(folder, "*.conf"):
                    by_name.setdefault(os.path.basename(path), self._machine.locate(path))
        return [by_name[name] for name in sorted(by_name) if os.path.isfile(by_name[name])]

    def beside_drop_ins(self, unit: str) -> list[str]:
        """The files in the unit's folders of drop-ins that systemd passes over."""
        paths = (path for base in self._folders for path in self._matching(f"{base}/{unit}.d", "*"))
        return [self._machine.locate(path) for path in paths if not path.endswith(".conf")]

    def is_masked(self, unit: str) -> bool:
        links = (f"{self._machine.locate(folder)}/{unit}" for folder in self._folders)
        return any(map(os.path.lexists, links)) and not self.fragment(unit)

    def systemd_version(self) -> int | None:
        """The version comes from the name of systemd's own library, which an image has too."""
        folders = ("/usr/lib/systemd", "/usr/lib64/systemd", "/lib/systemd")
        paths = [path for folder in folders for path in self._matching(folder, "libsystemd-shared-*")]
        paths += self._matching("/usr/lib", "*-linux-*/systemd/libsystemd-shared-*")
        return max(map(int, re.findall(r"libsystemd-shared-(\d+)", " ".join(paths))), default=None)

    def is_enabled(self, unit: str) -> bool:
        patterns = (f"*.{kind}/{glob.escape(unit)}" for kind in ("wants", "requires", "upholds"))
        return any(self._matching(folder, pattern) for pattern in patterns for folder in self._folders)

    def original_slice(self, service: str) -> tuple[SliceName, str]:
        """The slice that the service has without kubeslice, and the line that names it."""
        last = SYSTEM_SLICE, ""
        for path in filter(None, [self.fragment(service), *self.drop_ins(service)]):
            try:
                directives = (
                    [] if path.endswith(f"/{SERVICE_DROP_IN}") else read_directives(read_verbatim(path))
                )
            except InputError:
                continue  # `check` reports a unit that cannot be read.
            for section, key, value, line, _ in directives:
                if (section, key) == ("Service", "Slice") and value and value.endswith(".slice"):
                    last = SliceName.of_unit(value), f"{path}:{line}"
        return last

    def read_service(self, unit: str, *, without: Collection[str] = ()) -> ServiceFiles:
        """`without` names drop-ins to leave out."""
        drop_ins = [path for path in self.drop_ins(unit) if os.path.basename(path) not in without]
        fragment = self.fragment(unit)
        result = ServiceFiles(Service(), [*filter(None, [fragment]), *drop_ins], [])
        for path in result.files:
            result.service.read_unit(read_verbatim(path), path, is_drop_in=path != fragment)
        for pattern, is_optional in result.service.environment_files:
            folder, name = os.path.split(pattern)
            # A plain name is tried even if it cannot be seen, so that a lack of permission is reported.
            matches = self._matching(folder, name) if glob.has_magic(name) else [pattern]
            paths = [path for path in map(self._machine.locate, matches) if not is_absent(path)]
            if not paths and not is_optional:
                result.absent.append(self._machine.locate(pattern))
            for path in paths:
                result.service.read_environment(read_verbatim(path), path)
                result.files.append(path)
        return result

    def _matching(self, folder: str, pattern: str) -> list[str]:
        """The matches in the folder, by the paths that the machine itself knows."""
        return self._machine.glob(f"{glob.escape(folder)}/{pattern}")


def kubelet_units(units: UnitFiles, process: Process | None) -> list[str]:
    """The services that hold a kubelet: first the one that it runs in, then those that start at boot."""
    running = process.unit if process else None
    others = [*units.names("*kubelet*.service"), *units.names("k3s-*.service"), *filter(None, [running])]
    names = [name for name in _USUAL_UNITS if units.fragment(name)]
    names += [name for name in dict.fromkeys(others) if name not in names and _starts_kubelet(units, name)]
    return sorted(names, key=lambda name: (name != running, not units.is_enabled(name)))


def _starts_kubelet(units: UnitFiles, name: str) -> bool:
    """This is strict, because helpers such as kubelet-cleanup.service mention the kubelet too."""
    try:
        command = None if "@." in name else kubelet_of(units.read_service(name).service)
    except InputError:
        return False
    words = (
        [posixpath.basename(command.program), *(word.text for word in command.arguments)] if command else []
    )
    return bool(re.match(r"kubelet --|k3s (server|agent)\b", " ".join(words)))
