"""The way from a command's or a function's arguments to `Desired`."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.config.settings import Settings
from kubeslice.errors import bad_argument
from kubeslice.findings import quoted
from kubeslice.inputs.amounts import as_given
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.discovery import discover
from kubeslice.inputs.evaluate import evaluate, on_node
from kubeslice.inputs.node_config import NodeConfig
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine
from kubeslice.model.parsed_settings import KubeletVersion, Provenance


def resolve(
    given: Inputs | NodeConfig | None,
    *,
    root: StrPath = "",
    capacity: Mapping[str, object] | None = None,
    allow_image: bool = False,
    kubelet_version: KubeletVersion | None = None,
) -> Desired:
    """`Inputs` are completed by discovery. None stands for the kubelet's defaults, with no config."""
    node = NodeState(Machine.at(root), capacity or {}, allow_image, kubelet_version)
    if given is None:
        return on_node(Settings(provenance=Provenance(is_complete=False)), node, Inputs())
    if isinstance(given, Inputs):
        return evaluate(node, discover(given, node), given)
    if not isinstance(given, NodeConfig):
        cause = f"the config is {quoted(given)}, not a NodeConfig"
        raise bad_argument(cause, "pass load_config(path) or NodeConfig(...)")
    if given.typed != Inputs():
        return attrs.evolve(on_node(given, node, given.options), typed=given.typed)
    # The config comes from load_node_config(). It counts as discovered unless it or the node has changed.
    current = discovered_input(node)
    return current if as_given(current.written) == as_given(given) else on_node(given, node, given.options)


def discovered_input(node: NodeState) -> Desired:
    """What the boot unit reads: the node's input, with nothing typed."""
    return evaluate(node, discover(Inputs(), node), Inputs())
