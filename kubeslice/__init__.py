"""Provision a Kubernetes node's cgroup tree as transient systemd slices, with the kubelet's numbers."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubeslice.checks.run import check
    from kubeslice.errors import (
        ApplyError,
        DeadlineError,
        InputError,
        KubesliceError,
        RefusedError,
        UnavailableError,
    )
    from kubeslice.findings import Finding
    from kubeslice.inputs.node_config import NodeConfig, load_config
    from kubeslice.model.eviction import PressureEvent
    from kubeslice.model.plan import Plan
    from kubeslice.model.pods import PodSlice
    from kubeslice.model.report import Change, Report
    from kubeslice.model.usage import Summary
    from kubeslice.node import Node, apply_sync, connect
    from kubeslice.planning import plan
    from kubeslice.usage.meter import eviction_order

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

_HOMES = {
    "inputs.node_config": ["NodeConfig", "load_config"],
    "errors": [
        "ApplyError",
        "DeadlineError",
        "InputError",
        "KubesliceError",
        "RefusedError",
        "UnavailableError",
    ],
    "findings": ["Finding"],
    "model.plan": ["Plan"],
    "model.pods": ["PodSlice"],
    "model.eviction": ["PressureEvent"],
    "model.report": ["Change", "Report"],
    "model.usage": ["Summary"],
    "checks.run": ["check"],
    "usage.meter": ["eviction_order"],
    "node": ["Node", "apply_sync", "connect"],
    "planning": ["plan"],
}

if not TYPE_CHECKING:  # or type checkers would let any name pass

    def __getattr__(name: str) -> object:
        """Each name is loaded on first use, so that a command pays only for its own part."""
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
