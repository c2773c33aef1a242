"""Whether enough is reserved for the daemons, and whether their protection really reaches them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from kubeslice.checks.context import BusContext
from kubeslice.findings import Finding, warning
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.files import read
from kubeslice.kernel.footprint import mapped_by_processes
from kubeslice.model.plan import allocatable
from kubeslice.model.protection import MEBIBYTE, memory_to_reserve, pods_that_fit
from kubeslice.model.quantity import show_bytes
from kubeslice.protection.advice import protect_command, reserve_command
from kubeslice.slices.login_floors import pending_login_floors

# The least that the kubelet and the runtime are known to need. Providers reserve about twice as much.
_BASE_BYTES, _BYTES_PER_POD = 128 * MEBIBYTE, 5 * MEBIBYTE
# Shared libraries are always charged to whoever started first, so a small amount outside is normal.
_USUAL_BYTES_OUTSIDE = 16 * MEBIBYTE
_OOMD = "systemd-oomd.service"


def check_reservations(reserving: Desired, checked: Desired) -> Iterator[Finding]:
    """`reserving` is the kubelet's own input where that is known. The fixes are for the `checked` one."""
    settings, max_pods = reserving.settings, allocatable(reserving.tree).pods
    pods = pods_that_fit(reserving.capacity, max_pods)
    memory, enough = settings.reserved("memory").value, memory_to_reserve(reserving.capacity, max_pods)
    needed = min(_BASE_BYTES + _BYTES_PER_POD * pods, enough)
    protect = f"run `{protect_command(checked)}`"
    if not memory:
        what = "no memory is" if settings.reserved("cpu") or settings.reserved("pid") else "nothing is"
        yield warning(
            "nothing-reserved", f"{what} reserved, so pods can starve the kubelet and the system", protect
        )
    elif memory < needed:
        cause = f"only {show_bytes(memory)} is reserved, and {pods} pods need over {show_bytes(needed)}"
        fix = f"run `{reserve_command(checked, 'memory', enough)}`"
        yield warning("reservation-too-small", cause, fix)
    if not settings.reserved("pid") and settings.pod_pids_limit <= 0:
        cause = "no PIDs are reserved, so a fork bomb in a pod stops every daemon from starting a process"
        yield warning("no-pid-reservation", cause, protect)


async def check_protection(context: BusContext) -> list[Finding]:
    host, tree, home = context.host, context.tree, context.daemons_slice
    findings = await _check_login_floors(context)
    units = await host.manager.units_matching([*context.daemons, _OOMD])
    has_oomd = _OOMD in units and units.pop(_OOMD).active
    for name in sorted(name for name, unit in units.items() if unit.sub_state == "running"):
        cgroup = await host.manager.unit_property(name, "ControlGroup", "Service")
        if tree.protects and has_oomd and not _is_omitted_by_oomd(host.cgroups.mount + cgroup):
            # systemd 257 marks a cgroup for systemd-oomd when it makes it, and not at a reload.
            install = context.desired.install_command("--protection=full")
            fix = context.restart_after(install, name)
            cause = f"systemd-oomd runs, and may kill {name}"
            findings.append(warning("protect-ineffective", cause, fix, name))
        if host.is_system and cgroup.startswith(f"{home.path}/"):
            findings += _check_mapped_files(
                context, name, await host.manager.unit_property(name, "MainPID", "Service")
            )
    return findings


async def _check_login_floors(context: BusContext) -> list[Finding]:
    if not (context.compares_limits and context.tree.floors.covers_logins):
        return []
    changes = await pending_login_floors(context.host, are_wanted=True)
    names = ", ".join(sorted({change.unit for change in changes}))
    cause = f"a login may hang when memory runs out, because these lack their floor: {names}"
    return [warning("login-unprotected", cause, f"run `{context.apply_command}`")] if changes else []


def _is_omitted_by_oomd(directory: str) -> bool:
    try:
        return os.getxattr(directory, "user.oomd_omit") == b"1"
    except OSError:
        return False


def _check_mapped_files(context: BusContext, service: str, pid: int) -> Iterator[Finding]:
    """A page of a file stays charged to the cgroup that read it first, such as an installer's."""
    home, mapped = context.daemons_slice, mapped_by_processes(context.desired.machine, [pid])
    stat = read(f"{context.host.cgroups.directory('memory', home.path)}/memory.stat") or ""
    charged = re.search(r"(?m)^(?:file_mapped|total_mapped_file) (\d+)", stat)
    outside = mapped - int(charged[1]) if charged else 0
    if outside > _USUAL_BYTES_OUTSIDE:
        cause = (
            f"at least {show_bytes(outside)} of the files that {service} has mapped are charged "
            f"outside {home}, where no floor keeps them in memory"
        )
        fix = f"reboot; or stop {service}, run `echo 1 > /proc/sys/vm/drop_caches`, and start it again"
        yield warning("charged-outside", cause, fix, service)
