"""Writes and deletes the installed files, so that the kubelet can start after every step."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.units import Content, Link, Private
from kubeslice.formats.drafts import DRAFT_ENDING, draft_for, write_draft
from kubeslice.formats.text import unwritable
from kubeslice.inputs.node_state import NodeState
from kubeslice.model.installed_files import KUBELET_FOLDER, RUNTIME_UNIT_DIR, UNIT_DIR

_MADE_BY_KUBESLICE = "user.kubeslice"
"""The extended attribute on a folder that `install` made. Only such a folder is ever deleted."""


def write_files(node: NodeState, changes: Sequence[FileChange], wanted: Mapping[str, Content]) -> None:
    """Every file is written as a draft before the first is renamed, so a full disk changes none."""
    installed, drafts = node.installed, dict[str, Path]()
    try:
        for change in changes:
            place = installed.locate(change.path)
            if change.action != "delete":
                drafts[change.path] = draft_for(place)
                _write_new(drafts[change.path], wanted[change.path])
        for change in changes:
            place = installed.locate(change.path)
            if change.action == "delete":
                place.unlink(missing_ok=True)
            else:
                os.replace(drafts[change.path], place)
            _flush(place.parent)
    except OSError as failure:
        raise unwritable(place, failure) from failure
    finally:
        _tidy(installed, changes, _folder_to_keep(node))


def _folder_to_keep(node: NodeState) -> str | None:
    """A kubelet exits if the folder that its --config-dir names is missing."""
    kubelet = node.kubelet
    # The flags of a masked kubelet, or of one behind a script, cannot be seen.
    return (
        kubelet.drop_in_folder
        if kubelet and kubelet.command and kubelet.command.is_certain
        else KUBELET_FOLDER
    )


def _tidy(installed: Installation, changes: Sequence[FileChange], keep: str | None) -> None:
    """Delete every draft, also those of a run that was killed, and kubeslice's folders that are empty."""
    folders = {installed.locate(change.path).parent for change in changes}
    for place in map(installed.locate, installed.possible_paths()):
        for draft in place.parent.glob(f".{place.name}.{DRAFT_ENDING}"):
            with contextlib.suppress(OSError):
                draft.unlink()
                folders.add(place.parent)
    folders |= {above for folder in folders for above in folder.parents if installed.root in above.parents}
    kept = {installed.locate_folder(path) for path in (UNIT_DIR, keep) if path}
    # The deepest go first, so that the folders above them become empty.
    for folder in sorted(folders - kept, reverse=True):
        with contextlib.suppress(OSError):  # The folder is someone else's, or is not empty.
            if folder.parent != installed.locate_folder(RUNTIME_UNIT_DIR):  # A tmpfs may lack attributes.
                os.getxattr(folder, _MADE_BY_KUBESLICE)
            folder.rmdir()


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
