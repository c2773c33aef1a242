"""Provision a Kubernetes node's cgroup tree as transient systemd slices, with the kubelet's numbers."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.4.0"
__all__ = [
    "Allocatable",
    "ApplyError",
    "Capacity",
    "CgroupStatus",
    "Change",
    "ClusterPlan",
    "Container",
    "ContainerExit",
    "ContainerResources",
    "ContainerScope",
    "ContainerUsage",
    "DeadlineError",
    "Estimate",
    "FileChange",
    "Finding",
    "Incident",
    "InputError",
    "InstallReport",
    "KubesliceError",
    "Node",
    "NodeConfig",
    "Plan",
    "Pod",
    "PodSlice",
    "PodUsage",
    "PressureEvent",
    "QosClass",
    "Reading",
    "RefusedError",
    "Report",
    "SettingChange",
    "Sizing",
    "Slice",
    "Status",
    "Summary",
    "Trend",
    "UnavailableError",
    "Usage",
    "Verdict",
    "apply_sync",
    "check",
    "connect",
    "eviction_order",
    "incidents",
    "install",
    "load_config",
    "load_node_config",
    "parse_quantity",
    "plan",
    "plan_cluster",
    "read_pod",
    "recommend",
    "recommend_measured",
    "record_sample",
    "status",
    "uninstall",
]

# The module of each public name. Names are loaded on first use, so that a command imports only what it needs.
_MODULES = {
    "boot.files": ["FileChange"],
    "installer.report": ["InstallReport", "SettingChange"],
    "installer.run": ["install", "uninstall"],
    "checks.run": ["check"],
    "cluster": ["ClusterPlan", "plan_cluster"],
    "postmortem.incident": ["Incident"],
    "postmortem.run": ["incidents"],
    "errors": [
        "ApplyError",
        "DeadlineError",
        "InputError",
        "KubesliceError",
        "RefusedError",
        "UnavailableError",
    ],
    "findings": ["Finding"],
    "inputs.node_config": ["NodeConfig", "load_config", "load_node_config"],
    "manifests.lists": ["read_pod"],
    "model.capacity": ["Capacity"],
    "model.containers": ["ContainerExit", "ContainerResources", "ContainerScope"],
    "model.eviction": ["PressureEvent"],
    "model.headroom": ["Estimate"],
    "model.names": ["QosClass"],
    "model.plan": ["Allocatable", "Plan"],
    "model.pods": ["Container", "Pod", "PodSlice"],
    "model.quantity": ["parse_quantity"],
    "model.report": ["Change", "Report"],
    "model.tree": ["Slice"],
    "model.usage": ["ContainerUsage", "PodUsage", "Reading", "Summary", "Usage"],
    "node": ["Node", "connect"],
    "provisioning": ["apply_sync"],
    "planning": ["plan"],
    "sizing.measured": ["Sizing", "recommend_measured", "record_sample"],
    "sizing.presets": ["recommend"],
    "usage.meter": ["eviction_order"],
    "node_status": ["CgroupStatus", "Status", "Trend", "status"],
    "protection.verdict": ["Verdict"],
}

if TYPE_CHECKING:
    from kubeslice.boot.files import FileChange
    from kubeslice.checks.run import check
    from kubeslice.cluster import ClusterPlan, plan_cluster
    from kubeslice.errors import (
        ApplyError,
        DeadlineError,
        InputError,
        KubesliceError,
        RefusedError,
        UnavailableError,
    )
    from kubeslice.findings import Finding
    from kubeslice.inputs.node_config import NodeConfig, load_config, load_node_config
    from kubeslice.installer.report import InstallReport, SettingChange
    from kubeslice.installer.run import install, uninstall
    from kubeslice.manifests.lists import read_pod
    from kubeslice.model.capacity import Capacity
    from kubeslice.model.containers import ContainerExit, ContainerResources, ContainerScope
    from kubeslice.model.eviction import PressureEvent
    from kubeslice.model.headroom import Estimate
    from kubeslice.model.names import QosClass
    from kubeslice.model.plan import Allocatable, Plan
    from kubeslice.model.pods import Container, Pod, PodSlice
    from kubeslice.model.quantity import parse_quantity
    from kubeslice.model.report import Change, Report
    from kubeslice.model.tree import Slice
    from kubeslice.model.usage import ContainerUsage, PodUsage, Reading, Summary, Usage
    from kubeslice.node import Node, connect
    from kubeslice.node_status import CgroupStatus, Status, Trend, status
    from kubeslice.planning import plan
    from kubeslice.postmortem.incident import Incident
    from kubeslice.postmortem.run import incidents
    from kubeslice.protection.verdict import Verdict
    from kubeslice.provisioning import apply_sync
    from kubeslice.sizing.measured import Sizing, recommend_measured, record_sample
    from kubeslice.sizing.presets import recommend
    from kubeslice.usage.meter import eviction_order
else:
    # Type checkers must not see `__getattr__`, or they would accept any attribute name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
