"""The input that a node's kubelet gets: by its unit, or else its running process, or else known files."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable

import attrs

from kubeslice.config.commands import Command, find_command
from kubeslice.config.flags import FILE_FLAGS, flag_name
from kubeslice.config.layers import Layers, read_files
from kubeslice.config.services import find_dropped_flags, find_service_faults, kubelet_of
from kubeslice.config.settings import BY_FLAG
from kubeslice.findings import info, warning
from kubeslice.formats.service import Service
from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import is_absent
from kubeslice.inputs.k3s import read_k3s
from kubeslice.inputs.known_files import find_distribution
from kubeslice.inputs.kubelet_units import kubelet_units
from kubeslice.inputs.unit_files import UnitFiles
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import Process, find_kubelet
from kubeslice.model.distributions import Distribution


@attrs.define
class NodeKubelet:
    """What is known of the kubelet. Its arguments can hold secrets, so they are never printed whole."""

    machine: Machine
    process: Process | None
    unit: str | None = None
    is_enabled: bool = False
    service: Service = attrs.field(factory=Service, repr=False)
    command: Command | None = attrs.field(default=None, repr=False)
    """What the unit runs at its next start."""
    layers: Layers = attrs.field(factory=Layers, repr=False)
    """All of the input but `config_dir`, which a caller may replace."""
    config_dir: str | None = None
    drop_in_folder: str | None = None
    """The folder from which it reads drop-ins, by the path that the node knows. It may not exist."""
    absent: list[str] = attrs.field(factory=list)
    """The files that the kubelet is told to read, and that do not exist."""

    @property
    def has_config(self) -> bool:
        layers = self.layers
        has_flags = any(flag.name in BY_FLAG for flag in layers.flags)
        return bool(layers.defaults or layers.documents or self.config_dir or has_flags)

    @property
    def running_command(self) -> Command | None:
        if not self.process:
            return None
        file = f"{self.machine.root}/proc/{self.process.pid}/cmdline"
        return find_command([Word(text, 0, file) for text in self.process.arguments])

    @property
    def environment(self) -> dict[str, str]:
        return {name: value.text for name, value in self.service.environment.items()}

    def hide_secrets(self, message: str) -> str:
        """The kubelet's message, without the values of flags and variables that kubeslice does not read."""
        values = set(self.environment.values())
        for command in filter(None, (self.command, self.running_command)):
            for word in command.arguments:
                name, _, value = word.text.partition("=")
                if flag_name(name) not in BY_FLAG:
                    values.add(value if name.startswith("-") else word.text)
        for value in sorted(values, key=len, reverse=True):
            # Paths are needed to understand the message, and a very short value would match ordinary words.
            if len(value) > 5 and not value.startswith("/"):
                message = message.replace(value, "***")
        return message


def find_node_kubelet(machine: Machine, *, skip_own_drop_in: bool = False) -> NodeKubelet | None:
    """None if the machine shows no sign of a kubelet. Faults are noted in `layers`, and never raised."""
    units, process = UnitFiles(machine), find_kubelet(machine)
    kubelet = NodeKubelet(machine, process, layers=Layers(skips_own_drop_in=skip_own_drop_in))
    names = kubelet_units(units, process)
    # A kubelet that runs in some other unit, or in a login session, was not started by any of these.
    if names and (not process or process.unit in (None, names[0])):
        kubelet.unit, kubelet.is_enabled = names[0], units.is_enabled(names[0])
        with kubelet.layers.noting_faults():
            _read_unit(kubelet, units, names[0])

    command, running = kubelet.command, kubelet.running_command
    is_invalid = any(fault.code != "unreadable" for fault in kubelet.layers.unreadable)
    if command and command.is_certain:
        _follow_command(kubelet, command)
    elif running and running.kind == "kubelet" and running.arguments and not is_invalid:
        _follow_process(kubelet, running)
    elif command and command.option("config"):
        _follow_command(kubelet, command)
        _warn_of_unknown_flags(kubelet)
    else:
        layout = find_distribution(machine, running.kind if running and running.kind != "kubelet" else None)
        if layout:
            _follow_layout(kubelet, layout)
        if kubelet.unit and not kubelet.layers.unreadable and kubelet.layers.distribution.kind == "kubelet":
            _warn_of_unknown_flags(kubelet)
        if not (layout or kubelet.unit or process):
            return None
    kubelet.layers.flags = [flag for flag in kubelet.layers.flags if flag.name not in FILE_FLAGS]
    return kubelet


def _read_unit(kubelet: NodeKubelet, units: UnitFiles, name: str) -> None:
    service, files, absent = units.read_service(name)
    kubelet.service, kubelet.absent = service, absent
    kubelet.layers.files += files
    kubelet.layers.findings += find_dropped_flags(service.dropped)
    if command := kubelet_of(service, keep_unset=bool(absent)):
        kubelet.layers.findings += find_service_faults(service, command)
        # An absent environment file may be written at boot, so the flags that depend on it are unknown.
        known = [word for word in command.arguments if not (absent and "${" in word.text)]
        is_wrapper = command.kind == "kubelet" and _is_wrapper_script(command.program, kubelet.machine)
        kubelet.command = command._replace(arguments=known, is_certain=command.is_certain and not is_wrapper)


def _is_wrapper_script(program: str, machine: Machine) -> bool:
    if posixpath.basename(program) == "kubelet":
        return False
    try:
        with open(machine.locate(program), "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return True


def _follow_command(kubelet: NodeKubelet, command: Command) -> None:
    machine = kubelet.machine
    if command.kind == "kubelet":
        folder = kubelet.service.settings.get("WorkingDirectory", ["/"])[-1].removeprefix("-")
        kubelet.layers.add_command(command)
        _add_files(kubelet, command, lambda path: machine.locate(posixpath.join("/", folder, path)))
        if drop_ins := command.option("config-dir"):
            kubelet.drop_in_folder = posixpath.normpath(posixpath.join("/", folder, drop_ins))
    elif command.distribution.takes_kubelet_arg:
        kubelet.drop_in_folder = read_k3s(command, kubelet.environment, machine, kubelet.layers)
    elif layout := find_distribution(machine, command.kind):
        _follow_layout(kubelet, layout)
        kubelet.layers.add_command(command)


def _follow_process(kubelet: NodeKubelet, running: Command) -> None:
    source = running.arguments[0].file
    folder = posixpath.dirname(source)

    def locate(path: str) -> str:
        """A kubelet in a container has a root folder of its own."""
        own, seen = kubelet.machine.locate(path), f"{folder}/root{path}"
        if not path.startswith("/"):
            return f"{folder}/cwd/{path}"
        return seen if is_absent(own) and os.path.exists(seen) else own

    unread = (
        info("part-not-read", f"{fault.message}, so the running kubelet's flags were read instead", fault.fix)
        for fault in kubelet.layers.unreadable
    )
    skips = kubelet.layers.skips_own_drop_in
    kubelet.layers = Layers(files=[source], findings=list(unread), skips_own_drop_in=skips)
    kubelet.absent = []
    kubelet.layers.add_command(running)
    _add_files(kubelet, running, locate)


def _follow_layout(kubelet: NodeKubelet, layout: Distribution) -> None:
    machine, layers = kubelet.machine, kubelet.layers
    if layout.takes_kubelet_arg:
        read_k3s(Command(layout.kind, layout.kind), {}, machine, layers)
        return
    read = read_files([machine.locate(path) for path in layout.flag_files])
    layers.distribution = layout
    layers.flags += read.flags
    layers.files += read.files
    layers.unreadable += read.unreadable
    usual = {"config": layout.config, "config-dir": layout.config_dir}
    paths = {name: path for name, path in usual.items() if path and not is_absent(machine.locate(path))}
    paths.update((flag.name, flag.value) for flag in read.flags if flag.name in FILE_FLAGS)
    words = [Word(f"--{name}={path}") for name, path in paths.items()]
    _add_files(kubelet, Command(layout.kind, layout.kind, words, is_certain=False), machine.locate)


def _add_files(kubelet: NodeKubelet, command: Command, locate: Callable[[str], str]) -> None:
    """Follow --config and --config-dir. They are looked up alone, since another flag may be broken."""
    config, folder = (locate(path) if (path := command.option(name)) else None for name in FILE_FLAGS)
    absent = [path for path in (config, folder) if path and is_absent(path)]
    kubelet.absent += absent
    kubelet.layers.loads_config = bool(config)
    if config and config not in absent:
        kubelet.layers.add_config(config, needs_header=command.is_certain)
    kubelet.config_dir = None if folder in absent else folder


def _warn_of_unknown_flags(kubelet: NodeKubelet) -> None:
    cause = f"{kubelet.unit} starts the kubelet through a script, so not all of its flags are known"
    fix = "run this again while the kubelet runs, or name its files with --config"
    kubelet.layers.findings.append(warning("part-not-read", cause, fix, kubelet.unit or ""))
