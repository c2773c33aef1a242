"""Whether the next boot brings back what this config asks for."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kubeslice.inputs.record import BOOT_UNIT, MARK, UNIT_DIR
from kubeslice.boot import units
from kubeslice.boot.kubelet_route import find_route
from kubeslice.checks.context import CheckContext
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import Finding, error, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.record import RECORDED_INPUT
from kubeslice.inputs.resolve import resolve
from kubeslice.model.tree import PodRequestTotals

_UNIT_FILE = f"{UNIT_DIR}/{BOOT_UNIT}"


async def check_next_boot(context: CheckContext) -> list[Finding]:
    unit = await context.host.manager.unit(BOOT_UNIT)
    install = f"run `{context.desired.install_command()}`"
    if unit.load_state == "masked":
        fix = f"run `systemctl unmask {unit.name} && {context.desired.install_command()}`"
        return [warning("boot-not-installed", f"{unit.name} is masked, so the slices end at a reboot", fix)]
    findings: list[Finding] = []
    if _UNIT_FILE in context.installed.files:
        findings += _check_files(context, install)
    elif unit.load_state != "loaded" or not await _is_wanted(context):
        cause = f"nothing starts {unit.name} at boot, so the slices end at the next reboot"
        return [warning("boot-not-installed", cause, install)]
    if unit.active_state == "failed":
        fix = f"see `journalctl -b -u {unit.name}`, correct that, and run `systemctl start {unit.name}`"
        findings.append(warning("boot-unit-failed", f"the last run of {unit.name} failed", fix, unit.name))
    return [*findings, *_check_route(context, install), *_check_input(context, install)]


async def _is_wanted(context: CheckContext) -> bool:
    """Whether a boot unit that `install` did not write is enabled. A package may have brought it."""
    return bool(await context.host.manager.unit_property(BOOT_UNIT, "WantedBy"))


def _check_files(context: CheckContext, install: str) -> Iterator[Finding]:
    installed, home = context.installed, context.daemons_slice
    files = filter(os.path.isabs, installed.command[:2])  # kubeslice.pyz may stand after its Python.
    if program := next((file for file in files if is_absent(installed.locate(file))), None):
        cause = f"{_UNIT_FILE} runs {program}, which does not exist, so the next boot makes no slices"
        yield error("executable-missing", cause, install, BOOT_UNIT)
    if bare := [name for name in context.daemons if name not in installed.services]:
        cause = f"kubeslice's drop-in is gone for {', '.join(bare)}, which may start outside {home}"
        yield warning("boot-not-installed", cause, install)
    if stale := {name: named for name, named in installed.services.items() if named not in (home, None)}:
        named = ", ".join(sorted(set(map(str, stale.values()))))
        cause = f"the drop-ins of {', '.join(stale)} name {named}, but the kube-reserved slice is now {home}"
        yield warning("boot-slice-stale", cause, f"{install}, and make the restarts that it lists")


def _check_route(context: CheckContext, install: str) -> Iterator[Finding]:
    """An upgrade of the kubelet's package, or an edit of its unit, can change where it reads drop-ins."""
    installed = context.installed
    if not (installed.record and installed.record.kubelet_drop_in):
        return
    try:
        route = find_route(context.kubelet.found)
    except KubesliceError as failure:
        yield from (finding.with_severity("warning") for finding in failure.findings)
        return
    present = {
        path: text for path, text in installed.files.items() if path.endswith(units.CONFIG_DIR_DROP_IN)
    }
    if (route.drop_in, route.unit_files) != (installed.record.kubelet_drop_in, present):
        cause = f"{context.kubelet.unit} has changed since kubeslice gave the kubelet its drop-in"
        fix = f"{install}, and make the restarts that it lists"
        yield warning("kubelet-not-configurable", cause, fix, context.kubelet.unit)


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
