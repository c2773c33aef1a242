"""What `install` and `uninstall` return."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import attrs

from kubeslice.boot import units
from kubeslice.boot.files import FileChange
from kubeslice.config.arguments import Inputs
from kubeslice.config.export import explain
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, errors_in, info
from kubeslice.installer.proposal import Proposal
from kubeslice.installer.reload import connect, manager_on
from kubeslice.installer.survey import Survey
from kubeslice.model.daemons import DAEMONS
from kubeslice.model.plan import Allocatable

if TYPE_CHECKING:
    from kubeslice.protection.verdict import Verdict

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
    """Those that change. If any of the kubelet's does, the amounts that stay reserved are listed too."""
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


def changed_settings(proposal: Proposal, node: Survey) -> Iterator[SettingChange]:
    if proposal.before and proposal.after and proposal.before.own.written != proposal.after.own.written:
        old, new = (
            {name: text for name, text, _ in explain(state.own.written) if text not in _NOT_SET}
            for state in (proposal.before, proposal.after)
        )
        origins = (proposal.desired or proposal.after.own).settings.provenance.origins
        for name in {**new, **old}:
            if old.get(name) != new.get(name) or (proposal.desired and "Reserved." in name):
                origin = origins.get(name, "")
                yield SettingChange(name, old.get(name), new.get(name), origin if name in new else "")
    had = _options(node.installed.record, node.installed.files, node)
    gets = _options(proposal.record, proposal.files, node)
    yield from (
        SettingChange(name, had.get(name), gets.get(name))
        for name in {**gets, **had}
        if had.get(name) != gets.get(name)
    )


async def find_lower_task_limit(pod_pids_limit: int) -> list[Finding]:
    """The table shows podPidsLimit, but systemd's default for each unit may be the limit that binds."""
    with contextlib.suppress(KubesliceError), connect() as bus:
        limit = await manager_on(bus).own_property("DefaultTasksMax")
        if limit < pod_pids_limit:
            cause = f"systemd's DefaultTasksMax stops a container at {limit} PIDs, before podPidsLimit does"
            return [info("pid-limit-lower", f"{cause}, unless the runtime lifts that default")]
    return []


def _options(record: Inputs | None, files: Mapping[str, units.Content], node: Survey) -> dict[str, str]:
    record, timer = record or Inputs(), units.timer_of(files)
    services = [name for name in units.services_of(files) if name not in (*DAEMONS, *node.kubelet_units)]
    options = {
        "--protection": record.protect,
        "--disk-limits": record.disk_limits,
        "--preset": record.preset,
        "--config": ", ".join(record.files),
        "--config-dir": record.config_dir,
        # A configured kubelet's settings are listed one by one.
        **({} if record.kubelet_drop_in else {f"--{name}": text for name, text in record.used_flags}),
        "--service": ", ".join(sorted(services)),
        "--timer": timer and "on",
        "--textfile": timer and timer.textfile,
    }
    return {name: str(value) for name, value in options.items() if value}
