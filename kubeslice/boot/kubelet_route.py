"""How kubeslice's settings reach the kubelet, with no edit to anyone else's file.

They stand in one drop-in for the kubelet's config. What the kubelet would not take from there is added as
flags, in a copy of its unit's `ExecStart`. That copy lies in /run, and is made anew before each start.
"""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import attrs

from kubeslice.boot import units
from kubeslice.config.commands import Command, find_command
from kubeslice.config.file_kinds import Document
from kubeslice.config.flags import parse_arguments
from kubeslice.config.layers import Layers
from kubeslice.config.merge import merge
from kubeslice.config.services import kubelet_of
from kubeslice.config.settings import BY_KEY, Setting
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import error
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.formats.yaml_json import LocatedMap, parse_documents
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.unit_files import UnitFiles
from kubeslice.model.installed_files import COPIED_VARIABLE, KUBELET_DROP_IN, KUBELET_FOLDER, START_DROP_IN
from kubeslice.model.kubelet_versions import CONFIG_DIR_ENABLED, DROP_INS_DELETE
from kubeslice.model.parsed_settings import KubeletVersion

_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "ctr", "runc", "crun", "rkt", "systemd-nspawn", "chroot")


class Delivery(NamedTuple):
    kubelet: NodeKubelet
    """The kubelet as it would be at its next start."""
    unit_files: Mapping[str, units.Content]
    """The copy of `ExecStart`, if any flag has to be added."""


class Route(NamedTuple):
    kubelet: NodeKubelet
    """The kubelet without anything of kubeslice's."""
    unit: str
    service: Service
    version: KubeletVersion | None
    drop_in: str
    """The path of kubeslice's drop-in for the kubelet."""
    reads_drop_in: bool
    adds_folder: bool
    """Whether it does so only if kubeslice adds --config-dir."""
    takes_flags: bool

    def deliver(self, text: str) -> Delivery:
        """Give the kubelet the drop-in with this text."""
        kubelet, place = self.kubelet, self.kubelet.machine.locate(self.drop_in)
        document = document_of(text, place)
        layers, copy = kubelet.layers, units.command_copy_path(self.unit)
        flags = list(self._flags_for(document)) if self.takes_flags else []
        words = [Word(flag, 0, copy) for flag in flags]
        layers = attrs.evolve(layers, flags=[*layers.flags, *parse_arguments(words)])
        if self.reads_drop_in and (document.block.keys() & BY_KEY or not self.adds_folder):
            later = [found for found in layers.drop_ins if _is_read_after(found.file, place)]
            earlier = [found for found in layers.drop_ins if found not in later]
            layers = attrs.evolve(layers, drop_ins=[*earlier, document, *later], has_config_dir=True)
            kubelet = attrs.evolve(kubelet, planned_files={self.drop_in: text})
            words[:0] = [Word(f"--config-dir={KUBELET_FOLDER}", 0, copy)] if self.adds_folder else []
        own = cast(Command, kubelet.command)
        kubelet = attrs.evolve(
            kubelet, layers=layers, command=own._replace(arguments=[*own.arguments, *words])
        )
        if not words:
            return Delivery(kubelet, {})
        source = self.service.last_command_line
        content = units.command_copy(source.text, [word.text for word in words])
        # The unit's own flags may hold a secret.
        return Delivery(kubelet, {copy: content if _is_public(source.file) else units.Private(content)})

    def _flags_for(self, document: Document) -> Iterator[str]:
        """A flag for each setting for which the file cannot win."""
        layers = self.kubelet.layers
        own, wanted = merge(layers, []), merge(layers, [], Layers(documents=[document]))
        own_flags = {flag.name for flag in layers.flags}
        may_delete = not self.version or self.version >= DROP_INS_DELETE
        for setting in (BY_KEY[key] for key in document.block if key in BY_KEY and BY_KEY[key].flag):
            written, value = document.block[setting.key], getattr(wanted, setting.attribute)
            deletes = isinstance(written, Mapping) and None in written.values()
            if setting.flag in own_flags or not self.reads_drop_in or (deletes and not may_delete):
                if setting.flag in own_flags and setting.kind in ("list", "reserved-memory"):
                    # Repeats of such a flag add up, and the kubelet refuses an item that comes twice.
                    value = [item for item in value if item not in getattr(own, setting.attribute)]
                    if not value:
                        continue
                yield f"--{setting.flag}={flag_text(setting, value)}"


def find_route(
    kubelet: NodeKubelet | None, version: KubeletVersion | None, recorded: str | None = None
) -> Route:
    """Raises `RefusedError` if there is no safe way. The `recorded` path of the drop-in is kept, if given."""
    kubelet = kubelet and kubelet.without_own_drop_in()
    if kubelet and kubelet.layers.unreadable:
        raise InputError(*kubelet.layers.unreadable)
    if not (kubelet and kubelet.unit):
        raise _refused("no unit of this node starts a kubelet", "install the kubelet first")
    unit, service = kubelet.unit, _service_without_ours(kubelet, kubelet.unit)
    command, folder = kubelet.command, folder_without_kubeslice(kubelet)
    if command and command.distribution.takes_kubelet_arg and folder:
        if not os.path.isdir(kubelet.machine.locate(folder)):
            cause = (
                f"{folder} does not exist, and {command.kind} reads the kubelet's drop-ins only from there"
            )
            raise _refused(cause, f"start {unit} once; it makes that folder from version 1.32")
        return Route(kubelet, unit, service, version, f"{folder}/{KUBELET_DROP_IN}", True, False, False)

    if not (command and command.is_certain and command.kind == "kubelet"):
        how = f"inside {command.kind}" if command and command.kind != "kubelet" else "through a script"
        raise _refused(f"{unit} runs the kubelet {how}, where kubeslice cannot give it settings")
    if _runs_in_container(service, command):
        raise _refused(f"{unit} runs the kubelet in a container, where kubeslice cannot give it settings")
    takes_flags = _ends_with_kubelet(service)
    if not (takes_flags or folder):
        raise _refused(
            f"{service.last_command_line.place}: no flag can be added to this command for the kubelet"
        )
    is_new_enough = version >= CONFIG_DIR_ENABLED if version else bool(folder or kubelet.machine.root)
    drop_in = recorded or f"{folder if folder and is_new_enough else KUBELET_FOLDER}/{KUBELET_DROP_IN}"
    # A kubelet that has no config file would get other defaults with one, for authentication among them.
    adds_folder = not folder and bool(command.option("config"))
    reads = is_new_enough and posixpath.dirname(drop_in) == (KUBELET_FOLDER if adds_folder else folder)
    return Route(kubelet, unit, service, version, drop_in, reads, adds_folder and reads, takes_flags)


def folder_without_kubeslice(kubelet: NodeKubelet) -> str | None:
    """The folder of drop-ins that the kubelet would read without kubeslice's addition to its unit."""
    if not (kubelet.unit and kubelet.drop_in_folder == KUBELET_FOLDER):
        return kubelet.drop_in_folder
    command = kubelet_of(_service_without_ours(kubelet, kubelet.unit))
    folder = command and command.option("config-dir")
    return posixpath.normpath(folder) if folder else None


def document_of(text: str, place: str) -> Document:
    blocks = [block for block in parse_documents(text, place) if isinstance(block, LocatedMap)]
    return Document(blocks[0] if blocks else LocatedMap(), place, "kubelet")


def flag_text(setting: Setting, value: Any) -> str:
    """A setting's value in the syntax of the kubelet's flags."""
    if setting.kind == "reserved-memory":
        limits = ((node["numaNode"], ",".join(map("=".join, node["limits"].items()))) for node in value)
        return ";".join(f"{number}:{amounts}" for number, amounts in limits)
    if isinstance(value, Mapping):
        sign = "<" if setting.kind == "thresholds" else "="
        return ",".join(f"{name}{sign}{_plain(entry)}" for name, entry in value.items())
    return ",".join(value) if isinstance(value, Sequence) and not isinstance(value, str) else _plain(value)


def _plain(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _service_without_ours(kubelet: NodeKubelet, unit: str) -> Service:
    ours = [COPIED_VARIABLE, START_DROP_IN]
    return UnitFiles(kubelet.machine).read_service(unit, without=ours).service


def _runs_in_container(service: Service, command: Command) -> bool:
    text = " ".join(word.text for word in service.command())
    before = text.partition(f" {command.program} ")[0].split() if not text.startswith(command.program) else ()
    return any(posixpath.basename(word) in _CONTAINER_TOOLS for word in before)


def _ends_with_kubelet(service: Service) -> bool:
    """Whether words at the end of the unit's one command become flags of the kubelet."""
    words = service.command()
    if len(service.commands) != 1 or any(word.text in ("--", ";", "-c") for word in words):
        return False
    # systemd reads drop-ins in the order of their names, and the last ExecStart counts.
    source = service.last_command_line.file
    return bool(find_command(words)) and not (".d/" in source and posixpath.basename(source) > START_DROP_IN)


def _is_public(file: str) -> bool:
    folders = (os.stat(folder).st_mode & stat.S_IXOTH for folder in Path(file).parents)
    return bool(os.stat(file).st_mode & stat.S_IROTH) and all(folders)


def _is_read_after(file: str, ours: str) -> bool:
    folder = posixpath.dirname(ours)
    return file.startswith(f"{folder}/") and file.split("/") > ours.split("/")


def _refused(cause: str, fix: str = "") -> RefusedError:
    """Without a fix, the caller supplies one that has the settings in it."""
    return RefusedError(error("kubelet-not-configurable", cause, fix))
