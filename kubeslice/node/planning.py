"""`plan`: the wanted tree, worked out with no root and no bus."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kubeslice.config.manifests import parse_pods
from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.kernel.machine import Machine
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.plan import Plan, make_plan
from kubeslice.model.policy import interpret
from kubeslice.model.settings import Settings
from kubeslice.model.slices import Layout


def plan(
    config: Settings,
    *,
    pods: Iterable[object] = (),
    capacity: Mapping[str, object] | None = None,
    cgroup_version: CgroupVersion | None = None,
) -> Plan:
    """The slices that `config` asks for, on this machine or on one with `capacity`, such as `{"cpu": "6"}`.

    Raises `InputError` with every fault of the config. A bad pod is left out, with an error in `findings`.
    """
    listed = parse_pods(pods)
    return make_plan(lay_out(config, Machine(), capacity, cgroup_version), listed.pods, listed.findings)


def lay_out(
    config: Settings | None,
    machine: Machine,
    capacity: Mapping[str, object] | None,
    version: CgroupVersion | None,
) -> Layout:
    if not isinstance(config, (Settings, type(None))):
        cause = f"the config is {quoted(config)}, not a NodeConfig"
        raise InputError(error("bad-value", cause, "pass load_config(path) or NodeConfig(...)"))
    if version not in (None, 1, 2):
        raise InputError(error("bad-value", f"cgroup_version is {quoted(version)}", "pass 1 or 2"))
    policy = interpret(config or Settings())
    return Layout(policy, machine.capacity(capacity), version or machine.cgroup_version, machine.page_size)
