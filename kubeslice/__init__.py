"""Provision a Kubernetes node's cgroup tree as transient systemd slices, with the kubelet's numbers."""

from kubeslice.config.loading import load_config
from kubeslice.errors import (
    ApplyError,
    DeadlineError,
    InputError,
    KubesliceError,
    RefusedError,
    UnavailableError,
)
from kubeslice.findings import Finding
from kubeslice.model.plan import Plan
from kubeslice.model.pods import PodSlice
from kubeslice.model.policy import NodeConfig
from kubeslice.model.pressure import PressureEvent
from kubeslice.model.report import Change, Report
from kubeslice.model.usage import Summary
from kubeslice.node.checks import check
from kubeslice.node.meter import eviction_order
from kubeslice.node.node import Node, apply_sync, connect
from kubeslice.node.planning import plan

__version__ = "0.1.0"
__all__ = [
    "ApplyError",
    "Change",
    "DeadlineError",
    "Finding",
    "InputError",
    "KubesliceError",
    "Node",
    "NodeConfig",
    "Plan",
    "PodSlice",
    "PressureEvent",
    "RefusedError",
    "Report",
    "Summary",
    "UnavailableError",
    "apply_sync",
    "check",
    "connect",
    "eviction_order",
    "load_config",
    "plan",
]
