"""How kubeslice's settings reach the kubelet, with no edit to anyone else's file.

The settings are in one drop-in for the kubelet's config. Those that the kubelet would not take from there are
added to its command as flags.
"""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from kubeslice.boot import units
from kubeslice.boot.kubelet_files import flags_noted_in, parting_drop_in, unit_drop_in
from kubeslice.config.commands import KubeletCommand, find_command
from kubeslice.config.file_kinds import Document
from kubeslice.config.flags import as_flag, parse_arguments
from kubeslice.config.layers import Layers
from kubeslice.config.merge import merge
from kubeslice.config.settings import BY_KEY
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import error
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.formats.yaml_json import LocatedMap, parse_documents
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.installed_files import (
    FLAGS_FILE,
    KUBELET_DROP_IN,
    KUBELET_FOLDER,
    RUNTIME_UNIT_DIR,
    START_DROP_IN,
)
from kubeslice.model.kubelet_versions import CONFIG_DIR_ENABLED, DROP_INS_DELETE
from kubeslice.model.parsed_settings import KubeletVersion

_DEFAULT_START_SECONDS = 90
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "ctr", "runc", "crun", "rkt", "systemd-nspawn", "chroot")


class Route(NamedTuple):
    kubelet: NodeKubelet
    command: KubeletCommand
    version: KubeletVersion | None
    drop_in: str
    """The path of kubeslice's drop-in for the kubelet's config."""
    reads_drop_in: bool
    takes_flags: bool

    def deliver(self, text: str) -> NodeKubelet:
        """The kubelet as it would start, with a drop-in that has this text."""
        kubelet, place = self.kubelet, self.kubelet.machine.locate(self.drop_in)
        blocks = [block for block in parse_documents(text, place) if isinstance(block, LocatedMap)]
        document = Document(blocks[0] if blocks else LocatedMap(), place, "kubelet")
        flags = [*self._flags_for(document), *flags_noted_in(text)] if self.takes_flags else []
        flags = [units.plain_word(flag, "give that setting a plainer value") for flag in flags]
        layers, planned = kubelet.layers, {}
        layers = attrs.evolve(layers, flags=[*layers.flags, *parse_arguments(_words(flags))])
        if self.reads_drop_in and (document.block.keys() & BY_KEY or kubelet.drop_in_folder):
            later = [other for other in layers.drop_ins if _is_read_after(other.file, place)]
            earlier = [other for other in layers.drop_ins if other not in later]
            layers = attrs.evolve(layers, drop_ins=[*earlier, document, *later], has_config_dir=True)
            planned = {self.drop_in: text}
            flags[:0] = [] if kubelet.drop_in_folder else [f"--config-dir={KUBELET_FOLDER}"]
        command = self.command._replace(arguments=[*self.command.arguments, *_words(flags)])
        return attrs.evolve(kubelet, layers=layers, command=command, planned_files=planned, added_flags=flags)

    def unit_files(self, program: Sequence[str]) -> dict[str, units.Content]:
        """The drop-in for the kubelet's unit. It lies in /run, so that no boot depends on `program`."""
        path, command_line = _start_drop_in_path(self.kubelet), self.kubelet.service.last_command_line.text
        text = unit_drop_in(program, path, command_line if self.takes_flags else None, self._start_seconds())
        return {path: _as_private_as_unit(text, self.kubelet) if self.takes_flags else text}

    def _start_seconds(self) -> int:
        """How long systemd gives each command of the kubelet's start, if that is less than the default."""
        settings = self.kubelet.service.settings
        timeout = (settings.get("TimeoutStartSec") or settings.get("TimeoutSec") or [""])[-1]
        short = re.fullmatch(r"([1-9]\d?) ?(s|sec|m|min)?", timeout)
        seconds = int(short[1]) * (60 if short[2] in ("m", "min") else 1) if short else _DEFAULT_START_SECONDS
        return min(seconds, _DEFAULT_START_SECONDS)

    def _flags_for(self, document: Document) -> Iterator[str]:
        """A flag for each setting that the kubelet would not take from the drop-in."""
        layers = self.kubelet.layers
        original, wanted = merge(layers, []), merge(layers, [], Layers(documents=[document]))
        original_flags = {flag.name for flag in layers.flags}
        may_delete = not self.version or self.version >= DROP_INS_DELETE
        for setting in (BY_KEY[key] for key in document.block if key in BY_KEY and BY_KEY[key].flag):
            written, value = document.block[setting.key], getattr(wanted, setting.attribute)
            deletes = isinstance(written, Mapping) and None in written.values()
            if setting.flag in original_flags or not self.reads_drop_in or (deletes and not may_delete):
                if setting.flag in original_flags and setting.kind in ("list", "reserved-memory"):
                    # Repeats of such a flag add up, and the kubelet refuses an item that comes twice.
                    value = [item for item in value if item not in getattr(original, setting.attribute)]
                    if not value:
                        continue
                yield as_flag(setting.key, value).text


def find_route(
    kubelet: NodeKubelet | None, version: KubeletVersion | None, recorded: str | None = None
) -> Route:
    """Raises `RefusedError` if there is no safe way. The `recorded` path of the drop-in is kept, if given."""
    unreadable = kubelet.layers.unreadable if kubelet else []
    if unreadable and not recorded:
        raise InputError(*unreadable)
    if not (kubelet and kubelet.unit):
        raise _refused("no unit of this node starts a kubelet", "install the kubelet first")
    unit, service, command, folder = kubelet.unit, kubelet.service, kubelet.command, kubelet.drop_in_folder
    if command and command.distribution.takes_kubelet_arg and folder:
        if not os.path.isdir(kubelet.machine.locate(folder)):
            cause = (
                f"{folder} does not exist, and {command.kind} reads the kubelet's drop-ins only from there"
            )
            raise _refused(cause, f"start {unit} once; it makes that folder from version 1.32")
        return Route(
            kubelet, command, version, f"{folder}/{KUBELET_DROP_IN}", reads_drop_in=True, takes_flags=False
        )

    if not (command and command.is_certain and command.kind == "kubelet"):
        how = f"inside {command.kind}" if command and command.kind != "kubelet" else "through a script"
        raise _refused(f"{unit} runs the kubelet {how}, where kubeslice cannot give it settings")
    if _runs_in_container(service, command):
        raise _refused(f"{unit} runs the kubelet in a container, where kubeslice cannot give it settings")
    takes_flags = _ends_with_kubelet(service)
    if not (takes_flags or folder):
        place = service.last_command_line.place
        raise _refused(f"{place}: no flag can be added to this command for the kubelet")
    if version:
        is_new_enough = version >= CONFIG_DIR_ENABLED
    else:
        running = kubelet.running_command
        is_new_enough = bool(folder or kubelet.machine.root or (running and running.option("config-dir")))
    drop_in = recorded or f"{folder if folder and is_new_enough else KUBELET_FOLDER}/{KUBELET_DROP_IN}"
    # A kubelet that has no config file would get other defaults with one, for authentication among them.
    read_folder = folder or (KUBELET_FOLDER if command.option("config") else None)
    reads_drop_in = is_new_enough and posixpath.dirname(drop_in) == read_folder
    if unreadable and not reads_drop_in:  # A flag would replace a whole map of the file that was not read.
        raise InputError(*unreadable)
    return Route(kubelet, command, version, drop_in, reads_drop_in, takes_flags)


def can_add_flags(kubelet: NodeKubelet | None) -> bool:
    command = kubelet.command if kubelet else None
    if not (kubelet and command and command.is_certain and command.kind == "kubelet"):
        return False
    return _ends_with_kubelet(kubelet.service)


def parting_files(
    kubelet: NodeKubelet, runtime_cgroup: str, unit_files: Sequence[bytes]
) -> dict[str, units.Content]:
    """What `uninstall` leaves in /run while the runtime cannot move back.

    `unit_files` are the texts of the kubelet's unit file and drop-ins.
    """
    path = _start_drop_in_path(kubelet)
    text = parting_drop_in(path, kubelet.service.last_command_line.text, runtime_cgroup, unit_files)
    return {path: _as_private_as_unit(text, kubelet)}


def _start_drop_in_path(kubelet: NodeKubelet) -> str:
    return f"{RUNTIME_UNIT_DIR}/{kubelet.unit}.d/{START_DROP_IN}"


def _as_private_as_unit(text: str, kubelet: NodeKubelet) -> units.Content:
    """A copy of the unit's command may hold a secret."""
    return text if _is_public(kubelet.service.last_command_line.file) else units.Private(text)


def _words(flags: Sequence[str]) -> list[Word]:
    return [Word(flag, 0, FLAGS_FILE) for flag in flags]


def _runs_in_container(service: Service, command: KubeletCommand) -> bool:
    text = " ".join(word.text for word in service.command())
    before = text.partition(f" {command.program} ")[0].split() if not text.startswith(command.program) else ()
    return any(posixpath.basename(word) in _CONTAINER_TOOLS for word in before)


def _ends_with_kubelet(service: Service) -> bool:
    """Whether a variable at the end of the unit's one command becomes flags of the kubelet."""
    words = service.command()
    if len(service.commands) != 1 or any(word.text in ("--", ";", "-c") for word in words):
        return False
    expands_variables = ":" not in service.commands[0][0].text.removesuffix(words[0].text)
    # systemd reads drop-ins in the order of their names, and the last ExecStart counts.
    source = service.last_command_line.file
    is_overridden = ".d/" in source and posixpath.basename(source) > START_DROP_IN
    return bool(find_command(words)) and expands_variables and not is_overridden


def _is_public(file: str) -> bool:
    folders = (os.stat(folder).st_mode & stat.S_IXOTH for folder in Path(file).parents)
    return bool(os.stat(file).st_mode & stat.S_IROTH) and all(folders)


def _is_read_after(file: str, ours: str) -> bool:
    folder = posixpath.dirname(ours)
    return file.startswith(f"{folder}/") and file.split("/") > ours.split("/")


def _refused(cause: str, fix: str = "") -> RefusedError:
    """If `fix` is empty, `install` supplies one that lists the settings to add by hand."""
    return RefusedError(error("kubelet-not-configurable", cause, fix))
