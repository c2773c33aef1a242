"""`install` and `uninstall`: change the files, reload systemd, and say which restarts are due."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from kubeslice.boot import units
from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.program import find_program
from kubeslice.boot.recording import find_dropped_options, resolve_record, to_record
from kubeslice.boot.reload import Placement, reload
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, errors_in, info, quoted
from kubeslice.inputs.arguments import Inputs, StrPath
from kubeslice.inputs.kubelet_units import kubelet_units
from kubeslice.inputs.record import RECORDED_INPUT, format_record
from kubeslice.inputs.unit_files import UnitFiles
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import find_kubelet
from kubeslice.model.daemons import DAEMONS, WHY_NOT_MOVED, may_be_moved


@attrs.frozen(kw_only=True)
class InstallReport:
    """The result of `install` or `uninstall`."""

    changes: tuple[FileChange, ...]
    restarts_due: tuple[str, ...]
    """The units that have to be restarted before the files take effect. kubeslice restarts none."""
    files: tuple[str, ...]
    """The config files that were read."""
    findings: tuple[Finding, ...]

    @property
    def changed(self) -> bool:
        """Whether any file was changed, or would be in a dry run."""
        return bool(self.changes)

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The errors among `findings`: the files are in place, but systemd was not told."""
        return errors_in(self.findings)


async def install(
    *paths: str | os.PathLike[str],
    config_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    preset: str | None = None,
    protect: bool | Literal["memory", "full"] = False,
    capacity: Mapping[str, object] | None = None,
    services: Sequence[str] = (),
    timer: bool = False,
    executable: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> InstallReport:
    """Run `apply` at every boot, and put the kubelet, the runtime and `services` in the kube-reserved slice.

    The input is that of `load_config`. With `paths`, the arguments replace the earlier installation; without,
    they add to it. `timer` runs `check` every 15 minutes. With `root`, the files go into the image in that
    folder, and no systemd is contacted.
    """
    typed = Inputs.from_python(paths, config_dir, flags, capacity=capacity, protect=protect, preset=preset)
    installed = Installation(_parse_root(root))
    if isinstance(services, str):
        raise InputError(error("bad-value", "services is a string", f"pass a list: [{quoted(services)}]"))
    node = _read_traits(Machine.at(installed.root))
    names = [*DAEMONS, *node.kubelet_units, *map(units.parse_service, services)]
    if not typed.files:
        names, timer = [*names, *installed.services], timer or installed.has_timer
    record = to_record(typed, installed)
    desired, findings = resolve_record(record, installed.root, is_image=root is not None)
    findings += find_dropped_options(installed, record, names, timer=timer)

    # This machine's own kubeslice is seldom the image's, so an image keeps the program that it has.
    if root is not None and not typed.files and installed.command[1:2] == ["apply"]:
        executable = executable or installed.command[0]
    command, about_program = find_program(executable, installed.root)
    findings += about_program

    home = desired.settings.kube.slice
    placed = {name: home if may_be_moved(name) else None for name in names}
    for name in (name for name, place in placed.items() if not place):
        cause = f"{name} is ordered after the boot unit, but is not moved into {home}"
        findings.append(info("daemon-outside-slice", cause, WHY_NOT_MOVED, name))
    wanted = {
        RECORDED_INPUT: format_record(record),
        **units.render(command, placed, node._replace(protection=record.protect), timer=timer),
    }
    released = {name: former for name, former in installed.services.items() if not placed.get(name)}
    placement = Placement(installed.changes_to(wanted), placed, released, timer)
    if not dry_run:
        installed.carry_out(placement.changes, wanted)
    return await _finish(placement, desired.files, findings, is_image=root is not None, dry_run=dry_run)


async def uninstall(root: str | os.PathLike[str] | None = None, dry_run: bool = False) -> InstallReport:
    """Delete the files that `install` wrote. The slices stay until `Node.remove` or a reboot."""
    installed = Installation(_parse_root(root))
    placement, findings = Placement(installed.changes_to({}), {}, installed.services), installed.left_alone()
    if not dry_run:
        installed.carry_out(placement.changes, {})
    return await _finish(placement, (), findings, is_image=root is not None, dry_run=dry_run)


def _read_traits(machine: Machine) -> units.NodeTraits:
    files = UnitFiles(machine)
    # systemd accepts odd names, but only those that could be given as --service become a folder's name.
    names = filter(units.is_service, kubelet_units(files, find_kubelet(machine)))
    return units.NodeTraits(list(names), files.systemd_version())


def _parse_root(root: StrPath | None) -> Path:
    if root == "":  # An unset variable in a build script must not mean the build machine.
        raise InputError(error("bad-value", "--root is empty", "name the image's folder, or leave it out"))
    return Path("/" if root is None else Machine.at(root).root or "/")


async def _finish(
    placement: Placement,
    files: tuple[str, ...],
    findings: Sequence[Finding],
    *,
    is_image: bool,
    dry_run: bool,
) -> InstallReport:
    due, obstacles = ([], []) if is_image else await reload(placement, dry_run=dry_run)
    return InstallReport(
        changes=tuple(placement.changes),
        restarts_due=tuple(due),
        files=files,
        findings=(*findings, *obstacles),
    )
