"""The files of an installation, made from the shipped units."""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Union

import attrs

from kubeslice.boot.record import Record
from kubeslice.errors import bad_argument
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.formats.unit_file import UnitSyntaxError, last_value, split_value
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.floors import Floors, daemons_in
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    MARK,
    SERVICE_DROP_IN,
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

_WARNS_OF_CPU_ACCOUNTING = 258  # This version of systemd dropped the setting, and logs each use of it.
_HEADER = f"{MARK} Edits are lost: use `systemctl edit` instead.\n"
_SERVICE = re.compile(r"[A-Za-z0-9][\w:.\\-]{0,119}(@[\w:.\\-]{0,120})?\.service", re.ASCII)
_OTHER_UNIT = re.compile(r".*\.(socket|target|timer|slice|scope|mount|automount|swap|path|device)")


class Link(NamedTuple):
    target: str


class Private(NamedTuple):
    """The text of a file that only root may read."""

    text: str

    def __str__(self) -> str:
        return self.text


Content = Union[str, bytes, Link, Private]


class NodeTraits(NamedTuple):
    """What the drop-ins have to suit."""

    kubelet_units: Sequence[str]
    systemd_version: int | None
    protection: Protection
    floors: Floors | None
    """None where the kernel has no memory floors, as on cgroup v1."""


def render(record: Record, services: Mapping[str, SliceName | None], node: NodeTraits) -> dict[str, Content]:
    """Each file's content by its path on the node. A file comes after those that it refers to."""
    start = " ".join(map(exec_word, record.program))
    units = (BOOT_UNIT, CHECK_UNIT, TIMER) if record.timer else (BOOT_UNIT,)
    texts = {unit: _shipped(unit) for unit in units}
    if record.timer and record.textfile:
        option = f"--textfile {exec_word(record.textfile, 'choose a plainer path for --textfile')}"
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


def drop_in_path(service: str) -> str:
    return f"{UNIT_DIR}/{service}.d/{SERVICE_DROP_IN}"


def completed_from_units(record: Record, files: Mapping[str, Content]) -> Record:
    """Fill in the fields that a record before version 4 lacks, by reading the installed units."""
    boot, check = (_command_of(str(files.get(f"{UNIT_DIR}/{unit}", ""))) for unit in (BOOT_UNIT, CHECK_UNIT))
    return attrs.evolve(
        record,
        program=tuple(boot[:-2]),  # The last two words are `apply --keep-going`.
        services=tuple(name for name in services_of(files) if name not in DAEMONS),
        timer=f"{UNIT_DIR}/{TIMER}" in files,
        textfile=check[-1] if check[-2:-1] == ["--textfile"] else None,
    )


def _command_of(unit_text: str) -> list[str]:
    """A damaged unit has no command, so that it can be replaced."""
    start = (last_value(unit_text, "ExecStart") or "").replace("%%", "%")
    try:
        return [word.text for word in split_value(Word(start), "ExecStart")]
    except UnitSyntaxError:
        return []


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


def exec_word(word: str, fix: str = "link it to /usr/local/bin, and give that as --executable") -> str:
    escaped = plain_word(word, fix).replace("%", "%%")
    return f'"{escaped}"' if " " in escaped else escaped


def plain_word(word: str, fix: str) -> str:
    # systemd has no escape for these in a program's path: it refuses the unit, or expands a variable.
    if not word.isprintable() or re.search(r"""["'\\$]""", word):
        cause = f"a unit cannot name {quoted(word)}: it has a quote, a backslash, a $ or a control character"
        raise bad_argument(cause, fix)
    return word
