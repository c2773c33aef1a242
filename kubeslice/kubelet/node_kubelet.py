"""The input that a node's kubelet gets: by its unit, or else its running process, or else known files."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from string import Template

import attrs

from kubeslice.config.commands import KubeletCommand, find_command
from kubeslice.config.flags import FILE_FLAGS, flag_name
from kubeslice.config.layers import Layers, read_files
from kubeslice.config.services import (
    find_dropped_flags,
    find_misspelt_directives,
    find_service_faults,
    kubelet_of,
)
from kubeslice.config.settings import BY_FLAG
from kubeslice.config.typos import find_wrong_suffix
from kubeslice.findings import info, warning
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import is_absent, read_verbatim
from kubeslice.formats.yaml_json import LocatedMap
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import Process, find_kubelet
from kubeslice.kubelet.k3s import read_k3s
from kubeslice.kubelet.known_files import find_distribution
from kubeslice.kubelet.unit_files import UnitFiles, kubelet_units
from kubeslice.model.daemons import CONTAINERD, CRIO, DOCKER, KUBELET, RUNTIMES
from kubeslice.model.distributions import Distribution
from kubeslice.model.installed_files import COPIED_VARIABLE, KUBELET_DROP_IN, KUBELET_FOLDER, START_DROP_IN


@attrs.frozen
class NodeKubelet:
    """What is known of the kubelet. Its arguments can hold secrets, so they are never printed whole."""

    machine: Machine
    process: Process | None
    unit: str | None = None
    units: Sequence[str] = ()
    """Every service that holds a kubelet, such as both of k3s's. `unit` is the first."""
    is_enabled: bool = False
    service: Service = attrs.field(factory=Service, repr=False)
    """The unit as its own files have it, without the flags that kubeslice adds."""
    command: KubeletCommand | None = attrs.field(default=None, repr=False)
    """What the unit runs at its next start."""
    layers: Layers = attrs.field(factory=Layers, repr=False)
    drop_in_folder: str | None = None
    """The kubelet's folder of drop-ins, by the path that the node knows. It may not exist."""
    absent: tuple[str, ...] = ()
    """The files that the kubelet is told to read, and that do not exist."""
    planned_files: Mapping[str, str] = {}
    """The text of kubeslice's drop-in, which may not be written yet, by the path that the node knows."""
    added_flags: Sequence[str] = ()
    """The flags at the end of `command` that are kubeslice's."""

    @property
    def has_config(self) -> bool:
        layers = self.layers
        has_flags = any(flag.name in BY_FLAG for flag in layers.flags)
        return bool(layers.defaults or layers.documents or layers.has_config_dir or has_flags)

    @property
    def running_command(self) -> KubeletCommand | None:
        return _command_of(self.process, self.machine)

    def given(self, key: str, flag: str = "") -> Word | None:
        """The last value of a setting that kubeslice does not compute with. Dots in `key` lead into maps."""
        for option in reversed(self.layers.flags):
            if option.name == flag:
                return Word(option.value, 0, option.origin)
        *parents, name = key.split(".")
        for document in reversed([*self.layers.documents, *self.layers.drop_ins]):
            block: object = document.block
            for parent in parents:
                block = block.get(parent) if isinstance(block, LocatedMap) else None
            if isinstance(block, LocatedMap) and name in block:
                value = block[name]
                return None if value is None else Word(str(value), block.lines.get(name, 0), document.file)
        return None

    def k3s_option(self, name: str) -> Word | None:
        """The last value of an option of the program that holds the kubelet, such as k3s."""
        for word in reversed(self.command.arguments if self.command and self.layers.defaults else ()):
            if word.text.partition("=")[0] == f"--{name}":
                return word._replace(text=word.text.partition("=")[2] or "true")
        blocks = [document for document in self.layers.k3s_configs if name in document.block]
        return next(
            (Word(str(block[name]), block.lines.get(name, 0), file) for block, file, _ in blocks[::-1]), None
        )

    @property
    def runtimes(self) -> tuple[str, ...] | None:
        """The machine's runtime services that serve this kubelet. None if its endpoint does not tell."""
        name = "container-runtime-endpoint"
        given = self.given("containerRuntimeEndpoint", name) or self.k3s_option(name)
        endpoint = given.text if given else ""
        if "dockerd" in endpoint or is_true(self.k3s_option("docker")):
            return (DOCKER,)
        if "crio" in endpoint:
            return (CRIO,)
        if re.fullmatch(r"(unix://)?(/var)?/run/containerd/containerd\.sock", endpoint):
            return (CONTAINERD,)
        return () if self.layers.distribution.has_own_runtime else None

    def uses_runtime(self, unit: str | None) -> bool:
        """Whether a runtime that runs in this unit may be the kubelet's."""
        if unit in RUNTIMES:
            return unit in ((CONTAINERD, CRIO) if self.runtimes is None else self.runtimes)
        return not self.runtimes

    def hide_secrets(self, message: str) -> str:
        """The kubelet's message, without the values of flags and variables that kubeslice does not read."""
        from kubeslice.kubelet.secrets import hide_secrets  # A healthy node has no message to repeat.

        return hide_secrets(message, self._named_values(), self.machine)

    def _named_values(self) -> Iterator[tuple[str, str]]:
        commands = filter(None, (self.command, self.running_command))
        lines = [[word.text for word in command.arguments] for command in commands]
        for name, variable in self.service.environment.items():
            if variable.text.startswith("-"):
                lines.append(variable.text.split())
            else:
                yield name, variable.text
        lines.append([f"--{flag.name}={flag.value}" for flag in self.layers.flags])
        for words in lines:
            for before, word in zip(["", *words], words):
                name, _, value = word.partition("=") if word.startswith("-") else (before, "", word)
                if flag_name(name) not in BY_FLAG:
                    yield name, value
        for block, *_ in (*self.layers.documents, *self.layers.drop_ins, *self.layers.k3s_configs):
            yield from ((key, text) for key in block if _is_private(key) for text in _texts_in(block[key]))


def is_true(value: Word | None) -> bool:
    """A flag that stands alone has an empty value, and is true."""
    return value is not None and value.text.lower() in ("", "1", "t", "true")


def _is_private(key: str) -> bool:
    return bool(re.search(r"(?i)token|secret|password|-key$|URL|datastore|vpn-auth", key))


def _texts_in(value: object) -> Iterator[str]:
    """The strings in a value, down to a map of lists. HTTP headers are the deepest secret in a config."""
    for inner in value.values() if isinstance(value, dict) else [value]:
        yield from (text for text in (inner if isinstance(inner, list) else [inner]) if isinstance(text, str))


def find_node_kubelet(
    machine: Machine, units: UnitFiles | None = None, start_command: Sequence[str] = ()
) -> NodeKubelet | None:
    """The kubelet without kubeslice's settings, or None. Faults are noted in `layers`, and never raised.

    `start_command` is the command that systemd is about to run. It wins over the unit files.
    """
    return _Search(machine, start_command).run(units or UnitFiles(machine))


def _command_of(process: Process | None, machine: Machine) -> KubeletCommand | None:
    if not process:
        return None
    file = f"{machine.root}/proc/{process.pid}/cmdline"
    return find_command([Word(text, 0, file) for text in process.arguments])


class _Search:
    """Collects the parts of a `NodeKubelet`."""

    def __init__(self, machine: Machine, start_command: Sequence[str]) -> None:
        self.machine, self.start_command = machine, start_command
        self.service, self.layers = Service(), Layers()
        self.command: KubeletCommand | None = None
        self.drop_in_folder: str | None = None
        self.absent: list[str] = []

    def run(self, units: UnitFiles) -> NodeKubelet | None:
        process = find_kubelet(self.machine)
        names = kubelet_units(units, process)
        # A kubelet that runs in some other unit, or in a login session, was not started by any of these.
        unit = names[0] if names and (not process or process.unit in (None, names[0])) else None
        if unit:
            with self.layers.noting_faults():
                self._read_unit(units, unit)
        if not (self._follow_best_source(unit, _command_of(process, self.machine)) or unit or process):
            return None
        self.layers.flags = [flag for flag in self.layers.flags if flag.name not in FILE_FLAGS]
        return NodeKubelet(
            machine=self.machine,
            process=process,
            unit=unit,
            units=names,
            is_enabled=bool(unit and units.is_enabled(unit)),
            service=self.service,
            command=self.command,
            layers=self.layers.without(lambda file: posixpath.basename(file) == KUBELET_DROP_IN),
            drop_in_folder=self.drop_in_folder,
            # kubeslice makes its folder before the kubelet starts.
            absent=tuple(path for path in self.absent if not path.rstrip("/").endswith(KUBELET_FOLDER)),
        )

    def _follow_best_source(self, unit: str | None, running: KubeletCommand | None) -> bool:
        """Returns whether there was any source."""
        command = self.command
        is_invalid = any(fault.code != "unreadable" for fault in self.layers.unreadable)
        if command and command.is_certain:
            self._follow_command(command)
        elif running and running.kind == "kubelet" and running.arguments and not is_invalid:
            self._follow_process(running)
        elif unit and command and command.option("config"):
            self._follow_command(command)
            self._warn_of_unknown_flags(unit)
        else:
            kind = running.kind if running and running.kind != "kubelet" else None
            if distribution := find_distribution(self.machine, kind):
                self._follow_distribution(distribution)
            # A distribution with a unit of its own, such as a snap, has all its flags in the known files.
            is_known = unit in self.layers.distribution.units and unit != KUBELET
            if (
                unit
                and not (self.layers.unreadable or is_known)
                and self.layers.distribution.kind == "kubelet"
            ):
                self._warn_of_unknown_flags(unit)
            return bool(distribution)
        return True

    def _read_unit(self, units: UnitFiles, name: str) -> None:
        self.service, files, self.absent = units.read_service(name, without=[START_DROP_IN, COPIED_VARIABLE])
        self.layers.files += files
        self.layers.findings += find_dropped_flags(self.service.dropped)
        for path in filter(None, (units.fragment(name), *units.drop_ins(name))):
            self.layers.findings += find_misspelt_directives(read_verbatim(path), path)
        for path in units.beside_drop_ins(name):
            self.layers.findings += find_wrong_suffix(path, "systemd", ".conf")
        service = self.service.running(self.start_command) if self.start_command else self.service
        if command := kubelet_of(service, keep_unset=bool(self.absent)):
            self.layers.findings += find_service_faults(self.service, command)
            # An absent environment file may be written at boot, so the flags that depend on it are unknown.
            known = [word for word in command.arguments if not (self.absent and "${" in word.text)]
            is_wrapper = command.kind == "kubelet" and _is_wrapper_script(command.program, self.machine)
            self.command = command._replace(arguments=known, is_certain=command.is_certain and not is_wrapper)

    def _follow_command(self, command: KubeletCommand) -> None:
        machine = self.machine
        if command.kind == "kubelet":
            folder = self.service.settings.get("WorkingDirectory", ["/"])[-1].removeprefix("-")
            self.layers.add_command(command)
            self._add_files(command, lambda path: machine.locate(posixpath.join("/", folder, path)))
            if drop_ins := command.option("config-dir"):
                self.drop_in_folder = posixpath.normpath(posixpath.join("/", folder, drop_ins))
        elif command.distribution.takes_kubelet_arg:
            environment = {name: value.text for name, value in self.service.environment.items()}
            self.drop_in_folder = read_k3s(command, environment, machine, self.layers)
        elif distribution := find_distribution(machine, command.kind):
            self.layers.add_command(command)
            self._follow_distribution(distribution)

    def _follow_process(self, running: KubeletCommand) -> None:
        source = running.arguments[0].file
        folder = posixpath.dirname(source)

        def locate(path: str) -> str:
            """A kubelet in a container has a root folder of its own."""
            on_node, in_container = self.machine.locate(path), f"{folder}/root{path}"
            if not path.startswith("/"):
                return f"{folder}/cwd/{path}"
            return in_container if is_absent(on_node) and os.path.exists(in_container) else on_node

        instead = "so the running kubelet's flags were read instead"
        unread = [
            info("part-not-read", f"{fault.message}, {instead}", fault.fix)
            for fault in self.layers.unreadable
        ]
        self.layers, self.absent = Layers(files=[source], findings=unread), []
        self.layers.add_command(running)
        self._add_files(running, locate)

    def _follow_distribution(self, distribution: Distribution) -> None:
        machine, layers, kind = self.machine, self.layers, distribution.kind
        if distribution.takes_kubelet_arg:
            read_k3s(KubeletCommand(kind, kind), {}, machine, layers)
            return
        read = read_files([machine.locate(path) for path in distribution.flag_files])
        layers.distribution = distribution
        filled = (
            flag._replace(value=Template(flag.value).safe_substitute(distribution.variables))
            for flag in read.flags
        )
        layers.flags[:0] = filled  # Flags that a launcher such as k0s passes on come last, and win.
        layers.files += read.files
        layers.unreadable += read.unreadable
        usual = {"config": distribution.config, "config-dir": distribution.config_dir}
        paths = {name: path for name, path in usual.items() if path and not is_absent(machine.locate(path))}
        paths.update((flag.name, flag.value) for flag in layers.flags if flag.name in FILE_FLAGS)
        words = [Word(f"--{name}={path}") for name, path in paths.items()]
        self._add_files(KubeletCommand(kind, kind, words, is_certain=False), machine.locate)

    def _add_files(self, command: KubeletCommand, locate: Callable[[str], str]) -> None:
        """Follow --config and --config-dir. They are looked up alone, since another flag may be broken."""
        config, folder = (locate(path) if (path := command.option(name)) else None for name in FILE_FLAGS)
        absent = [path for path in (config, folder) if path and is_absent(path)]
        self.absent += absent
        self.layers.loads_config = bool(config)
        if config and config not in absent:
            self.layers.add_config(config, needs_header=command.is_certain)
        if folder and folder not in absent:
            self.layers.add_config_dir(folder, self.machine.follow)

    def _warn_of_unknown_flags(self, unit: str) -> None:
        cause = (
            f"{unit} starts the kubelet through a script or a container, so not all of its flags are known"
        )
        fix = "run this again while the kubelet runs, or name its files with --config"
        self.layers.findings.append(warning("part-not-read", cause, fix, unit))


def _is_wrapper_script(program: str, machine: Machine) -> bool:
    if posixpath.basename(program) == "kubelet":
        return False
    try:
        if not os.path.isfile(place := machine.locate(program)):
            return True
        with open(place, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return True
