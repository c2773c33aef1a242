"""Whether the next boot brings back what this config asks for."""

from __future__ import annotations

import os
from collections.abc import Iterator

import attrs

from kubeslice.boot import units
from kubeslice.boot.kubelet_route import find_route
from kubeslice.boot.trust import danger_of_command, missing_part_of
from kubeslice.checks.context import CheckContext
from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import Finding, error, warning
from kubeslice.gate.fit import check_next_restart
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.resolve import resolve
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.installed_files import (
    BOOT_UNIT,
    COPIED_VARIABLE,
    RECORDED_INPUT,
    SLICES_DROP_IN,
    START_DROP_IN,
    UNIT_DIR,
)
from kubeslice.model.tree import PodRequestTotals
from kubeslice.slices.needed import lost_at_reboot, slices_in
from kubeslice.slices.state_file import StateFile, is_made_by_kubeslice

FLEETING_ETC = warning(
    "boot-not-installed",
    "/etc is kept in memory, as on GKE's COS, so the installation ends at the next reboot",
    "install at each boot, from the startup script",
)
_UNIT_FILE = f"{UNIT_DIR}/{BOOT_UNIT}"


async def check_next_boot(context: CheckContext) -> list[Finding]:
    found, own = context.kubelet.found, context.kubelet.own
    if not (found and own) or own.errors:
        return await _check_boot_unit(context)
    about_boot = await _check_needed_slices(context, found, own) or await _check_boot_unit(context)
    return [*about_boot, *check_next_restart(found, own)]


async def _check_needed_slices(context: CheckContext, kubelet: NodeKubelet, own: Desired) -> list[Finding]:
    """A slice that `apply` made ends at a reboot, and a kubelet that enforces it then never starts."""
    host, installed = context.host, context.installed
    kept = {name for text in installed.named(SLICES_DROP_IN).values() for name in slices_in(str(text))}
    lost = [name for name in lost_at_reboot(kubelet, own) if name not in kept]
    if not lost or (installed.has_units and (await host.manager.unit(BOOT_UNIT)).load_state == "loaded"):
        return []
    state, slices = StateFile(host.state_dir), await host.manager.units(name.unit for name in lost)
    ours = ", ".join(
        name for name, unit in slices.items() if unit.active and is_made_by_kubeslice(unit, state)
    )
    cause = f"the kubelet exits without {ours}, and nothing brings that back after a reboot"
    return [error("boot-not-installed", cause, f"run `{context.apply_command}`")] if ours else []


async def _check_boot_unit(context: CheckContext) -> list[Finding]:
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
        fix = f"see `journalctl -b -u {unit.name}`, correct that, and run `systemctl start {unit.name}`"
        findings.append(warning("boot-unit-failed", f"the last run of {unit.name} failed", fix, unit.name))
    return [*findings, *_check_route(context), *_check_input(context, install)]


async def _is_wanted(context: CheckContext) -> bool:
    """Whether a boot unit that `install` did not write is enabled. A package may have brought it."""
    return bool(await context.host.manager.unit_property(BOOT_UNIT, "WantedBy"))


def _check_files(context: CheckContext, install: str) -> Iterator[Finding]:
    installed, home = context.installed, context.daemons_slice
    if program := missing_part_of(installed.command[:2], context.desired.machine):
        cause = f"{_UNIT_FILE} runs {program}, which does not exist, so the next boot makes no slices"
        yield error("executable-missing", cause, install, BOOT_UNIT)
    elif danger := danger_of_command(installed.command, context.desired.machine):
        yield error("executable-unsafe", f"{_UNIT_FILE} runs as root, but {danger}", install, BOOT_UNIT)
    if context.desired.machine.keeps_etc_in_memory:
        yield FLEETING_ETC.with_severity("info")  # The startup script may well install it at each boot.
    if bare := [name for name in context.daemons if name not in installed.services]:
        cause = f"kubeslice's drop-in is gone for {', '.join(bare)}, which may start outside {home}"
        yield warning("boot-not-installed", cause, install)
    if stale := {name: named for name, named in installed.services.items() if named not in (home, None)}:
        named = ", ".join(sorted(set(map(str, stale.values()))))
        cause = f"the drop-ins of {', '.join(stale)} name {named}, but the kube-reserved slice is now {home}"
        yield warning("boot-slice-stale", cause, f"run `{context.desired.install_command('--restart')}`")


def _check_route(context: CheckContext) -> Iterator[Finding]:
    """An upgrade of the kubelet's package, or an edit of its unit, can change where it reads drop-ins."""
    installed = context.installed
    path, unit = installed.record and installed.record.kubelet_drop_in, context.kubelet.unit
    if not path:
        return
    fix = f"run `{context.desired.install_command('--restart')}`"
    if path not in installed.files:
        yield warning(
            "kubelet-not-configurable", f"{path} is gone, and with it the kubelet's settings", fix, unit
        )
        return
    try:
        route = find_route(context.kubelet.found, context.kubelet.settings.provenance.kubelet_version, path)
        wanted = route.deliver(str(installed.files[path])).unit_files
    except KubesliceError as failure:
        yield from (
            attrs.evolve(found, severity="warning", fix=found.fix or fix) for found in failure.findings
        )
        return
    # A copy that only root may read cannot be compared by another user.
    is_hidden = any(isinstance(copy, units.Private) for copy in wanted.values()) and os.geteuid() != 0
    if wanted != installed.named(START_DROP_IN) and not (is_hidden or installed.named(COPIED_VARIABLE)):
        cause = f"{unit} has changed since kubeslice copied its command to add flags"
        yield warning("kubelet-not-configurable", cause, fix, unit)


def _check_input(context: CheckContext, install: str) -> Iterator[Finding]:
    """The boot unit takes no arguments, so it may read something other than what was checked."""
    if not context.compares_limits:
        return
    try:
        at_boot = resolve(Inputs(), root=context.desired.machine.root, allow_image=True)
        at_boot.raise_if_unreadable()
    except InputError as failure:
        cause = f"what the boot unit reads cannot be compared: {failure.findings[0].message}"
        yield warning("boot-input-differs", cause, failure.findings[0].fix)
        return
    planned = at_boot.tree(context.tree.version).node_slices(PodRequestTotals())
    checked = context.tree.node_slices(PodRequestTotals())
    if differing := [wanted.unit for wanted in checked if wanted not in planned]:
        read = ", ".join(at_boot.files) or f"no file (there is no {RECORDED_INPUT})"
        cause = f"the boot unit reads {read}, which gives other values for {', '.join(differing)}"
        yield warning("boot-input-differs", cause, install)
