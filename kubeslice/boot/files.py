"""kubeslice's files on a node, and how they differ from wanted ones. No other file is ever touched."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from kubeslice.boot import units
from kubeslice.boot.kubelet_files import NO_SETTINGS
from kubeslice.boot.last_start import LastStart
from kubeslice.boot.record import Record, StoredRecord, read_record
from kubeslice.boot.textfile import why_foreign
from kubeslice.boot.units import Content, Link, Private
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import Finding, error, warning
from kubeslice.formats.text import read_text
from kubeslice.kernel.machine import Machine
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    COPIED_VARIABLE,
    KUBELET_DROP_IN,
    KUBELET_FOLDER,
    LAST_START,
    MARK,
    RECORD_COPY,
    RECORDED_INPUT,
    RUNTIME_UNIT_DIR,
    SERVICE_DROP_IN,
    SLICES_DROP_IN,
    SLICES_MARK,
    START_DROP_IN,
    UNIT_DIR,
)
from kubeslice.model.names import SliceName

_UNITS = [f"{UNIT_DIR}/{unit}" for unit in (BOOT_UNIT, units.CHECK_UNIT, units.TIMER)]


class FileChange(NamedTuple):
    """A file or link that `install` or `uninstall` changed, by the path that the node knows."""

    path: str
    action: Literal["create", "update", "delete"]


class Installation:
    def __init__(self, machine: Machine, stored: StoredRecord, kubelets_folder: str | None) -> None:
        """With `kubelets_folder`, kubeslice's drop-in there is found even if the record is lost."""
        self._machine, self._stored, self._kubelets_folder = machine, stored, kubelets_folder
        self.root = Path(machine.root or "/")
        self.record = read_record(machine, RECORD_COPY).record if stored.faults else stored.record
        """The record, or its copy if the record is damaged."""
        contents = {path: self._read_if_ours(path) for path in self.possible_paths()}
        # A link to someone else's unit of the same name is theirs too.
        theirs = [path for path in _UNITS if not contents[path] and os.path.lexists(self.locate(path))]
        self.files = {
            path: content
            for path, content in contents.items()
            if content is not None and not (isinstance(content, Link) and content.target in theirs)
        }
        """What an earlier `install` wrote, by its path on the node."""
        if self.record and not self.record.program:
            self.record = units.completed_from_units(self.record, self.files)

    @property
    def services(self) -> dict[str, SliceName | None]:
        return units.services_of(self.files)

    @property
    def has_units(self) -> bool:
        return _UNITS[0] in self.files

    @property
    def kubelet_drop_in(self) -> str | None:
        """The path of the kubelet's settings, if that file exists."""
        return next(iter(self.named(KUBELET_DROP_IN)), None)

    @property
    def kubelet_settings(self) -> str:
        """The text of that file."""
        return str(next(iter(self.named(KUBELET_DROP_IN).values()), NO_SETTINGS))

    @property
    def last_start(self) -> LastStart:
        """Older releases wrote no such file. Without one, the installed settings count as in force."""
        return LastStart.parse(str(self.files.get(LAST_START, ""))) or LastStart(self.kubelet_settings)

    def named(self, *names: str) -> dict[str, Content]:
        return {path: content for path, content in self.files.items() if os.path.basename(path) in names}

    def locate(self, path: str) -> Path:
        """Where to find one of the node's files from here. If it is a link, this is the link itself."""
        folder, name = os.path.split(path)
        return self.locate_folder(folder) / name

    def locate_folder(self, path: str) -> Path:
        """Symbolic links resolve below the root, so an image's link cannot lead to the build machine."""
        return Path(self._machine.locate(os.path.join("/", path)))

    def changes_to(self, wanted: Mapping[str, Content], record: Record | None) -> list[FileChange]:
        """Raises `RefusedError` if a change would touch a file that is not kubeslice's."""
        changes = [
            FileChange(path, "update" if path in self.files else "create")
            for path, content in wanted.items()
            if self.files.get(path) != content
        ]
        # The kubelet's settings go first, and the drop-in that starts its slices goes last.
        changes += [FileChange(path, "delete") for path in reversed(self.files) if path not in wanted]
        old, new = (each and each.textfile for each in (self.record, record))
        # Metrics that nothing renews would go on calling the node healthy.
        if old and old != new and self.locate(old).is_file() and not why_foreign(str(self.locate(old))):
            changes.append(FileChange(old, "delete"))
        obstacles = [obstacle for change in changes if (obstacle := self._obstacle(change))]
        if new and new != old and (foreign := why_foreign(str(self.locate(new)))):
            obstacles.append(foreign)
        if obstacles:
            raise RefusedError(*obstacles)
        return changes

    def left_alone(self) -> list[Finding]:
        """A warning for each file that kubeslice did not write, but that has one of its names or folders."""
        paths = [RECORDED_INPUT, *_UNITS, *map(units.drop_in_path, DAEMONS)]
        configs = self.locate_folder(KUBELET_FOLDER).glob("*.conf")
        paths += (f"{KUBELET_FOLDER}/{file.name}" for file in configs)
        return [
            warning("foreign-file", f"{place} was not written by kubeslice, and stays", "delete it by hand")
            for place in (self.locate(path) for path in paths if path not in self.files)
            if os.path.lexists(place)
        ]

    def possible_paths(self) -> list[str]:
        """In the order in which `install` writes them. A file comes after those that it relies on."""

        def drop_ins(name: str, top: str = UNIT_DIR) -> list[str]:
            folders = self.locate_folder(top).glob("*.service.d")
            return sorted(f"{top}/{folder.name}/{name}" for folder in folders)

        recorded = self.record.inputs.kubelet_drop_in if self.record else None
        usual = (
            f"{folder}/{KUBELET_DROP_IN}" for folder in (KUBELET_FOLDER, self._kubelets_folder) if folder
        )
        return [
            *drop_ins(SLICES_DROP_IN),
            units.PROGRAM_COPY,
            LAST_START,
            RECORD_COPY,
            RECORDED_INPUT,
            *_UNITS,
            *drop_ins(SERVICE_DROP_IN),
            *units.LINKS.values(),
            *drop_ins(COPIED_VARIABLE),
            *dict.fromkeys(filter(None, [recorded, *usual])),
            *drop_ins(START_DROP_IN, RUNTIME_UNIT_DIR),
        ]

    def _obstacle(self, change: FileChange) -> Finding | None:
        place = self.locate(change.path)
        if change.action == "create" and os.path.lexists(place):
            cause = f"{place} is in the way, and kubeslice did not write it"
            return error("foreign-file", cause, "move it away, then install again")
        return None

    def _read_if_ours(self, path: str) -> Content | None:
        place = self.locate(path)
        if path in units.LINKS.values():
            link = Link(f"{UNIT_DIR}/{place.name}")
            is_ours = os.path.islink(place) and os.readlink(place) in (link.target, f"../{place.name}")
            return link if is_ours else None
        if os.path.islink(place) or not os.path.isfile(place):
            return None
        with contextlib.suppress(InputError, OSError):
            if path == units.PROGRAM_COPY:
                return place.read_bytes()
            if path in (RECORD_COPY, LAST_START) or (path == RECORDED_INPUT and self._is_record_ours()):
                return place.read_text(encoding="utf-8", errors="replace")
            if (text := read_text(str(place))).startswith((MARK, SLICES_MARK)):
                return text if place.stat().st_mode & stat.S_IROTH else Private(text)
        return None

    def _is_record_ours(self) -> bool:
        """JSON has no comment to mark it, so a damaged record is kubeslice's if the boot unit is."""
        faults = self._stored.faults
        return not faults or (faults[0].code != "record-too-new" and bool(self._read_if_ours(_UNITS[0])))
