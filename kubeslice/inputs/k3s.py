"""The kubelet's input under k3s and RKE2, which make its flags and drop-ins out of their own config."""

from __future__ import annotations

import os
from collections.abc import Mapping

from kubeslice.config.commands import Command
from kubeslice.config.extra_args import find_argument_typos, k3s_flags
from kubeslice.config.file_kinds import Document
from kubeslice.config.flags import FILE_FLAGS, Flag
from kubeslice.config.layers import Layers
from kubeslice.formats.text import is_absent, not_understood, read_text, reading
from kubeslice.formats.yaml_json import LocatedMap, parse_documents, text_at
from kubeslice.kernel.machine import Machine

_OWN_DEFAULTS = "defaults.conf"
# At each start, k3s copies what `config=` and `config-dir=` name into its own folder, under these names.
_COPIES = {"config": "10-cli-config.conf", "config-dir": "20-cli-config-dir"}


def read_k3s(command: Command, environment: Mapping[str, str], machine: Machine, layers: Layers) -> str:
    """Returns the folder of the kubelet's drop-ins."""
    name = command.kind
    config = command.option("config", "c") or environment.get(f"{name.upper()}_CONFIG_FILE")
    data_dir = environment.get(f"{name.upper()}_DATA_DIR") or f"/var/lib/rancher/{name}"
    flags: list[Flag] = []
    with layers.noting_faults():
        for path in _config_files(config or f"/etc/rancher/{name}/config.yaml", machine):
            for block in parse_documents(read_text(path), path)[:1]:
                if not isinstance(block, LocatedMap):
                    raise not_understood(
                        path, f"it is not a map of {name}'s options", "write kubelet-arg: [...]"
                    )
                layers.own_options.append(Document(block, path, "fragment"))
                layers.findings += find_argument_typos(block, path)
                flags, data_dir = k3s_flags(block, path, flags), text_at(block, "data-dir") or data_dir
            layers.files.append(path)
    layers.flags += flags
    layers.add_command(command)

    folder = f"{command.option('data-dir', 'd') or data_dir}/agent/etc/kubelet.conf.d"
    originals = {_COPIES[flag.name]: flag.value for flag in layers.flags if flag.name in FILE_FLAGS}
    layers.flags = [flag for flag in layers.flags if flag.name not in FILE_FLAGS]
    with layers.noting_faults():
        for entry in sorted({*_names_in(machine.locate(folder)), *originals}):
            path = machine.locate(originals.get(entry, f"{folder}/{entry}"))
            # Only root may read the file with the defaults, and they are known.
            is_known = entry.endswith(_OWN_DEFAULTS) and not os.access(path, os.R_OK)
            if os.path.isdir(path):
                layers.add_config_dir(path, machine.follow)
            elif entry.endswith(".conf") and not is_known:
                layers.add_drop_in(path)
    return folder


def _config_files(main: str, machine: Machine) -> list[str]:
    names = _names_in(machine.locate(f"{main}.d"))
    paths = [main, *(f"{main}.d/{name}" for name in names if name.lower().endswith((".yaml", ".yml")))]
    return [path for path in map(machine.locate, paths) if not is_absent(path)]


def _names_in(folder: str) -> list[str]:
    with reading(folder):
        return [] if is_absent(folder) else sorted(os.listdir(folder))
