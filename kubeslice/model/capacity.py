"""A machine's CPU, memory, PIDs, huge pages and storage."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import Finding, Place, quoted
from kubeslice.model.parsed_settings import DEFAULT_MAX_PODS, RESOURCES, STORAGE
from kubeslice.model.quantity import Quantity, parse_amount
from kubeslice.model.syntax import parse_choice

HUGEPAGES_PREFIX = "hugepages-"


@attrs.frozen(kw_only=True)
class Capacity:
    """What a machine has: the figures from /proc and /sys, or those given as `capacity`."""

    cpu_millis: int
    memory_bytes: int
    pids: int
    hugepages: Mapping[int, int] = attrs.field(factory=dict)
    """Bytes set aside for each page size."""
    online_cpus: frozenset[int] | None = None
    """The online CPUs' numbers. If it is None, they count up from 0."""
    ephemeral_storage_bytes: int | None = None
    """The size of the disk that holds the kubelet's folder, or None if that is not known."""

    def amount(self, resource: str) -> Quantity:
        if resource == "cpu":
            return Quantity.of(millis=self.cpu_millis)
        amounts = {"memory": self.memory_bytes, "pid": self.pids, STORAGE: self.ephemeral_storage_bytes or 0}
        return Quantity.of(amounts[resource])

    def pod_limit(self, max_pods: int, pods_per_core: int) -> int:
        limit = max_pods if max_pods >= 0 else DEFAULT_MAX_PODS
        return min(limit, pods_per_core * self.amount("cpu").value) if pods_per_core > 0 else limit

    def overridden(self, amounts: Mapping[str, object]) -> Capacity:
        """A copy in which `amounts`, such as `{"cpu": "6", "memory": "8Gi"}`, replace those resources."""
        capacity = self
        faults: list[Finding] = []
        for resource, text in amounts.items():
            try:
                capacity = capacity._with(str(resource), str(text))
            except BadValueError as fault:
                faults.append(fault.at(Place(f"capacity {resource}")))
        if faults:
            raise InputError(*faults)
        return capacity

    def _with(self, resource: str, text: str) -> Capacity:
        if resource.startswith(HUGEPAGES_PREFIX):
            pages = {**self.hugepages, hugepage_size(resource): parse_amount(resource, text).value}
            return attrs.evolve(self, hugepages=pages)
        amount = parse_amount(parse_choice(resource, (*RESOURCES, "hugepages-2Mi")), text)
        if not amount:
            raise BadValueError("a machine's capacity cannot be zero", "give an amount above zero")
        if resource == "cpu":
            return attrs.evolve(self, cpu_millis=amount.millis, online_cpus=None)
        if resource == "memory":
            return attrs.evolve(self, memory_bytes=amount.value)
        if resource == STORAGE:
            return attrs.evolve(self, ephemeral_storage_bytes=amount.value)
        return attrs.evolve(self, pids=amount.value)


def hugepage_size(resource: str) -> int:
    """The page size in bytes that a name such as `hugepages-2Mi` stands for."""
    size = parse_amount(resource, resource.removeprefix(HUGEPAGES_PREFIX)).value
    if size < 1024 or size & (size - 1):
        raise BadValueError(f"{quoted(resource)} names no page size", "write hugepages-2Mi or hugepages-1Gi")
    return size
