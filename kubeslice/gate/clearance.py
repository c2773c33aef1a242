"""What `install` has let through by --pods or --force, so that the kubelet's start does not hold it back.

A clearance counts only for the same allocatable and for no further pod, and ends at a reboot.
"""

from __future__ import annotations

import contextlib
import json

from kubeslice.gate.node_pods import NodePods, amounts_of
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.files import read
from kubeslice.model.installed_files import CLEARANCE_FILE
from kubeslice.model.plan import allocatable


def clearance_for(pods: NodePods, coming: Desired) -> str:
    """The text of the file."""
    room = amounts_of(allocatable(coming.tree))
    return json.dumps({"version": 1, "allocatable": room, "pods": sorted(pods.requests)}) + "\n"


def is_cleared(pods: NodePods, coming: Desired) -> bool:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        cleared = json.loads(read(coming.machine.locate(CLEARANCE_FILE)) or "")
        is_same_room = cleared["allocatable"] == amounts_of(allocatable(coming.tree))
        return bool(is_same_room and set(cleared["pods"]) >= pods.requests.keys())
    return False
