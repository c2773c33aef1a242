"""Whether the kubelet's unit runs, and what it said last if it does not."""

from __future__ import annotations

import asyncio
import re
import time

from kubeslice.checks.context import CheckContext
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, Severity, error, warning
from kubeslice.host.host import Host
from kubeslice.host.journalctl import Journalctl
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.program import last_error
from kubeslice.kubelet.signs import api_servers, reaches_api_server, start_finished_at
from kubeslice.model.daemons import KUBELET
from kubeslice.model.target import Target

# A kubelet with a fault runs for some seconds before it exits, so a young run after a restart proves nothing.
_SETTLED_SECONDS = 60
_LONGEST_LINE = 600
_JOURNAL_LINES = 2000
_JOURNAL_DEADLINE_SECONDS = 10


async def check_kubelet_unit(context: CheckContext, host: Host) -> list[Finding]:
    name, target = context.unit, context.target
    unit = await host.manager.unit(name)
    if unit.load_state in ("bad-setting", "error"):
        fix = f"see `{target.systemctl('status', name)}`"
        return [error("kubelet-failing", f"systemd refuses the files of {name}", fix, name)]
    if unit.load_state != "loaded":
        return []
    findings = []
    if await host.manager.unit_property(name, "NeedDaemonReload"):
        cause = f"systemd has not read the changed files of {name}, so a restart would use the old ones"
        findings.append(
            warning("kubelet-outdated", cause, f"run `{target.systemctl('daemon-reload')}`", name)
        )
    if unit.active_state == "inactive":
        if context.kubelet and context.kubelet.is_enabled:
            fix = f"run `{target.systemctl('start', name)}`"
            findings.append(warning("kubelet-stopped", f"{name} is enabled, but does not run", fix, name))
        return findings

    restarts = await host.manager.unit_property(name, "NRestarts", "Service")
    started = await host.manager.unit_property(name, "ExecMainStartTimestampMonotonic", "Service")
    age = time.monotonic() - started / 10**6
    severity: Severity = "error"
    if unit.active_state == "failed":
        state = "has failed"
    elif unit.sub_state.startswith("auto-restart"):
        state = "keeps exiting and being restarted"
    elif restarts and (age < _SETTLED_SECONDS or not started):
        state = f"has been restarted {restarts} time{'s' * (restarts != 1)}, last in the past minute"
        severity = "error" if restarts > 1 else "warning"
    elif age > _SETTLED_SECONDS and _lacks_child_kubelet(context):
        state, severity = "runs, but the kubelet that it starts does not", "warning"
    else:
        return [*findings, *await _check_api_server(context.kubelet)]
    kubelet = context.kubelet or NodeKubelet(context.desired.machine, None)
    said = await asyncio.to_thread(last_words, name, kubelet) if host.is_system else None
    cause = f"{name} {state}" + (f": {said}" if said else "")
    fix = f"see `{target.journalctl(name)}`, correct the cause, and run `{target.systemctl('restart', name)}`"
    return [*findings, Finding("kubelet-failing", severity, cause, fix, name)]


async def _check_api_server(kubelet: NodeKubelet | None) -> list[Finding]:
    """A kubelet that has not finished its start may not have connected yet."""
    process = kubelet.process if kubelet else None
    if not (kubelet and process and process.started and start_finished_at(kubelet) > process.started):
        return []
    return [api_unreachable(kubelet)] if await reaches_api_server(kubelet, process.pid) is False else []


def api_unreachable(kubelet: NodeKubelet) -> Finding:
    server = kubelet.hide_secrets(next(iter(api_servers(kubelet)), ""))
    cause = (
        f"the kubelet has no connection to its API server, {server}, and would start again without its pods"
    )
    unit = kubelet.unit or KUBELET
    return error(
        "api-unreachable", cause, f"restore the connection; `{Target().journalctl(unit)}` has the cause", unit
    )


def _lacks_child_kubelet(context: CheckContext) -> bool:
    """RKE2 restarts its kubelet by itself, so its unit looks healthy while that kubelet keeps failing."""
    kubelet = context.kubelet
    return bool(
        kubelet
        and kubelet.command
        and kubelet.command.distribution.restarts_kubelet_itself
        and not kubelet.process
    )


def last_words(unit: str, kubelet: NodeKubelet, since: float | None = None) -> str | None:
    """The line with which the unit last gave up, without secrets. `since` is in seconds since the epoch.

    None if there is no such line, no journalctl, or no permission to read the unit's log.
    """
    root = kubelet.machine.root
    options = ["--output=cat", f"--lines={_JOURNAL_LINES}", f"--unit={unit}", *([] if root else ["--boot"])]
    if since is not None:
        options.append(f"--since=@{since:.6f}")
    try:
        log = "".join(Journalctl(root, _JOURNAL_DEADLINE_SECONDS).lines(*options))
    except KubesliceError:
        return None
    line = _last_line_of_command(log, unit) or last_error(log)
    return line and kubelet.hide_secrets(line)[:_LONGEST_LINE]


def _last_line_of_command(log: str, unit: str) -> str | None:
    """What a command such as an `ExecStartPre` said last, if that is what ended the unit's last start."""
    *_, last_start = re.split(r"(?m)^Starting .*\.\.\.$", log)
    said, has_failed, _ = last_start.partition(f"{unit}: Control process exited")
    return said.strip().rpartition("\n")[2] if has_failed else None
