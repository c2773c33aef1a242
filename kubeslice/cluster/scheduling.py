"""A cluster's nodes and pods as the scheduler sees them, and its rules for which pod may run where."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from kubeslice.model.capacity import Capacity

Amounts = Mapping[str, int]
"""By resource name. CPU is in thousandths, and `pods` counts pods."""

OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
    "Gt": "{key}>{values}",
    "Lt": "{key}<{values}",
}
"""The operators of a node selector, each as `kubectl --selector` writes it."""

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


def _compares(left: str | None, name: str, right: str) -> bool:
    if left is None or not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
        return False
    return bool(_COMPARISONS[name](int(left), int(right)))


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]
    is_field: bool = False
    """Whether it tests the node's name, and not a label."""

    def holds(self, node: ClusterNode) -> bool:
        value = node.name if self.is_field else node.labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in _COMPARISONS:
            return len(self.values) == 1 and _compares(value, self.operator, self.values[0])
        return (value is not None) == (self.operator == "Exists")

    def __str__(self) -> str:
        form = "{key}={values}" if (self.operator, len(self.values)) == ("In", 1) else None
        return (form or OPERATORS[self.operator]).format(key=self.key, values=",".join(self.values))


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in _COMPARISONS:
            return _compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class Rules(NamedTuple):
    """What a pod asks of a node, apart from room. The replicas of a workload have equal rules."""

    selector: tuple[Requirement, ...]
    affinity: tuple[tuple[Requirement, ...], ...] | None
    """The terms of the required node affinity, of which one has to match."""
    tolerations: tuple[Toleration, ...]

    def unmet(self, node: ClusterNode) -> str | None:
        """What the node lacks for the selector or the affinity. A starting kubelet tests both again."""
        for requirement in self.selector:
            if not requirement.holds(node):
                return str(requirement)
        if self.affinity is None:
            return None
        # A term with no requirement matches no node.
        failed = [[part for part in term if not part.holds(node)] for term in self.affinity if term]
        if not failed:
            return "an empty affinity"
        closest = min(failed, key=len)
        return str(closest[0]) if closest else None

    def allow(self, node: ClusterNode) -> bool:
        return self.unmet(node) is None and all(
            any(toleration.tolerates(taint) for toleration in self.tolerations) for taint in node.taints
        )


class ClusterPod(NamedTuple):
    name: str
    """With its namespace, as in `default/web`."""
    requests: Amounts
    rules: Rules
    is_per_node: bool
    """A DaemonSet's pod or a static one. It cannot move, and a new node would run one too."""
    is_terminating: bool
    may_not_move: bool
    """It has no controller to start it elsewhere, or it depends on something that `rules` does not cover."""


@attrs.frozen(kw_only=True, eq=False)
class ClusterNode:
    name: str
    pool: str
    capacity: Capacity
    allocatable: Amounts
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Only the taints that keep pods away."""
    is_schedulable: bool
    pods: list[ClusterPod]
