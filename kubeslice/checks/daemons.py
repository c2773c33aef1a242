"""Where the kubelet, the runtime and the other installed services really run."""

from __future__ import annotations

from kubeslice.boot.units import patterns_of
from kubeslice.checks.context import BusContext
from kubeslice.findings import Finding, info, warning
from kubeslice.kernel.processes import memory_cgroup_of
from kubeslice.model.daemons import KUBELET, WHY_NOT_MOVED
from kubeslice.model.distributions import may_be_moved

# On cgroup v2 the kernel always accounts for CPU, and systemd 258 no longer has the setting.
_ACCOUNTING = {1: ("CPUAccounting", "MemoryAccounting"), 2: ("MemoryAccounting",)}


async def check_daemons(context: BusContext) -> list[Finding]:
    manager, home = context.host.manager, context.daemons_slice
    services = [*context.daemons, *(context.installed.services if context.host.is_node else ())]
    findings = []
    for name, unit in sorted((await manager.units_matching(patterns_of(services))).items()):
        if unit.sub_state != "running":
            continue
        cgroup = await _cgroup_of(context, name)
        is_outside = cgroup and not cgroup.startswith(f"{home.path}/")
        cause = f"{name} runs in {cgroup}, so the kube-reserved slice {home.path} does not cover it"
        if is_outside and not may_be_moved(name):
            findings.append(info("daemon-outside-slice", cause, WHY_NOT_MOVED, name))
        elif is_outside:
            fix = _fix(context, name, Slice=home.unit)
            named = context.drop_ins.winners(name).get("Slice")
            if named and named.value == home.unit and await manager.outlives_restart(name):
                # Static and DaemonSet pods outlast a drain, so only a reboot ends every shim.
                fix = "reboot when it suits, since its containers' shims hold it there across a restart"
            findings.append(warning("daemon-outside-slice", cause, fix, name))
        if off := [
            key
            for key in _ACCOUNTING[context.tree.version]
            if not await manager.unit_property(name, key, "Service")
        ]:
            cause = f"{name} runs without {', '.join(off)}, so the kubelet may have no figures for it"
            fix = _fix(context, name, **dict.fromkeys(off, "yes"))
            findings.append(warning("accounting-off", cause, fix, name))
    return findings


async def _cgroup_of(context: BusContext, service: str) -> str:
    host = context.host
    # The process is asked first, because systemd does not know when `kubeletCgroups` has moved it.
    pid = await host.manager.unit_property(service, "MainPID", "Service") if host.is_system else 0
    cgroup = memory_cgroup_of(host.machine, pid, host.cgroups.version) if pid else None
    cgroup = cgroup or await host.manager.unit_property(service, "ControlGroup", "Service")
    return str(cgroup).removeprefix(host.cgroups.root_cgroup)


def _fix(context: BusContext, service: str, **wanted: str) -> str:
    """The steps that are still missing between the drop-ins on disk and the running process."""
    winners = context.drop_ins.winners(service)
    restart = context.restart_after(context.systemctl("daemon-reload"), service)
    wrong = [key for key, value in wanted.items() if key not in winners or winners[key].value != value]
    if not wrong:
        if service == KUBELET and context.tree.settings.kubelet_cgroups:
            return f"run `{context.desired.install_command('--configure-kubelet', '--restart')}`"
        return restart
    if not context.host.is_node:
        lines = " and ".join(f"{key}={wanted[key]}" for key in wrong)
        return f"set {lines} with `{context.systemctl('edit', service)}`, then restart it"
    install = f"run `{context.desired.install_command('--restart')}`"
    ours = {str(context.installed.locate(path)) for path in context.installed.files}
    rival = next((winners[key] for key in wrong if key in winners and winners[key].path not in ours), None)
    return f"{rival}: delete that line, then {install}" if rival else install
