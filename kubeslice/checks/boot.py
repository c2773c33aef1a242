"""Whether the next boot brings back what this config asks for."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from kubeslice.boot.kubelet_route import find_route
from kubeslice.boot.record import Record
from kubeslice.boot.trust import danger_of_command, missing_part_of
from kubeslice.boot.units import completed_from_units
from kubeslice.checks.context import BusContext
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import Finding, error, warning
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.resolve import discovered_input
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    RECORDED_INPUT,
    SLICES_DROP_IN,
    UNIT_DIR,
)
from kubeslice.model.tree import PodRequestTotals
from kubeslice.slices.needed import lost_at_reboot, slices_in
from kubeslice.slices.state_file import StateFile, is_made_by_kubeslice

FLEETING_ETC = warning(
    "boot-not-installed",
    "/etc is kept in memory, as on GKE's COS, so the installation ends at the next reboot",
    "install at each boot, from a privileged DaemonSet such as examples/daemonset.yaml",
)
_UNIT_FILE = f"{UNIT_DIR}/{BOOT_UNIT}"
_CANNOT_RUN = 126  # The shell and systemd exit with this status or a higher one if a program cannot be run.


async def check_next_boot(context: BusContext) -> list[Finding]:
    kubelet_input = context.kubelets_input
    about_slices = []
    if kubelet_input and not kubelet_input.errors:
        about_slices = await _check_needed_slices(context, kubelet_input)
    return about_slices or await _check_boot_unit(context)


async def _check_needed_slices(context: BusContext, kubelet_input: Desired) -> list[Finding]:
    """A slice that `apply` made ends at a reboot, and a kubelet that enforces it then never starts."""
    host, installed = context.host, context.installed
    kept = {name for text in installed.named(SLICES_DROP_IN).values() for name in slices_in(str(text))}
    lost = [name for name in lost_at_reboot(kubelet_input) if name not in kept]
    if not lost or (installed.has_units and (await host.manager.unit(BOOT_UNIT)).load_state == "loaded"):
        return []
    state, slices = StateFile(host.state_dir), await host.manager.units(name.unit for name in lost)
    ours = ", ".join(
        name for name, unit in slices.items() if unit.active and is_made_by_kubeslice(unit, state)
    )
    cause = f"the kubelet exits without {ours}, which nothing starts again after a reboot"
    return [error("boot-not-installed", cause, f"run `{context.apply_command}`")] if ours else []


async def _check_boot_unit(context: BusContext) -> list[Finding]:
    unit = await context.host.manager.unit(BOOT_UNIT)
    install = f"run `{context.desired.install_command()}`"
    if unit.load_state == "masked":
        fix = f"run `systemctl unmask {unit.name} && {context.desired.install_command()}`"
        return [warning("boot-not-installed", f"{unit.name} is masked, so the slices end at a reboot", fix)]
    findings: list[Finding] = []
    if _UNIT_FILE in context.installed.files:
        findings += _check_files(context, install)
    elif context.installed.services:
        cause = f"{_UNIT_FILE} is gone, so after a reboot the node has none of what was installed"
        return [error("boot-not-installed", cause, install)]
    elif unit.load_state != "loaded" or not await _is_wanted(context):
        cause = f"nothing starts {unit.name} at boot, so the slices end at the next reboot"
        return [warning("boot-not-installed", cause, f"run `{context.desired.install_command('--restart')}`")]
    if unit.active_state == "failed":
        findings.append(await _about_failure(context))
    return [*findings, *_check_route(context), *_check_input(context, install)]


async def _about_failure(context: BusContext) -> Finding:
    """kubeslice exits with 1, or with 2 for bad input. Python exits with 2 if its script is missing."""
    status = await context.host.manager.unit_property(BOOT_UNIT, "ExecMainStatus", "Service")
    if status >= _CANNOT_RUN or (
        status == 2 and context.desired.is_discovered and not context.desired.errors
    ):
        cause = f"{BOOT_UNIT} could not run kubeslice the last time, so the node lacks what was installed"
        return error(
            "boot-unit-failed", cause, f"run `{context.desired.install_command('--restart')}`", BOOT_UNIT
        )
    fix = f"see `journalctl -b -u {BOOT_UNIT}`, correct that, and run `systemctl start {BOOT_UNIT}`"
    return warning("boot-unit-failed", f"the last run of {BOOT_UNIT} failed", fix, BOOT_UNIT)


async def _is_wanted(context: BusContext) -> bool:
    """Whether a boot unit that `install` did not write is enabled. A package may have brought it."""
    return bool(await context.host.manager.unit_property(BOOT_UNIT, "WantedBy"))


def _check_files(context: BusContext, install: str) -> Iterator[Finding]:
    installed, home = context.installed, context.daemons_slice
    command = (installed.record or completed_from_units(Record(), installed.files)).program
    if program := missing_part_of(command[:2], context.desired.machine):
        cause = f"{_UNIT_FILE} runs {program}, which does not exist, so the next boot makes no slices"
        yield error("executable-missing", cause, install, BOOT_UNIT)
    elif danger := danger_of_command(command, context.desired.machine):
        yield error("executable-unsafe", f"{_UNIT_FILE} runs as root, but {danger}", install, BOOT_UNIT)
    if context.desired.machine.keeps_etc_in_memory:
        yield FLEETING_ETC.with_severity("info")  # A DaemonSet may well install it at each boot.
    if bare := [name for name in context.daemons if name not in installed.services]:
        cause = f"kubeslice's drop-in is gone for {', '.join(bare)}, which may start outside {home}"
        yield warning("boot-not-installed", cause, install)
    if stale := {name: named for name, named in installed.services.items() if named not in (home, None)}:
        named = ", ".join(sorted(set(map(str, stale.values()))))
        cause = f"the drop-ins of {', '.join(stale)} name {named}, but the kube-reserved slice is now {home}"
        yield warning("boot-slice-stale", cause, f"run `{context.desired.install_command('--restart')}`")


def _check_route(context: BusContext) -> Iterator[Finding]:
    """An upgrade of the kubelet's package, or an edit of its unit, can change where it reads drop-ins."""
    node, unit = context.desired.node, context.unit
    path = node.installed.record and node.installed.record.inputs.kubelet_drop_in
    if not path:
        return
    fix = f"run `{context.desired.install_command('--restart')}`"
    if path not in node.installed.files:
        yield warning(
            "kubelet-not-configurable", f"{path} is gone, and with it the kubelet's settings", fix, unit
        )
        return
    try:
        find_route(node.kubelet, node.kubelet_version, path)
    except KubesliceError as failure:
        yield from (
            attrs.evolve(fault, severity="warning", fix=fault.fix or fix) for fault in failure.findings
        )


def _check_input(context: BusContext, install: str) -> Iterator[Finding]:
    """The boot unit takes no arguments, so it may read something other than what was checked."""
    if context.desired.is_discovered or not context.compares_limits:
        return
    try:
        at_boot = discovered_input(attrs.evolve(context.desired.node, capacity_overrides={}))
        at_boot.raise_if_unreadable()
    except InputError as failure:
        cause = f"what the boot unit reads cannot be compared: {failure.findings[0].message}"
        yield warning("boot-input-differs", cause, failure.findings[0].fix)
        return
    planned = at_boot.tree_for(context.tree.version).node_slices(PodRequestTotals())
    checked = context.tree.node_slices(PodRequestTotals())
    if differing := [wanted.unit for wanted in checked if wanted not in planned]:
        read = ", ".join(at_boot.files) or f"no file (there is no {RECORDED_INPUT})"
        cause = f"the boot unit reads {read}, which gives other values for {', '.join(differing)}"
        yield warning("boot-input-differs", cause, install)
