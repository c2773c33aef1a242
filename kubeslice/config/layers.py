"""Reads a set of files into the layers of input that a kubelet has: defaults, documents and flags."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

import attrs

from kubeslice.config.commands import KubeletCommand
from kubeslice.config.extra_args import k3s_flags
from kubeslice.config.file_kinds import Document, Source
from kubeslice.config.flag_files import Scripts, is_environment_file, is_unit_file
from kubeslice.config.flags import Flag, as_flag
from kubeslice.config.services import find_dropped_flags, find_service_faults, kubelet_of
from kubeslice.config.settings import API_VERSION, KIND
from kubeslice.config.typos import find_wrong_suffix
from kubeslice.errors import InputError
from kubeslice.findings import Finding, Place, quoted, warning
from kubeslice.formats.service import Service
from kubeslice.formats.text import files_below, not_understood
from kubeslice.formats.yaml_json import LocatedMap
from kubeslice.model.distributions import BY_KIND, KUBEADM, Distribution
from kubeslice.model.kubelet_versions import K3S_DROP_INS
from kubeslice.model.parsed_settings import KubeletVersion

K3S_FOLDER = "/agent/etc/kubelet.conf.d"
"""Where k3s and RKE2 keep the kubelet's drop-ins, below their data folder."""

# Packages ship these with only a comment. Any other file that is empty was probably cut short.
_MAY_BE_EMPTY = re.compile(r"\.env$|/(default|sysconfig)/kubelet$|\.service\.d/")
_ADD_HEADER = f"start it with apiVersion: {API_VERSION} and kind: {KIND}"
_GIVE_FLAGS = "give its flags or its config file"


@attrs.define
class Layers:
    distribution: Distribution = KUBEADM
    """The distribution matters only where a program such as k3s embeds the kubelet."""
    documents: list[Document] = attrs.field(factory=list)
    """The first is the main config file."""
    drop_ins: list[Document] = attrs.field(factory=list)
    flags: list[Flag] = attrs.field(factory=list)
    k3s_configs: list[Document] = attrs.field(factory=list, repr=False)
    """The config files of a program such as k3s, which hold its token."""
    config_file: str | None = None
    drop_in_files: list[str] = attrs.field(factory=list)
    """With `config_file`, the files that the kubelet opens itself, even if kubeslice cannot parse them."""
    has_config_dir: bool = False
    is_old_k3s: bool = False
    """Whether the files show a k3s or RKE2 from before 1.32."""
    loads_config: bool = False
    """Whether the kubelet gets a config file, even if that file is not at hand."""
    wanted_variables: dict[str, str] = attrs.field(factory=dict)
    """The variables that a command uses and that no file sets, each with its place."""
    files: list[str] = attrs.field(factory=list)
    findings: list[Finding] = attrs.field(factory=list)
    unreadable: list[Finding] = attrs.field(factory=list)

    @property
    def defaults(self) -> Document | None:
        """What a program such as k3s sets for the kubelet that it embeds."""
        values = self.distribution.defaults
        block = {
            key: LocatedMap(value) if isinstance(value, dict) else value for key, value in values.items()
        }
        return Document(LocatedMap(block), self.distribution.defaults_label, "fragment") if values else None

    def without(self, is_left_out: Callable[[str], bool]) -> Layers:
        """A copy that lacks the drop-ins, flags and findings of each file for which `is_left_out` holds."""
        return attrs.evolve(
            self,
            drop_ins=[document for document in self.drop_ins if not is_left_out(document.file)],
            drop_in_files=[file for file in self.drop_in_files if not is_left_out(file)],
            flags=[flag for flag in self.flags if not is_left_out(Place(flag.origin).file)],
            files=[file for file in self.files if not is_left_out(file)],
            findings=[finding for finding in self.findings if not is_left_out(finding.place.file)],
            unreadable=[finding for finding in self.unreadable if not is_left_out(finding.place.file)],
        )

    def for_kubelet(self, version: KubeletVersion | None) -> Layers:
        """Before 1.32, k3s and RKE2 give their defaults as flags, which beat any file."""
        if not self.distribution.takes_kubelet_arg:
            return self
        flags = [flag._replace(adds=False) for flag in self.flags]
        if not (version < K3S_DROP_INS if version else self.is_old_k3s):
            return attrs.evolve(self, flags=flags)
        replaced, label = (
            {flag.name for flag in self.flags if not flag.adds},
            self.distribution.defaults_label,
        )
        default_flags = (as_flag(key, value, label) for key, value in self.distribution.defaults.items())
        flags[:0] = (flag for flag in default_flags if flag.name not in replaced)
        return attrs.evolve(self.without(lambda file: f"{K3S_FOLDER}/" in file), flags=flags)

    @contextlib.contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Input that cannot be read is noted and left out, so that the rest can still be used."""
        try:
            yield
        except InputError as failure:
            self.unreadable += failure.findings

    def add_command(self, command: KubeletCommand) -> None:
        if command.kind != "kubelet":
            self.distribution = command.distribution
        with self.noting_faults():
            self.flags += command.flags

    def add_config(self, path: str, *, needs_header: bool) -> None:
        """Add the file that the kubelet's --config names."""
        self.config_file = path
        with self.noting_faults():
            source = Source(path)
            if not source.documents:
                raise not_understood(
                    path, f"the kubelet's --config names it, but it is not a {KIND}", _ADD_HEADER
                )
            self.documents += source.documents
            self.files.insert(0, path)
            self.findings += source.findings
            if needs_header and source.documents[0].dialect != "kubelet":
                cause = f"{path}: the kubelet refuses a config file that lacks apiVersion and kind"
                self.findings.append(warning("kubelet-refuses", cause, _ADD_HEADER))

    def add_config_dir(self, folder: str, follow: Callable[[str], str] = str) -> None:
        """`follow` resolves a symbolic link in the folder."""
        with self.noting_faults():
            for path in files_below(folder, ""):
                self.add_drop_in(path, follow)
        self.has_config_dir = True

    def add_drop_in(self, path: str, follow: Callable[[str], str] = str, *, is_renamed: bool = False) -> None:
        """Add a drop-in. Its name must end in .conf, unless k3s renames its copy (`is_renamed`)."""
        if not (is_renamed or path.endswith(".conf")):
            self.findings += find_wrong_suffix(path, "the kubelet", ".conf")
            return
        with self.noting_faults():
            path = follow(path) if os.path.islink(path) else path
            self.drop_in_files.append(path)
            source = Source(path)
            if [document.dialect for document in source.documents] != ["kubelet"]:
                cause = "the kubelet refuses a drop-in that lacks apiVersion and kind"
                raise not_understood(path, cause, _ADD_HEADER)
            self.drop_ins += source.documents
            self.files.append(path)
            self.findings += source.findings


def read_files(paths: Sequence[str]) -> Layers:
    """Each file is recognised by its content. Nothing that a file refers to is opened."""
    layers = Layers()
    sources = []
    for path in paths:
        with layers.noting_faults():
            sources.append(Source(path, may_be_empty=len(paths) > 1 and bool(_MAY_BE_EMPTY.search(path))))
    by_file = _read_flag_files([source for source in sources if source.flag_text], layers, len(paths) == 1)
    from_k3s: list[Flag] = []
    for source in sources:
        layers.files.append(source.file)
        layers.documents += source.documents
        if source.is_kubelet_config and layers.config_file:
            layers.drop_in_files.append(source.file)
        elif source.is_kubelet_config:
            layers.config_file = source.file
        layers.findings += source.findings
        layers.flags += by_file.pop(source.file, source.kubeadm_flags or [])
        layers.loads_config |= source.kubeadm_flags is not None
        if source.process:
            layers.add_command(source.process)
        for block in source.k3s_blocks:
            if not layers.defaults:
                layers.distribution = BY_KIND["k3s"]
            with layers.noting_faults():
                from_k3s = k3s_flags(block, source.file, from_k3s)
    layers.flags[:0] = from_k3s  # k3s puts the arguments of its files before those of its command line.
    return layers


def _read_flag_files(sources: list[Source], layers: Layers, is_alone: bool) -> dict[str, list[Flag]]:
    """The flags of each file. Where a unit has a command, systemd's rules decide which variables count."""
    units = [source for source in sources if is_unit_file(source.flag_text)]
    others = [source for source in sources if source not in units]
    service, scripts, flags = Service(), Scripts(), {}
    for source in sorted(units, key=lambda unit: not unit.file.endswith(".service")):
        with layers.noting_faults():
            service.read_unit(source.flag_text, source.file, sections=("Service", ""))
    if service.commands:
        environments = [source for source in others if is_environment_file(source.flag_text)]
        others = [source for source in others if source not in environments]
        for source in sorted(environments, key=lambda source: _position_in(service, source.file)):
            service.read_environment(source.flag_text, source.file)
        with layers.noting_faults():
            flags[service.commands[-1][0].file] = _flags_of(service, layers)
    else:
        scripts.set_variables(service.environment)
    for finding in find_dropped_flags(service.dropped):
        layers.unreadable.append(attrs.evolve(finding, code="not-understood", severity="error"))

    for source in others:
        with layers.noting_faults():
            if not scripts.read(source.flag_text, source.file):
                raise not_understood(source.file, "it holds no flags for the kubelet", _GIVE_FLAGS)
    with layers.noting_faults():
        flags.update(scripts.flags_by_file())
        if units and is_alone and not flags and not layers.unreadable:
            raise not_understood(units[0].file, "it holds no flags for the kubelet", _GIVE_FLAGS)
    layers.wanted_variables.update(scripts.wanted)
    return flags


def _position_in(service: Service, file: str) -> int:
    """The position of this file among the unit's environment files. A copy is matched by its base name."""
    named = [entry.pattern for entry in service.environment_files]
    for path, paths in ((file, named), (posixpath.basename(file), list(map(posixpath.basename, named)))):
        if path in paths:
            return paths.index(path)
    return len(named)


def _flags_of(service: Service, layers: Layers) -> list[Flag]:
    command = kubelet_of(service, keep_unset=True)
    if not command:
        program = service.commands[-1][0]
        cause = f"the unit runs {quoted(program.text)}, not a kubelet"
        raise not_understood(program.file, cause, "give kubelet.service, or the kubelet's config file")
    layers.distribution = command.distribution
    layers.findings += find_service_faults(service, command)
    known = service.variables
    layers.wanted_variables.update(
        (name, word.place) for name, word in service.references.items() if name not in known
    )
    return command.flags
