"""`install` and `uninstall`: change the files, reload systemd, and say which restarts are due."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from kubeslice.boot import units
from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.kubelet_route import find_route, folder_without_kubeslice
from kubeslice.config.settings import OWN_DROP_IN
from kubeslice.errors import bad_argument
from kubeslice.findings import Finding, errors_in, info, quoted
from kubeslice.inputs.arguments import Inputs, StrPath
from kubeslice.inputs.kubelet_units import kubelet_units
from kubeslice.inputs.node_kubelet import NodeKubelet, find_node_kubelet
from kubeslice.inputs.record import RECORDED_INPUT, format_record
from kubeslice.inputs.unit_files import UnitFiles
from kubeslice.installer.configure_kubelet import KubeletChange, configure, needs_restart, withdraw
from kubeslice.installer.program import find_program
from kubeslice.installer.recording import (
    find_dropped_options,
    on_node,
    resolve_record,
    to_record,
    with_kubelet_drop_in,
)
from kubeslice.installer.reload import Placement, reload
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.processes import find_kubelet
from kubeslice.model.daemons import DAEMONS, WHY_NOT_MOVED
from kubeslice.model.distributions import may_be_moved
from kubeslice.model.names import SliceName
from kubeslice.model.plan import Allocatable


@attrs.frozen(kw_only=True)
class InstallReport:
    """The result of `install` or `uninstall`."""

    changes: tuple[FileChange, ...]
    restarts_due: tuple[str, ...]
    """The units that have to be restarted before the files take effect. kubeslice restarts none."""
    files: tuple[str, ...]
    """The config files that were read."""
    findings: tuple[Finding, ...]
    allocatable_before: Allocatable | None = None
    """What the kubelet's files give now. None unless a live node's kubelet is or was configured."""
    allocatable_after: Allocatable | None = None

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
    protect: bool | Literal["full"] = False,
    capacity: Mapping[str, object] | None = None,
    services: Sequence[str] = (),
    timer: bool = False,
    textfile: str | os.PathLike[str] | None = None,
    configure_kubelet: bool = False,
    executable: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> InstallReport:
    """Run `apply` at every boot, and put the kubelet, the runtime and `services` in the kube-reserved slice.

    The input is that of `load_config`. With `paths`, the arguments replace the earlier installation; without,
    they add to it. `configure_kubelet` gives the kubelet the same settings, through a drop-in. `timer` runs
    `check` and records a sample every 15 minutes, and `textfile` makes it write metrics to that file too.
    With `root`, the files go into the image in that folder, and no systemd is contacted.
    """
    typed = Inputs.from_python(paths, config_dir, flags, capacity=capacity, protect=protect, preset=preset)
    (installed, kubelet), is_image = _look_at(root), root is not None
    if isinstance(services, str):
        raise bad_argument("services is a string", f"pass a list: [{quoted(services)}]")
    node = _read_traits(Machine.at(installed.root))
    names = [*DAEMONS, *node.kubelet_units, *map(units.parse_service, services)]
    names += () if typed.files else installed.services
    schedule = _choose_timer(timer, textfile, None if typed.files else installed.timer, installed.root)

    record, route = to_record(typed, installed), None
    if configure_kubelet or record.kubelet_drop_in:
        route = find_route(kubelet)
        record = with_kubelet_drop_in(record, route.drop_in)
    desired, findings = resolve_record(record, installed.root, is_image=is_image)
    findings += find_dropped_options(installed, record, names, schedule)
    if route:
        for_kubelet = configure(route, desired, installed, is_image=is_image)
    else:
        for_kubelet = _release(kubelet, installed, is_image=is_image)
        findings += installed.left_alone() if installed.configures_kubelet else ()

    # This machine's own kubeslice is seldom the image's, so an image keeps the program that it has.
    if is_image and not typed.files and installed.command[1:2] == ["apply"]:
        executable = executable or installed.command[0]
    command, about_program = find_program(executable, installed.root)
    placed, about_services = _place(names, desired.settings.daemons.slice)
    wanted = {
        RECORDED_INPUT: format_record(record),
        **for_kubelet.files,
        **units.render(command, placed, node._replace(protection=record.protect), schedule),
    }
    report = await _carry_out(
        installed, wanted, placed, kubelet, for_kubelet, is_image=is_image, dry_run=dry_run
    )
    findings += [*about_program, *about_services, *report.findings]
    return attrs.evolve(report, files=desired.files, findings=tuple(findings))


async def uninstall(root: str | os.PathLike[str] | None = None, dry_run: bool = False) -> InstallReport:
    """Delete the files that `install` wrote. The slices stay until `Node.remove` or a reboot."""
    (installed, kubelet), is_image = _look_at(root), root is not None
    findings, for_kubelet = installed.left_alone(), _release(kubelet, installed, is_image=is_image)
    report = await _carry_out(installed, {}, {}, kubelet, for_kubelet, is_image=is_image, dry_run=dry_run)
    return attrs.evolve(report, findings=(*findings, *report.findings))


def _look_at(root: StrPath | None) -> tuple[Installation, NodeKubelet | None]:
    if root == "":  # An unset variable in a build script must not mean the build machine.
        raise bad_argument("--root is empty", "name the image's folder, or leave it out")
    machine = Machine.at("" if root is None else root)
    kubelet = find_node_kubelet(machine)
    return Installation(Path(machine.root or "/"), kubelet.drop_in_folder if kubelet else None), kubelet


def _release(kubelet: NodeKubelet | None, installed: Installation, *, is_image: bool) -> KubeletChange:
    return withdraw(kubelet) if kubelet and installed.configures_kubelet and not is_image else KubeletChange()


def _choose_timer(
    is_wanted: bool, textfile: StrPath | None, earlier: units.Timer | None, root: Path
) -> units.Timer | None:
    if textfile is not None:
        return units.Timer(on_node(units.parse_textfile(os.fspath(textfile)), root))
    return earlier or (units.Timer() if is_wanted else None)


def _place(services: Sequence[str], home: SliceName) -> tuple[dict[str, SliceName | None], list[Finding]]:
    placed = {name: home if may_be_moved(name) else None for name in services}
    cause = f"is ordered after the boot unit, but is not moved into {home}"
    unmoved = (name for name, place in placed.items() if not place)
    return placed, [info("daemon-outside-slice", f"{name} {cause}", WHY_NOT_MOVED, name) for name in unmoved]


def _read_traits(machine: Machine) -> units.NodeTraits:
    files = UnitFiles(machine)
    # systemd accepts odd names, but only those that could be given as --service become a folder's name.
    names = filter(units.is_service, kubelet_units(files, find_kubelet(machine)))
    return units.NodeTraits(list(names), files.systemd_version())


async def _carry_out(
    installed: Installation,
    wanted: Mapping[str, str | units.Link],
    placed: Mapping[str, SliceName | None],
    kubelet: NodeKubelet | None,
    for_kubelet: KubeletChange,
    *,
    is_image: bool,
    dry_run: bool,
) -> InstallReport:
    changes = installed.changes_to(wanted)
    drop_ins = [path for path in {**installed.files, **wanted} if path.endswith(OWN_DROP_IN)]
    placement = Placement(
        changes,
        placed,
        released={name: former for name, former in installed.services.items() if not placed.get(name)},
        has_timer=units.timer_of(wanted) is not None,
        reconfigured=kubelet.unit if kubelet and needs_restart(kubelet, drop_ins, changes) else None,
    )
    if not dry_run:
        # A kubelet exits if a folder that its own flag names is missing.
        installed.carry_out(changes, wanted, keep=folder_without_kubeslice(kubelet) if kubelet else None)
    due, obstacles = ([], []) if is_image else await reload(placement, dry_run=dry_run)
    return InstallReport(
        changes=tuple(changes),
        restarts_due=tuple(due),
        files=(),
        findings=(*for_kubelet.findings, *obstacles),
        allocatable_before=for_kubelet.before,
        allocatable_after=for_kubelet.after,
    )
