"""kubeslice's files below a root folder. Nothing else there is ever replaced or deleted."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from kubeslice.boot import units
from kubeslice.boot.record import parse_record
from kubeslice.boot.units import Content, Link, Private
from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import Finding, error, warning
from kubeslice.formats.drafts import DRAFT_ENDING, draft_for, write_draft
from kubeslice.formats.text import read_text, unwritable
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    COPIED_VARIABLE,
    KUBELET_DROP_IN,
    KUBELET_FOLDER,
    MARK,
    RECORDED_INPUT,
    RUNTIME_UNIT_DIR,
    SERVICE_DROP_IN,
    SLICES_DROP_IN,
    SLICES_MARK,
    START_DROP_IN,
    UNIT_DIR,
)
from kubeslice.model.names import SliceName

_MADE_BY_KUBESLICE = "user.kubeslice"
"""The extended attribute on a folder that `install` made. Only such a folder is ever deleted."""
_UNITS = [f"{UNIT_DIR}/{unit}" for unit in (BOOT_UNIT, units.CHECK_UNIT, units.TIMER)]


class FileChange(NamedTuple):
    """A file or link that `install` or `uninstall` changed, by the path that the node knows."""

    path: str
    action: Literal["create", "update", "delete"]


class Installation:
    def __init__(self, root: Path, kubelets_folder: str | None = None) -> None:
        """With `kubelets_folder`, kubeslice's drop-in there is found even if the record is lost."""
        self.root, self._kubelets_folder = root, kubelets_folder
        self.record: Inputs | None = None
        with contextlib.suppress(InputError):
            self.record = parse_record(str(self._read_if_ours(RECORDED_INPUT)))
        found = {path: self._read_if_ours(path) for path in self._possible_paths()}
        # A link to someone else's unit of the same name is theirs too.
        theirs = [path for path in _UNITS if not found[path] and os.path.lexists(self.locate(path))]
        self.files = {
            path: content
            for path, content in found.items()
            if content is not None and not (isinstance(content, Link) and content.target in theirs)
        }
        """What an earlier `install` wrote, by its path on the node."""

    @property
    def services(self) -> dict[str, SliceName | None]:
        return units.services_of(self.files)

    @property
    def has_units(self) -> bool:
        return _UNITS[0] in self.files

    @property
    def is_protected(self) -> bool:
        """Whether the services' drop-ins say so. They are the only evidence if the record is lost."""
        return any(
            units.is_protected(str(text))
            for path, text in self.files.items()
            if path.endswith(SERVICE_DROP_IN)
        )

    @property
    def kubelet_drop_in(self) -> str | None:
        """The path of the kubelet's settings, if that file exists."""
        return next(iter(self.named(KUBELET_DROP_IN)), None)

    def named(self, name: str) -> dict[str, Content]:
        return {path: content for path, content in self.files.items() if path.endswith(f"/{name}")}

    @property
    def timer(self) -> units.Timer | None:
        return units.timer_of(self.files)

    @property
    def command(self) -> list[str]:
        """What the boot unit runs. It is empty if there is no boot unit."""
        return units.command_of(str(self.files.get(f"{UNIT_DIR}/{BOOT_UNIT}", "")))

    def locate(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def changes_to(self, wanted: Mapping[str, Content]) -> list[FileChange]:
        """Raises `RefusedError` if a change would touch a file that is not kubeslice's."""
        changes = [
            FileChange(path, "update" if path in self.files else "create")
            for path, content in wanted.items()
            if self.files.get(path) != content
        ]
        # The kubelet's settings go first, and what brings its slices back goes last.
        changes += [FileChange(path, "delete") for path in reversed(self.files) if path not in wanted]
        # Metrics that nothing renews would go on calling the node healthy.
        textfile = self.timer and self.timer.textfile
        if textfile and self.timer != units.timer_of(wanted) and self._holds_our_metrics(textfile):
            changes.append(FileChange(textfile, "delete"))
        obstacles = [obstacle for change in changes if (obstacle := self._obstacle(change))]
        timer = units.timer_of(wanted)
        if timer and timer.textfile and timer != self.timer and self._holds_other_metrics(timer.textfile):
            cause = f"{self.locate(timer.textfile)} holds another program's metrics"
            obstacles.append(
                error("foreign-file", cause, "name a file of kubeslice's own, such as kubeslice.prom")
            )
        if obstacles:
            raise RefusedError(*obstacles)
        return changes

    def left_alone(self) -> list[Finding]:
        """Files that have the name or the folder of one of kubeslice's, and are not its own."""
        paths = [RECORDED_INPUT, *_UNITS, *map(units.drop_in_path, DAEMONS)]
        paths += (f"{KUBELET_FOLDER}/{file.name}" for file in self.locate(KUBELET_FOLDER).glob("*.conf"))
        return [
            warning("foreign-file", f"{place} was not written by kubeslice, and stays", "delete it by hand")
            for place in (self.locate(path) for path in paths if path not in self.files)
            if os.path.lexists(place)
        ]

    def carry_out(
        self, changes: Sequence[FileChange], wanted: Mapping[str, Content], keep: str | None = None
    ) -> None:
        """Every file is written as a draft before the first is renamed, so a full disk changes none.

        The folder `keep` stays even if it is left empty.
        """
        drafts: dict[Path, Path] = {}
        try:
            for change in changes:
                place = self.locate(change.path)
                if change.action != "delete":
                    drafts[place] = draft_for(place)
                    _write_new(drafts[place], wanted[change.path])
            for change in changes:
                place = self.locate(change.path)
                if change.action == "delete":
                    place.unlink(missing_ok=True)
                else:
                    os.replace(drafts[place], place)
                _flush(place.parent)
        except OSError as failure:
            raise unwritable(place, failure) from failure
        finally:
            self._tidy(changes, keep)

    def _tidy(self, changes: Sequence[FileChange], keep: str | None) -> None:
        """Delete every draft, also those of a run that was killed, and kubeslice's folders that are empty."""
        folders = {self.locate(change.path).parent for change in changes}
        for place in filter(self._is_inside, map(self.locate, self._possible_paths())):
            for draft in place.parent.glob(f".{place.name}.{DRAFT_ENDING}"):
                with contextlib.suppress(OSError):
                    draft.unlink()
                    folders.add(place.parent)
        # The kubelet's folder lies within /etc/kubeslice, so the deepest go first.
        for folder in sorted(
            folders - {self.locate(path) for path in (UNIT_DIR, keep) if path}, reverse=True
        ):
            with contextlib.suppress(OSError):  # The folder is someone else's, or is not empty.
                if folder.parent != self.locate(RUNTIME_UNIT_DIR):  # A tmpfs may lack attributes.
                    os.getxattr(folder, _MADE_BY_KUBESLICE)
                folder.rmdir()

    def _possible_paths(self) -> list[str]:
        """In the order in which `install` writes them. A file comes after those that it relies on."""

        def drop_ins(name: str, top: str = UNIT_DIR) -> list[str]:
            return sorted(f"{top}/{folder.name}/{name}" for folder in self.locate(top).glob("*.service.d"))

        recorded = self.record.kubelet_drop_in if self.record else None
        usual = (
            f"{folder}/{KUBELET_DROP_IN}" for folder in (KUBELET_FOLDER, self._kubelets_folder) if folder
        )
        return [
            *drop_ins(SLICES_DROP_IN),
            units.PROGRAM_COPY,
            RECORDED_INPUT,
            *_UNITS,
            *drop_ins(SERVICE_DROP_IN),
            *units.LINKS.values(),
            *drop_ins(COPIED_VARIABLE),
            *dict.fromkeys(filter(None, [recorded, *usual])),
            *drop_ins(START_DROP_IN, RUNTIME_UNIT_DIR),
        ]

    def _is_inside(self, place: Path) -> bool:
        return Path(os.path.realpath(place.parent)).is_relative_to(os.path.realpath(self.root))

    def _obstacle(self, change: FileChange) -> Finding | None:
        place = self.locate(change.path)
        if not self._is_inside(place):
            folder = os.path.realpath(place.parent)
            cause = f"a symbolic link leads from {place.parent} to {folder}, outside {self.root}"
            return error("foreign-file", cause, "make the link relative, or run install inside the image")
        if change.action == "create" and os.path.lexists(place):
            cause = f"{place} is in the way, and kubeslice did not write it"
            return error("foreign-file", cause, "move it away, then install again")
        return None

    def _holds_our_metrics(self, path: str) -> bool:
        place = self.locate(path)
        with contextlib.suppress(InputError):
            return self._is_inside(place) and read_text(str(place)).startswith("# HELP kubeslice_")
        return False

    def _holds_other_metrics(self, path: str) -> bool:
        place = self.locate(path)
        is_empty = not os.path.lexists(place) or (place.is_file() and not place.stat().st_size)
        return not (is_empty or self._holds_our_metrics(path))

    def _read_if_ours(self, path: str) -> Content | None:
        place = self.locate(path)
        if path in units.LINKS.values():
            link = Link(f"{UNIT_DIR}/{place.name}")
            is_ours = os.path.islink(place) and os.readlink(place) in (link.target, f"../{place.name}")
            return link if is_ours else None
        if os.path.islink(place) or not os.path.isfile(place):
            return None
        if path == RECORDED_INPUT:
            return self._read_record(place)
        with contextlib.suppress(InputError, OSError):
            if path == units.PROGRAM_COPY:
                return place.read_bytes()
            if (text := read_text(str(place))).startswith((MARK, SLICES_MARK)):
                return text if place.stat().st_mode & stat.S_IROTH else Private(text)
        return None

    def _read_record(self, place: Path) -> str | None:
        """JSON has no comment to mark it, so a damaged record is kubeslice's if the boot unit is."""
        text = ""
        try:
            parse_record(text := read_text(str(place)))
        except InputError as failure:
            if failure.findings[0].code == "record-too-new" or not self._read_if_ours(_UNITS[0]):
                return None
        return text


def _flush(folder: Path) -> None:
    """The order of the changes has to hold after a power cut too."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_new(place: Path, content: Content) -> None:
    # The modes are set whatever the umask is, because `check` reads these files without root.
    for folder in reversed(place.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            # Where the file system has no extended attributes, `uninstall` leaves an empty folder.
            with contextlib.suppress(OSError):
                os.setxattr(folder, _MADE_BY_KUBESLICE, b"1")
    if isinstance(content, Link):
        place.symlink_to(content.target)
    elif isinstance(content, Private):
        write_draft(place, content.text.encode(), 0o600)
    else:
        write_draft(place, content if isinstance(content, bytes) else content.encode())
