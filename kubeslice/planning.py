"""`plan`: the wanted tree, worked out with no root and no bus."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kubeslice.config.settings import Settings
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.lists import parse_pods
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.plan import Plan, make_plan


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
