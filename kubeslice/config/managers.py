"""The settings of the kubelet's CPU manager and memory manager, and the rules by which it refuses them."""

from __future__ import annotations

from kubeslice.config.faults import Faults
from kubeslice.findings import quoted
from kubeslice.model.capacity import HUGEPAGES_PREFIX
from kubeslice.model.quantity import ZERO, Quantity, parse_amount
from kubeslice.model.syntax import parse_choice

_RESERVED_MEMORY = "reservedMemory"


def check_cpu_manager(faults: Faults, reserved_cpu: Quantity) -> None:
    settings = faults.settings
    policy = faults.read("cpuManagerPolicy", parse_choice, settings.cpu_manager_policy, ("none", "static"))
    if policy == "static" and not reserved_cpu:
        cause = "the 'static' policy needs some CPU reserved"
        faults.reject(
            "static-policy-unreserved", "cpuManagerPolicy", cause, 'set kubeReserved: {cpu: "500m"}'
        )
    if policy == "none" and settings.cpu_manager_policy_options:
        cause, fix = (
            "the kubelet refuses options under the 'none' policy",
            "set cpuManagerPolicy: static, or remove them",
        )
        faults.warn("kubelet-refuses", "cpuManagerPolicyOptions", cause, fix)


def read_reserved_memory(faults: Faults) -> dict[int, Quantity]:
    """The memory that is reserved on each NUMA node. The kubelet checks the list under either policy."""
    settings = faults.settings
    policy = faults.read(
        "memoryManagerPolicy", parse_choice, settings.memory_manager_policy, ("None", "Static")
    )
    memory: dict[int, Quantity] = {}
    seen = set()
    for entry in settings.reserved_memory:
        node = entry.get("numaNode", 0)
        memory.setdefault(node, ZERO)
        for resource, text in entry["limits"].items():
            amount = faults.read(_RESERVED_MEMORY, parse_amount, resource, str(text))
            what = None
            if resource != "memory" and not resource.startswith(HUGEPAGES_PREFIX):
                what = "it takes only memory and huge pages"
            elif amount == ZERO:
                what = "an amount may not be zero"
            elif (node, resource) in seen:
                what = "it is listed twice"
            elif resource != "memory" and policy == "Static":
                what = "the Static policy cannot reserve huge pages"
            if what:
                cause = f"the kubelet refuses {quoted(resource)} on NUMA node {quoted(node)}: {what}"
                faults.warn("kubelet-refuses", _RESERVED_MEMORY, cause, "remove that entry")
            seen.add((node, resource))
            if resource == "memory" and amount:
                memory[node] += amount
    return memory
