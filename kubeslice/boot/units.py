"""The files of an installation, made from the shipped units."""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Union

from kubeslice.errors import bad_argument
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.formats.unit_file import UnitSyntaxError, last_value, split_value
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.floors import Floors, daemons_in
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    KUBELET_FOLDER,
    MARK,
    RUNTIME_UNIT_DIR,
    SERVICE_DROP_IN,
    START_DROP_IN,
    UNIT_DIR,
)
from kubeslice.model.names import SliceName
from kubeslice.model.protection import MEBIBYTE, OOMD_SETTING, OOMD_SETTING_SINCE, Protection

CHECK_UNIT = "kubeslice-check.service"
TIMER = "kubeslice-check.timer"
PROGRAM_COPY = "/var/lib/kubeslice/kubeslice.pyz"
LINKS = {
    BOOT_UNIT: f"{UNIT_DIR}/multi-user.target.wants/{BOOT_UNIT}",
    TIMER: f"{UNIT_DIR}/timers.target.wants/{TIMER}",
}
KUBELET_HEADER = f"{MARK} It is written anew before each start of the kubelet.\n"

_WARNS_OF_CPU_ACCOUNTING = 258  # This version of systemd dropped the setting, and logs each use of it.
_HEADER = f"{MARK} Edits are lost: use `systemctl edit` instead.\n"
_SERVICE = re.compile(r"[A-Za-z0-9][\w:.\\-]{0,119}(@[\w:.\\-]{0,120})?\.service", re.ASCII)
_OTHER_UNIT = re.compile(r".*\.(socket|target|timer|slice|scope|mount|automount|swap|path|device)")


class Link(NamedTuple):
    target: str


class Private(NamedTuple):
    """The text of a file that only root may read."""

    text: str


Content = Union[str, bytes, Link, Private]


class NodeTraits(NamedTuple):
    """What the drop-ins have to suit."""

    kubelet_units: Sequence[str]
    systemd_version: int | None
    protection: Protection
    floors: Floors | None
    """None where the kernel has none, as on cgroup v1."""


class Timer(NamedTuple):
    textfile: str | None = None
    """The file to which its `check` writes metrics."""


def render(
    command: Sequence[str], services: Mapping[str, SliceName | None], node: NodeTraits, timer: Timer | None
) -> dict[str, Content]:
    """Each file's content by its path on the node. A file comes after those that it refers to."""
    start = " ".join(map(_exec_word, command))
    units = (BOOT_UNIT, CHECK_UNIT, TIMER) if timer else (BOOT_UNIT,)
    texts = {unit: _shipped(unit) for unit in units}
    if timer and timer.textfile:
        option = f"--textfile {_exec_word(timer.textfile, 'choose a plainer path for --textfile')}"
        texts[CHECK_UNIT] = texts[CHECK_UNIT].replace("=kubeslice check\n", f"=kubeslice check {option}\n")
    files: dict[str, Content] = {
        f"{UNIT_DIR}/{unit}": re.sub(
            r"(?m)^(ExecStart=-?)kubeslice ", lambda line: f"{line[1]}{start} ", text
        )
        for unit, text in texts.items()
    }
    files.update((drop_in_path(service), _drop_in(service, home, node)) for service, home in services.items())
    files.update((LINKS[unit], Link(f"{UNIT_DIR}/{unit}")) for unit in units if unit in LINKS)
    return files


def _drop_in(service: str, home: SliceName | None, node: NodeTraits) -> str:
    text = _shipped(SERVICE_DROP_IN).replace(
        "Slice=podruntime.slice\n", f"Slice={home.unit}\n" if home else ""
    )
    if service in node.kubelet_units and service not in DAEMONS:
        # The boot unit's Before= names only the usual daemons.
        wants = f"Wants={BOOT_UNIT}\n"
        text = text.replace(
            wants, f"{wants}# This service holds the kubelet, so it does wait.\nAfter={BOOT_UNIT}\n"
        )
    if (node.systemd_version or 0) >= _WARNS_OF_CPU_ACCOUNTING:
        text = text.replace("CPUAccounting=yes\n", "")
    if node.protection:
        is_known = (node.systemd_version or OOMD_SETTING_SINCE) >= OOMD_SETTING_SINCE
        text += f"{OOMD_SETTING}\n" if is_known else f"# A newer systemd would get {OOMD_SETTING} here.\n"
    if node.protection and node.floors:
        daemons = daemons_in(service, holds_kubelet=service in node.kubelet_units)
        hard, soft = (amount // MEBIBYTE for amount in node.floors.of(daemons))
        text += f"# The floors of the slice bound these two.\nMemoryMin={hard}M\nMemoryLow={soft}M\n"
        text += "MemorySwapMax=0\n"
    return text


def command_copy(command_line: str, flags: Sequence[str]) -> str:
    """The added flags stand on lines of their own, by which `NodeKubelet` tells them from the unit's."""
    lines = [
        "[Service]",
        "ExecStart=",
        " \\\n    ".join([f"ExecStart={command_line}", *map(_flag_word, flags)]),
    ]
    if f"--config-dir={KUBELET_FOLDER}" in flags:
        lines.append("# The kubelet exits if that folder is missing, so systemd makes it.")
        lines.append(f"ConfigurationDirectory={KUBELET_FOLDER.removeprefix('/etc/')}")
    return KUBELET_HEADER + "".join(f"{line}\n" for line in lines)


def command_copy_path(service: str) -> str:
    return f"{RUNTIME_UNIT_DIR}/{service}.d/{START_DROP_IN}"


def _flag_word(flag: str) -> str:
    return _exec_word(flag, "give that setting a plainer value")


def drop_in_path(service: str, name: str = SERVICE_DROP_IN) -> str:
    return f"{UNIT_DIR}/{service}.d/{name}"


def command_of(unit_text: str) -> list[str]:
    """The command line in a unit that `render` made. A damaged unit has none, so that it can be replaced."""
    start = (last_value(unit_text, "ExecStart") or "").replace("%%", "%")
    try:
        return [word.text for word in split_value(Word(start), "ExecStart")]
    except UnitSyntaxError:
        return []


def timer_of(files: Mapping[str, Content]) -> Timer | None:
    """The timer among files that `render` made."""
    if f"{UNIT_DIR}/{TIMER}" not in files:
        return None
    check = command_of(str(files.get(f"{UNIT_DIR}/{CHECK_UNIT}", "")))
    return Timer(check[-1] if check[-2:-1] == ["--textfile"] else None)


def services_of(files: Mapping[str, Content]) -> dict[str, SliceName | None]:
    """The slice that each service's drop-in names, among files that `render` made."""
    return {
        Path(path).parent.stem: _slice_of(str(text))
        for path, text in files.items()
        if path.endswith(SERVICE_DROP_IN)
    }


def _slice_of(drop_in_text: str) -> SliceName | None:
    unit = last_value(drop_in_text, "Slice")
    return SliceName.of_unit(unit) if unit else None


def is_protected(drop_in_text: str) -> bool:
    return OOMD_SETTING in drop_in_text


def is_service(name: str) -> bool:
    return bool(_SERVICE.fullmatch(name)) and name not in (BOOT_UNIT, CHECK_UNIT)


def parse_service(text: str) -> str:
    name = text if text.endswith(".service") else f"{text}.service"
    if not is_service(name) or _OTHER_UNIT.fullmatch(text):
        cause = f"--service: {quoted(text)} is not the name of a daemon's service"
        raise bad_argument(cause, "write it like iscsid.service, or ceph-osd@.service")
    return name


def parse_textfile(path: str) -> str:
    """Requiring .prom also keeps a mistyped path from replacing a config file or a device."""
    if not path.endswith(".prom"):
        cause = f"--textfile: {quoted(path)} does not end in .prom, so node_exporter would not read it"
        fix = "name a file such as kubeslice.prom in the collector's folder"
        raise bad_argument(cause, fix)
    return path


def patterns_of(services: Iterable[str]) -> list[str]:
    """A template stands for all of its instances."""
    return [service.replace("@.", "@*.") for service in services]


def _shipped(name: str) -> str:
    """A wheel has the units inside the package, and a checkout has them beside it."""
    in_package = importlib.resources.files("kubeslice") / "units" / name
    file = in_package if in_package.is_file() else Path(__file__).parents[2] / "units" / name
    return _HEADER + file.read_text(encoding="utf-8")


def _exec_word(word: str, fix: str = "link it to /usr/local/bin, and give that as --executable") -> str:
    # systemd has no escape for these in a program's path: it refuses the unit, or expands a variable.
    if not word.isprintable() or re.search(r"""["'\\$]""", word):
        cause = f"a unit cannot name {quoted(word)}: it has a quote, a backslash, a $ or a control character"
        raise bad_argument(cause, fix)
    escaped = word.replace("%", "%%")
    return f'"{escaped}"' if " " in escaped else escaped
