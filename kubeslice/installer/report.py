"""What `install` and `uninstall` return."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from kubeslice.boot.files import FileChange
from kubeslice.boot.record import Record
from kubeslice.config.arguments import Inputs
from kubeslice.config.export import explain
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, errors_in, info
from kubeslice.inputs.resolve import resolve
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.reload import connect, manager_on
from kubeslice.installer.restarts import Restarts
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.model.plan import Allocatable, allocatable
from kubeslice.protection.verdict import Verdict, judge_protection

_NOT_SET = ("unset", "{}", "[]", '""')


class SettingChange(NamedTuple):
    """A setting of the kubelet's, such as `kubeReserved.cpu`, or an option of kubeslice's. None is unset."""

    name: str
    old: str | None
    new: str | None
    origin: str = ""
    """Where the new value comes from."""


@attrs.frozen(kw_only=True)
class InstallReport:
    """The result of `install` or `uninstall`."""

    changes: tuple[FileChange, ...]
    settings: tuple[SettingChange, ...] = ()
    """The settings that change."""
    restarts_due: tuple[str, ...] = ()
    """The units that have to be restarted before the files take effect, in that order."""
    restarted: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The config files that were read."""
    findings: tuple[Finding, ...] = ()
    allocatable_before: Allocatable | None = None
    """What the kubelet's files give now. None unless a live node's kubelet is or was configured."""
    allocatable_after: Allocatable | None = None
    protection: tuple[Verdict, ...] = ()
    """What the kernel shows after the restarts. It is empty unless a protected installation was restarted."""

    @property
    def changed(self) -> bool:
        """Whether any file was changed or any service restarted, or would be in a dry run."""
        return bool(self.changes or self.restarted)

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The errors among `findings`: the files are in place, but systemd was not told."""
        return errors_in(self.findings)


async def make_report(
    proposal: Proposal,
    restarts: Restarts,
    findings: Sequence[Finding],
    *,
    is_image: bool,
    has_restarted: bool,
) -> InstallReport:
    node, desired, before, after = proposal.node, proposal.desired, proposal.before, proposal.after
    if is_image or not (node.installed.kubelet_drop_in or (desired and desired.options.kubelet_drop_in)):
        before = after = None
    settings = (*_changed_settings(proposal), *_changed_options(proposal))
    notes = []
    if desired and not is_image and any(setting.name == "podPidsLimit" for setting in settings):
        notes = await _find_lower_task_limit(desired.settings.pod_pids_limit)
    is_judged = has_restarted and desired and desired.settings.protect
    return InstallReport(
        changes=tuple(proposal.changes),
        settings=settings,
        restarts_due=() if has_restarted else tuple(restarts.due),
        restarted=tuple(restarts.due) if has_restarted else (),
        files=desired.files if desired else (),
        findings=tuple(dict.fromkeys((*proposal.findings, *findings, *notes, *restarts.findings))),
        allocatable_before=allocatable(before.tree) if before else None,
        allocatable_after=allocatable(after.tree) if after else None,
        # The restarts have moved the daemons, so the node is read anew.
        protection=judge_protection(resolve(Inputs()), Cgroups.of(node.machine)) if is_judged else (),
    )


def _changed_settings(proposal: Proposal) -> Iterator[SettingChange]:
    if not (proposal.before and proposal.after):
        return
    old, new = (
        {name: text for name, text, _ in explain(desired.written) if text not in _NOT_SET}
        for desired in (proposal.before, proposal.after)
    )
    origins = (proposal.desired or proposal.after).written.provenance.origins
    for name in sorted(name for name in {*new, *old} if old.get(name) != new.get(name)):
        yield SettingChange(name, old.get(name), new.get(name), origins.get(name, "") if name in new else "")


def _changed_options(proposal: Proposal) -> Iterator[SettingChange]:
    had, gets = (_options(record or Record()) for record in (proposal.node.installed.record, proposal.record))
    names = (name for name in {**gets, **had} if had.get(name) != gets.get(name))
    return (SettingChange(name, had.get(name), gets.get(name)) for name in names)


async def _find_lower_task_limit(pod_pids_limit: int) -> list[Finding]:
    """The table shows podPidsLimit, but systemd's default for each unit may be the limit that binds."""
    with contextlib.suppress(KubesliceError), connect() as bus:
        limit = await manager_on(bus).manager_property("DefaultTasksMax")
        if limit < pod_pids_limit:
            cause = f"systemd's DefaultTasksMax stops a container at {limit} PIDs, before podPidsLimit does"
            return [info("pid-limit-lower", f"{cause}, unless the runtime lifts that default")]
    return []


def _options(record: Record) -> dict[str, str]:
    inputs = record.inputs
    options = {
        "--protection": inputs.protect,
        "--disk-limits": inputs.disk_limits,
        "--preset": inputs.preset,
        "--config": ", ".join(inputs.files),
        "--config-dir": inputs.config_dir,
        # A configured kubelet's settings are listed one by one.
        **({} if inputs.kubelet_drop_in else {f"--{name}": text for name, text in inputs.used_flags}),
        "--service": ", ".join(record.services),
        "--timer": record.timer and "on",
        "--textfile": record.textfile,
    }
    return {name: str(value) for name, value in options.items() if value}
