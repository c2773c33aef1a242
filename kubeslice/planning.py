"""`plan`: the wanted tree, worked out with no root and no bus."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from kubeslice.inputs.desired import Desired
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.manifests.lists import parse_pods
from kubeslice.model.kubelet_versions import parse_version
from kubeslice.model.limits import CgroupVersion
from kubeslice.model.plan import Plan, make_plan


def plan(
    config: NodeConfig,
    *,
    pods: Iterable[object] = (),
    capacity: Mapping[str, object] | None = None,
    cgroup_version: Literal[1, 2] | None = None,
    kubelet_version: str | None = None,
    root: str | os.PathLike[str] = "",
) -> Plan:
    """The slices that `config` asks for, on this machine or on one with `capacity`, such as `{"cpu": "6"}`.

    `root` names the folder of another machine's files. With `kubelet_version`, such as `"1.29"`, `findings`
    also have what that kubelet would refuse. Raises `InputError` with every fault of the config. A bad pod is
    left out, with an error in `findings`.
    """
    desired = resolve(config, root=root, capacity=capacity, allow_image=True)
    return plan_for(desired.for_kubelet(parse_version(kubelet_version)), pods, cgroup_version)


def plan_for(desired: Desired, pods: Iterable[object], cgroup_version: CgroupVersion | None) -> Plan:
    tree, listed = desired.tree_for(cgroup_version), parse_pods(pods)
    desired.raise_if_invalid()
    return make_plan(tree, listed.pods, listed.findings)
