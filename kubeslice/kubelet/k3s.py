"""The kubelet's input under k3s and RKE2, which make its flags and drop-ins out of their own config."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from kubeslice.config.commands import KubeletCommand
from kubeslice.config.extra_args import K3S_KEYS, find_argument_typos, k3s_flags
from kubeslice.config.file_kinds import Document
from kubeslice.config.flags import FILE_FLAGS, Flag
from kubeslice.config.layers import K3S_FOLDER, Layers
from kubeslice.config.settings import BY_FLAG, BY_KEY
from kubeslice.config.typos import find_wrong_suffix
from kubeslice.findings import Finding, Place, warning
from kubeslice.formats.text import files_below, is_absent, not_understood, read_text, reading
from kubeslice.formats.yaml_json import LocatedMap, parse_documents, text_at
from kubeslice.kernel.machine import Machine

# At each start, k3s copies what `config=` and `config-dir=` name into its own folder, under these names.
_COPIES = {"config": "10-cli-config.conf", "config-dir": "20-cli-config-dir"}


def read_k3s(
    command: KubeletCommand, environment: Mapping[str, str], machine: Machine, layers: Layers
) -> str:
    """Returns the folder of the kubelet's drop-ins."""
    name = command.kind
    config = command.option("config", "c") or environment.get(f"{name.upper()}_CONFIG_FILE")
    data_dir = environment.get(f"{name.upper()}_DATA_DIR") or f"/var/lib/rancher/{name}"
    flags: list[Flag] = []
    with layers.noting_faults():
        for path in _config_files(config or f"/etc/rancher/{name}/config.yaml", name, machine, layers):
            for block in parse_documents(read_text(path), path)[:1]:
                if not isinstance(block, LocatedMap):
                    raise not_understood(
                        path, f"it is not a map of {name}'s options", "write kubelet-arg: [...]"
                    )
                layers.k3s_configs.append(Document(block, path, "fragment"))
                layers.findings += [*find_argument_typos(block, path), *_find_skipped_keys(block, path, name)]
                flags, data_dir = k3s_flags(block, path, flags), text_at(block, "data-dir") or data_dir
            layers.files.append(path)
    layers.flags += flags
    layers.add_command(command)

    data_dir = command.option("data-dir", "d") or data_dir
    folder = data_dir + K3S_FOLDER
    originals = {_COPIES[flag.name]: flag.value for flag in layers.flags if flag.name in FILE_FLAGS}
    layers.flags = [flag for flag in layers.flags if flag.name not in FILE_FLAGS]
    with layers.noting_faults():
        names = _names_in(machine.locate(folder))
        # From 1.32, k3s writes its defaults at each start. If a start left none, the k3s is older.
        has_started = os.path.exists(machine.locate(f"{data_dir}/agent/kubelet.kubeconfig"))
        layers.is_old_k3s = has_started and f"00-{name}-defaults.conf" not in names
        for entry in sorted({*names, *originals} - {f"00-{name}-defaults.conf"}):
            original = machine.locate(originals[entry].rstrip("/")) if entry in originals else None
            _read_entry(f"{machine.locate(folder)}/{entry}", original, machine, layers)
    return folder


def _read_entry(copy: str, original: str | None, machine: Machine, layers: Layers) -> None:
    """One name in the folder of drop-ins, as it will be once k3s has copied `original` over it."""
    copy = machine.follow(copy) if os.path.isdir(copy) else copy
    files = {**_files_in(copy), **(_files_in(original, must_exist=True) if original else {})}
    for name in sorted(files, key=lambda name: name.split("/")):
        path = files[name]
        if not name and original:
            layers.add_drop_in(path, is_renamed=True)
            continue
        layers.add_drop_in(path, machine.follow)
        if os.path.basename(copy) in _COPIES.values() and path == copy + name and path.endswith(".conf"):
            cause = "the original of this copy is gone, but the kubelet still reads it"
            layers.findings.append(
                warning("stale-copy", cause, f"run `rm {shlex.quote(path)}`").at(Place(path))
            )
    layers.has_config_dir |= any(files)


def _files_in(place: str, *, must_exist: bool = False) -> dict[str, str]:
    """Each file by the part of its path that follows `place`. That is empty if `place` is a file itself."""
    if os.path.isdir(place):
        return {path.removeprefix(place): path for path in files_below(place, "")}
    return {"": place} if must_exist or not is_absent(place) else {}


def _find_skipped_keys(block: LocatedMap, file: str, name: str) -> Iterator[Finding]:
    has_arguments = not block.keys().isdisjoint(K3S_KEYS)
    for key, value in block.items():
        place, flag = block.place(file, key), BY_KEY[key].flag if key in BY_KEY else key.strip("-+")
        # Beside kubelet-arg, a flag's own name is reported as an indentation error.
        if flag in BY_FLAG and not (has_arguments and key in BY_FLAG):
            cause = f"{place}: {key} is not an option of {name}, which skips it"
            yield warning("key-misplaced", cause, f'write kubelet-arg: ["{flag}=VALUE"]')
        for item in value[:-1] if key in K3S_KEYS and isinstance(value, list) else ():
            if isinstance(item, str) and re.fullmatch(r"[\w-]+", item):
                cause = f"{place}: {item} has no =, so {name} takes the next item for its value"
                yield warning("flags-dropped", cause, f"write {item}=true")


def _config_files(main: str, name: str, machine: Machine, layers: Layers) -> list[str]:
    paths = [main]
    for entry in _names_in(machine.locate(f"{main}.d")):
        if entry.lower().endswith((".yaml", ".yml")):
            paths.append(f"{main}.d/{entry}")
        else:
            layers.findings += find_wrong_suffix(machine.locate(f"{main}.d/{entry}"), name, ".yaml")
    misnamed = machine.locate(main.removesuffix(".yaml") + ".yml")
    if is_absent(machine.locate(main)) and not is_absent(misnamed):
        layers.findings += find_wrong_suffix(misnamed, name, ".yaml")
    return [path for path in map(machine.locate, paths) if not is_absent(path)]


def _names_in(folder: str) -> list[str]:
    with reading(folder):
        return [] if is_absent(folder) else sorted(os.listdir(folder))
