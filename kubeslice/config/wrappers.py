"""Recognises the files of tools that generate a kubelet's config, so that an error can name the tool."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

from kubeslice.findings import quoted
from kubeslice.formats.yaml_json import LocatedMap, text_at

USE_RENDERED = (
    "give the kubelet's rendered file, which its --config flag names on the node "
    "(often /var/lib/kubelet/config.yaml), or the output of its /configz"
)
_BY_API_GROUP = {
    "node.eks.aws": "a nodeadm NodeConfig (rendered to /etc/kubernetes/kubelet/config.json)",
    "eksctl.io": "an eksctl ClusterConfig (rendered to /etc/kubernetes/kubelet/config.json)",
    "machineconfiguration.openshift.io": "an OpenShift resource (rendered to /etc/kubernetes/kubelet.conf)",
    "karpenter": "a Karpenter resource",
    "kind.x-k8s.io": "a kind cluster",
    "kubeadm": "a kubeadm file with no kubelet settings",
    "kops": "a kops spec with no kubelet settings",
}
_EXPRESSION = re.compile(r"(?<!\$)[*+(] ?[a-z(]|[a-z_)] [*+/-] ")


def has_expressions(kubelet: object) -> bool:
    """Karpenter's `spec.kubelet` looks like that of kops, but has expressions for amounts."""
    if not isinstance(kubelet, LocatedMap):
        return False
    maps = (kubelet.get(key) for key in ("kubeReserved", "systemReserved"))
    amounts = (text_at(reserved, name) for reserved in maps for name in ("cpu", "memory"))
    return any(map(_EXPRESSION.search, (text_at(kubelet, "maxPods"), *amounts)))


def describe_wrapper(blocks: Sequence[LocatedMap]) -> str:
    block = next(filter(None, blocks), None)
    if block is None:
        return "plain text, a list or an empty map"
    for group, description in _BY_API_GROUP.items():
        if group in text_at(block, "apiVersion"):
            return description
    spec, kind = block.get("spec", block), text_at(block, "kind")
    if isinstance(spec, LocatedMap) and has_expressions(spec.get("kubelet")):
        return "a Karpenter spec, with expressions in place of amounts"
    if kind == "Config":
        return "a kubeconfig, with credentials"
    if kind:
        return f"a resource of kind {quoted(kind)}"
    return f"another tool's settings ({', '.join(map(quoted, islice(block, 3)))})"
