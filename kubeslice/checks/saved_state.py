"""The state files of the CPU and memory managers. The kubelet exits unless they suit the node."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from kubeslice.checks.context import CheckContext
from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import Finding, error, info, quoted
from kubeslice.formats.text import is_absent, read_verbatim
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.files import read
from kubeslice.model.syntax import parse_cpu_list, show_cpu_list


def check_saved_state(context: CheckContext) -> Iterator[Finding]:
    for manager, default in (("cpu", "none"), ("memory", "None")):
        yield from _check_file(context, context.kubelets_input or context.desired, manager)
        # The checked input may be only a part of the kubelet's, so its defaults do not count.
        if getattr(context.desired.settings, f"{manager}_manager_policy") != default:
            yield from _check_file(context, context.desired, manager)


def _check_file(context: CheckContext, desired: Desired, manager: str) -> Iterator[Finding]:
    name, kubelet = f"{manager}_manager_state", context.kubelet
    on_node = f"{desired.settings.root_dir}/{name}"
    path = desired.machine.locate(on_node)
    # OpenShift's unit deletes both files before each start.
    if is_absent(path) or (kubelet and name in " ".join(kubelet.service.settings.get("ExecStartPre", ()))):
        return
    try:
        state = json.loads(read_verbatim(path))
        # A newer kubelet wraps its state in a string.
        fault = _fault_of(json.loads(state["data"]) if "data" in state else state, desired, manager)
    except InputError as failure:
        if failure.findings[0].code == "unreadable":
            if not (kubelet and kubelet.process):  # A kubelet that runs has accepted the file.
                yield info("checks-left-out", f"not checked: {failure.findings[0].message}", "run it as root")
            return
        fault = "is damaged"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, BadValueError):
        fault = "is damaged"
    if fault:
        fix = f"drain the node, delete {on_node}, and restart the kubelet"
        yield error("manager-state-differs", f"{path} {fault}, so the kubelet will exit", fix)


def _fault_of(state: Any, desired: Desired, manager: str) -> str | None:
    policy = getattr(desired.settings, f"{manager}_manager_policy")
    if state["policyName"] != policy:
        place = desired.settings.provenance.place(f"{manager}ManagerPolicy")
        return f"is from the policy {quoted(state['policyName'])}, and {place} is {quoted(policy)}"
    if policy.lower() != "static" or desired.settings.is_capacity_assumed:
        return None
    return _fault_of_cpus(state, desired) if manager == "cpu" else _fault_of_memory(state, desired)


def _fault_of_cpus(state: Any, desired: Desired) -> str | None:
    settings, capacity = desired.settings, desired.capacity
    shared = parse_cpu_list(state.get("defaultCpuSet") or "")
    lists = (text for pod in (state.get("entries") or {}).values() for text in pod.values())
    assigned = frozenset(cpu for text in lists for cpu in parse_cpu_list(text))
    if not (shared or assigned):
        return None
    reserved, online = (
        settings.reserved_cpus,
        capacity.online_cpus or frozenset(range(capacity.cpu_millis // 1000)),
    )
    if settings.cpu_manager_policy_options.get("strict-cpu-reservation", "").lower() == "true":
        if taken := reserved & (shared | assigned):
            return f"gives pods the CPUs {show_cpu_list(taken)}, which are now strictly reserved"
        # The kubelet chooses the reserved CPUs itself unless they are listed.
        shared |= reserved or frozenset(sorted(online - shared - assigned)[: settings.reserved("cpu").value])
    if shared | assigned != online:
        return f"has the CPUs {show_cpu_list(shared | assigned)}, and {show_cpu_list(online)} are online"
    if taken := reserved & assigned:
        return f"gives containers the CPUs {show_cpu_list(taken)}, which are now reserved"
    return None


def _fault_of_memory(state: Any, desired: Desired) -> str | None:
    nodes = f"{desired.machine.root}/sys/devices/system/node"
    saved = {
        int(number): node["memoryMap"]["memory"] for number, node in (state.get("machineState") or {}).items()
    }
    online = read(f"{nodes}/online")
    if saved and online and saved.keys() != parse_cpu_list(online):
        return f"has the NUMA nodes {show_cpu_list(frozenset(saved))}, and this machine has {online}"
    for number, memory in saved.items():
        total = re.search(r"MemTotal:\s+(\d+) kB", read(f"{nodes}/node{number}/meminfo") or "")
        if total and memory["total"] != int(total[1]) * 1024:
            return f"has {memory['total']} bytes on NUMA node {number}, which now has {int(total[1]) * 1024}"
        reserved = desired.settings.numa_reserved_memory.get(number)
        if memory["systemReserved"] != (reserved.value if reserved else 0):
            return f"is for another reservedMemory on NUMA node {number}"
    return None
