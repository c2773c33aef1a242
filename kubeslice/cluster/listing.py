"""Reads the output of `kubectl get nodes,pods -A -o json`, and keeps only what counts for allocatable."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import quoted
from kubeslice.formats.text import name_of, not_understood, past_limit, read_large_text
from kubeslice.manifests.reader import PodReader
from kubeslice.model.capacity import HUGEPAGES_PREFIX, Capacity
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import parse_amount

MAX_BYTES = 768 * 2**20
MAX_COMMAS = 25_000_000  # Commas stand for the number of values, each of which takes time to parse.
RESOURCES = ("cpu", "memory", STORAGE, "pods")

_GIVE = "give the output of `kubectl get nodes,pods -A -o json`"
# A Node does not show its PIDs, and no pod requests any.
_ANY_MACHINE = Capacity(cpu_millis=1, memory_bytes=1, pids=2**22)


class ClusterNode(NamedTuple):
    name: str
    capacity: Capacity
    allocatable: Mapping[str, int]
    """For each of `RESOURCES` that the Node shows. CPU is in thousandths."""
    pods: list[Pod]


def read_cluster(path: str) -> list[ClusterNode]:
    """Raises `InputError` for any node or pod that cannot be read, since it would not be counted."""
    file, text = name_of(path), read_large_text(path, MAX_BYTES)
    if text.count(",") > MAX_COMMAS:
        raise past_limit(file, f"it has more than {MAX_COMMAS:,} values", "select some of the nodes and pods")
    nodes: dict[str, ClusterNode] = {}
    pods: dict[str, list[Pod]] = defaultdict(list)

    def take(block: dict[str, Any]) -> dict[str, Any] | None:
        """The parser hands over each item as it ends, so only one is in memory at a time."""
        if "metadata" not in block or block.get("kind") not in ("Node", "Pod"):
            return block
        if block["kind"] == "Node":
            node = _read_node(block, file, pods)
            nodes[node.name] = node
        elif not (reader := PodReader(block)).is_finished:
            if (pod := reader.pod()) is None:
                raise InputError(*reader.findings(f"{file}: "))
            pods[reader.node].append(pod)
        return None

    try:
        listed = json.loads(text, object_hook=take)
    except json.JSONDecodeError as fault:
        raise not_understood(f"{file}:{fault.lineno}", f"it is not JSON: {fault.msg}", _GIVE) from None
    except (ValueError, RecursionError):
        raise past_limit(file, "it is nested too deeply, or holds a huge number", _GIVE) from None
    items = listed.get("items") if isinstance(listed, dict) else None
    for number, item in enumerate(items if isinstance(items, list) else (), 1):
        if item is not None:
            raise not_understood(file, f"item {number} is neither a Node nor a Pod", _GIVE)
    # Every node of a working cluster has some pod, so a list without any was made by another command.
    if not (nodes and any(pods.values())):
        raise not_understood(file, f"it lists no {'pod' if nodes else 'node'}", _GIVE)
    return list(nodes.values())


def _read_node(block: Mapping[str, Any], file: str, pods: Mapping[str, list[Pod]]) -> ClusterNode:
    name = None
    try:
        name, status = block["metadata"]["name"], block["status"]
        size = {
            resource: text
            for resource, text in status["capacity"].items()
            if (resource in (STORAGE, "cpu", "memory") and text != "0")
            or resource.startswith(HUGEPAGES_PREFIX)
        }
        room = {
            resource: parse_amount(resource, str(status["allocatable"][resource]))
            for resource in RESOURCES
            if resource in size or resource != STORAGE
        }
        amounts = {key: amount.millis if key == "cpu" else amount.value for key, amount in room.items()}
        size = {**size, "cpu": size["cpu"], "memory": size["memory"]}
        return ClusterNode(str(name), _ANY_MACHINE.overridden(size), amounts, pods[name])
    except (BadValueError, InputError, LookupError, TypeError, AttributeError):
        cause = f"node {quoted(name)} shows no valid capacity and allocatable"
        raise not_understood(
            file, cause, "wait until its kubelet has reported them, or leave it out"
        ) from None
