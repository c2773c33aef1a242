"""Finds the folder in which the kubelet will read a drop-in of kubeslice's, or gives the kubelet one."""

from __future__ import annotations

import os
import posixpath
import re
from typing import NamedTuple

from kubeslice.boot import units
from kubeslice.config.services import kubelet_of
from kubeslice.config.settings import OWN_DROP_IN, OWN_FOLDER
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import error
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.inputs.node_kubelet import NodeKubelet
from kubeslice.inputs.unit_files import UnitFiles

_ADD_FLAG = f"--config-dir={OWN_FOLDER}"
# A variable that only names the kubelet's files never changes in practice, so a copy of it stays right.
_ONLY_PATHS = re.compile(r"(?:\s*--(?:config|kubeconfig|bootstrap-kubeconfig)=/[\w./-]+)+\s*", re.ASCII)


class Route(NamedTuple):
    kubelet: NodeKubelet
    drop_in: str
    """The path of kubeslice's drop-in for the kubelet."""
    unit_files: dict[str, str]
    """The drop-in for the kubelet's unit that adds --config-dir, if it has none of its own."""


def find_route(kubelet: NodeKubelet | None) -> Route:
    """Raises `RefusedError`, with the line to add, if there is no safe way."""
    if kubelet and kubelet.layers.unreadable:
        raise InputError(*kubelet.layers.unreadable)
    if not (kubelet and kubelet.unit and kubelet.command):
        raise _refused("no unit of this node starts a kubelet", "install the kubelet first")
    unit, command, folder = kubelet.unit, kubelet.command, folder_without_kubeslice(kubelet)
    if (
        command.distribution.takes_kubelet_arg
        and folder
        and not os.path.isdir(kubelet.machine.locate(folder))
    ):
        cause = f"{folder} does not exist, and {command.kind} reads the kubelet's drop-ins only from there"
        raise _refused(cause, f"start {unit} once; it makes that folder from version 1.32")
    if folder:
        return Route(kubelet, f"{folder}/{OWN_DROP_IN}", {})
    if not (command.is_certain and (variable := _variable_with_config(_service_without_ours(kubelet, unit)))):
        flags = [word for word in command.arguments if word.text.startswith("--")]
        named = next((word for word in flags if word.text.startswith("--config")), next(iter(flags), None))
        where = f" at {named.place}" if named else ""
        raise _refused(
            f"{unit} gives the kubelet no folder of drop-ins, and kubeslice edits no one else's file",
            f"add {_ADD_FLAG} to the kubelet's flags{where}, and install again",
        )
    name, value = variable
    text = units.config_dir_drop_in(name, " ".join([*value.text.split(), _ADD_FLAG]))
    path = units.drop_in_path(unit, units.CONFIG_DIR_DROP_IN)
    return Route(kubelet, f"{OWN_FOLDER}/{OWN_DROP_IN}", {path: text})


def folder_without_kubeslice(kubelet: NodeKubelet) -> str | None:
    """The folder of drop-ins that the kubelet would read without kubeslice's addition to its unit."""
    if not (kubelet.unit and kubelet.drop_in_folder == OWN_FOLDER):
        return kubelet.drop_in_folder
    command = kubelet_of(_service_without_ours(kubelet, kubelet.unit))
    return command.option("config-dir") if command else None


def _service_without_ours(kubelet: NodeKubelet, unit: str) -> Service:
    return UnitFiles(kubelet.machine).read_service(unit, without=[units.CONFIG_DIR_DROP_IN]).service


def _variable_with_config(service: Service) -> tuple[str, Word] | None:
    """The variable that carries --config, if a drop-in can override it.

    kubeadm's KUBELET_EXTRA_ARGS will not do: it comes from an environment file, which wins over any drop-in,
    and it is the administrator's own.
    """
    whole_words = {word.text for word in service.commands[-1]} if service.commands else ()
    for name, value in service.environment.items():
        file = posixpath.basename(value.file)
        is_earlier = file.endswith(".service") or (
            ".service.d/" in value.file and file < units.CONFIG_DIR_DROP_IN
        )
        is_used = f"${name}" in whole_words and "--config=" in value.text
        if is_earlier and is_used and _ONLY_PATHS.fullmatch(value.text):
            return name, value
    return None


def _refused(cause: str, fix: str) -> RefusedError:
    return RefusedError(error("kubelet-not-configurable", cause, fix))
