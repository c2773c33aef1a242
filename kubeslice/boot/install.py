"""`install` and `uninstall` on disk. Telling a live systemd is `reloading`'s part."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from kubeslice.boot import units
from kubeslice.boot.files import FileChange, Installation
from kubeslice.boot.recording import on_node, readable_now, to_record
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import Finding, errors_in, warning
from kubeslice.formats.text import is_absent
from kubeslice.inputs.discovery import RECORDED_INPUT, Inputs
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.model.capacity import Capacity
from kubeslice.model.daemons import DAEMONS, find_daemon_cgroup_faults
from kubeslice.model.fit import find_faults
from kubeslice.model.names import SliceName
from kubeslice.model.parsed_settings import ParsedSettings

# A preset needs some machine to size for. Nothing is held against it, or kept.
_ANY_MACHINE = Capacity(cpu_millis=8000, memory_bytes=2**35, pids=2**22)


@attrs.frozen(kw_only=True)
class InstallReport:
    changes: Sequence[FileChange]
    findings: Sequence[Finding]
    read: Sequence[str] = ()
    placed: Mapping[str, SliceName | None] = attrs.field(factory=dict)
    """The slice of each service that has a drop-in now."""
    released: Mapping[str, SliceName | None] = attrs.field(factory=dict)
    """The former slice of each service that has lost its drop-in."""
    has_timer: bool = False


def install(
    typed: Inputs,
    root: Path,
    *,
    is_image: bool,
    executable: str | None = None,
    services: Sequence[str] = (),
    timer: bool = False,
    dry_run: bool = False,
) -> InstallReport:
    """With files, `typed` and the rest are the whole installation. Without, they add to the present one."""
    installed = Installation(root)
    names = [*DAEMONS, *map(units.parse_service, services)]
    if not typed.files:
        names, timer = [*names, *installed.services], timer or installed.has_timer
    record = to_record(typed, installed)
    recorded = record.to_json()
    policy, findings = _validated(readable_now(record, installed), is_image=is_image)

    if is_image and not typed.files and installed.command[1:2] == ["apply"]:
        executable = executable or installed.command[0]
    program, *arguments = [executable] if executable else own_command()
    program = on_node(program, root)
    if not os.path.islink(place := installed.locate(program)) and is_absent(place):
        fix = "put kubeslice there before the next boot, or name it with --executable"
        findings.append(
            warning("executable-missing", f"the units run {program}, but {place} is missing", fix)
        )

    placed = dict.fromkeys(names, policy.kube.slice)
    rendered = units.render([program, *arguments], policy.kube.slice, placed, timer=timer)
    wanted = {RECORDED_INPUT: recorded, **rendered}
    changes = installed.changes_to(wanted)
    if not dry_run:
        installed.carry_out(changes, wanted)
    return InstallReport(
        changes=changes,
        findings=findings,
        read=policy.provenance.files,
        placed=placed,
        released={name: former for name, former in installed.services.items() if name not in placed},
        has_timer=timer,
    )


def uninstall(root: Path, *, dry_run: bool = False) -> InstallReport:
    installed = Installation(root)
    changes, findings = installed.changes_to({}), installed.left_alone()
    if not dry_run:
        installed.carry_out(changes, {})
    return InstallReport(changes=changes, findings=findings, released=installed.services)


def own_command() -> list[str]:
    """How to run this kubeslice again. Links are not resolved: they are what outlasts an upgrade."""
    for script in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "kubeslice")):
        if os.path.basename(script) == "kubeslice" and os.path.isfile(script) and os.access(script, os.X_OK):
            return [script]
    return [sys.executable, "-m", "kubeslice"]


def _validated(inputs: Inputs, *, is_image: bool) -> tuple[ParsedSettings, list[Finding]]:
    if is_image:
        policy = parse_settings(inputs.read(_ANY_MACHINE.overridden(inputs.capacity)))
        findings = policy.findings
    else:
        settings = inputs.read(Machine().capacity(inputs.capacity))
        tree = lay_out(settings, Machine(), inputs.capacity, None)
        policy, findings = tree.settings, find_faults(tree)
    if errors_in(findings):
        raise InputError(*findings)
    # Moving the daemons is what makes such a path wrong, so this is the time to say it.
    stale = (attrs.evolve(each, severity="warning") for each in find_daemon_cgroup_faults(policy))
    return policy, [*findings, *stale]
