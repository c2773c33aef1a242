"""One manifest to one `Pod`. This runs for every pod at every sync, so a sound manifest takes no detour."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from kubeslice.config import pod_keys
from kubeslice.config.documents import TEMPLATE
from kubeslice.config.pod_keys import Level
from kubeslice.config.values import shown
from kubeslice.errors import BadValueError
from kubeslice.findings import Finding, error, quoted
from kubeslice.model import resources
from kubeslice.model.capacity import HUGEPAGES_PREFIX, hugepage_size
from kubeslice.model.names import parse_pod_uid
from kubeslice.model.pods import QOS_CLASSES, Pod
from kubeslice.model.quantity import INT64_MAX, Quantity, parse_amount
from kubeslice.model.resources import Amounts, Resources
from kubeslice.model.scalars import parse_choice

MAX_NAME_LENGTH = 253

_STATIC_UID = "kubernetes.io/config.hash"
_CRITICAL_PRIORITY = 2_000_000_000
_SYSTEM_PRIORITIES = {"system-cluster-critical": _CRITICAL_PRIORITY, "system-node-critical": 2_000_001_000}
_NOTHING: Mapping[str, Any] = {}
_AMOUNT_TYPES = (str, int, float, Decimal, type(None))


@lru_cache(maxsize=4096, typed=True)
def _millis(resource: str, amount: object) -> int | None:
    """None for a resource that has no bearing on a slice."""
    if not isinstance(resource, str):
        raise BadValueError("it is not a resource", "write cpu or memory")
    if "/" in resource or resource == "ephemeral-storage":
        return None
    if resource.startswith(HUGEPAGES_PREFIX):
        hugepage_size(resource)
    else:
        parse_choice(resource, ("cpu", "memory", "ephemeral-storage", "hugepages-2Mi"))
    if isinstance(amount, int) and abs(amount) > INT64_MAX:
        raise BadValueError("it is more than 64 bits can hold", "lower it")
    return parse_amount(resource, "" if amount is None else str(amount)).millis


def _stable_uid(namespace: str, name: str) -> str:
    import hashlib  # slow to import, and pods from an API server never need it

    digits = hashlib.sha256(f"{namespace}/{name}".encode(errors="surrogatepass")).hexdigest()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))


class PodReader:
    """Reads who the pod is at once, and the rest in `pod`."""

    def __init__(self, manifest: Any) -> None:
        self._faults: list[tuple[str, str, str, str]] = []
        if not isinstance(manifest, (dict, Mapping)):
            manifest = pod_keys.from_client(manifest) if hasattr(manifest, "spec") else manifest
        elif "api_version" in manifest:
            manifest = pod_keys.from_client(manifest)
        top = self._block(manifest, "the manifest", pod_keys.POD)
        metadata = self._block(top.get("metadata"), "metadata", pod_keys.METADATA)
        self._kind = top.get("kind") or "Pod"
        self._spec = self._block(top.get("spec"), "spec", pod_keys.SPEC)
        self._status = self._block(top.get("status"), "status")
        self._annotations = self._block(metadata.get("annotations"), "metadata.annotations")
        self.name = self._text(metadata, "name")
        self.namespace = self._text(metadata, "namespace") or "default"
        self.node = self._text(self._spec, "nodeName")
        self.is_finished = self._status.get("phase") in ("Succeeded", "Failed")
        self.uid = self._uid(metadata) if self._kind == "Pod" else ""

    @property
    def title(self) -> str:
        return f"pod {self.namespace}/{self.name}" if self.name else f"pod {self.uid or 'without a name'}"

    def findings(self, place: str = "") -> list[Finding]:
        return [
            error(code, f"{place}{self.title}: {path}: {cause}", fix, self.uid)
            for code, path, cause, fix in self._faults
        ]

    def pod(self) -> Pod | None:
        """None if there are `findings`."""
        if self._kind != "Pod":
            self._faults = [
                ("not-a-pod", "kind", f"{shown(self._kind)} is not Pod", "give the pods themselves")
            ]
            return None
        spec = self._spec
        containers = self._containers("initContainers") + self._containers("containers")
        pod_level = self._pod_level(containers) if spec.get("resources") else None
        overhead = self._amounts(spec["overhead"], "spec", "overhead") if spec.get("overhead") else None
        priority = self._priority()
        qos_class = self._status.get("qosClass") or resources.qos_class(
            [pod_level] if pod_level else containers
        )
        if qos_class not in QOS_CLASSES:
            self._reject("status.qosClass", f"{shown(qos_class)} is not a QoS class", "remove it")
        if self._faults:
            return None
        own = resources.effective(containers, pod_level)
        requests, limits, _ = resources.with_overhead(own, overhead) if overhead else own
        if max((0, *requests.values(), *limits.values())) > INT64_MAX and not self._fits(requests, limits):
            return None
        memory_request = -(-requests.get("memory", 0) // 1000)
        return Pod(
            uid=self.uid,
            namespace=self.namespace,
            name=self.name,
            qos_class=qos_class,
            cpu_request_millis=requests.get("cpu", 0),
            memory_request_bytes=memory_request,
            cpu_limit_millis=limits.get("cpu") or None,
            memory_limit_bytes=-(-limits.get("memory", 0) // 1000) or None,
            hugepages=_hugepages(requests),
            has_pod_level_resources=pod_level is not None,
            has_whole_cpu_container=qos_class == "Guaranteed"
            and not pod_level
            and any(container.requests.get("cpu", 1) % 1000 == 0 for container in containers),
            priority=priority,
            critical=priority >= _CRITICAL_PRIORITY or self._is_static(),
            eviction_request_bytes=memory_request if own.requests.get("memory") else 0,
        )

    def _reject(self, path: str, cause: str, fix: str, code: str = "bad-value") -> None:
        self._faults.append((code, path, cause, fix))

    def _reject_value(self, path: str, fault: BadValueError) -> None:
        self._reject(path, fault.findings[0].message, fault.findings[0].fix)

    def _reject_type(self, path: str, value: object, expected: str) -> None:
        if isinstance(value, str) and TEMPLATE.search(value):
            self._reject(path, f"{quoted(value)} is an unfilled template", "render the manifest first")
        else:
            self._reject(path, f"{shown(value)} does not fit here", f"give {expected}")

    def _block(self, value: object, path: str, level: Level | None = None) -> Mapping[str, Any]:
        if type(value) is not dict:
            if value is None:
                return _NOTHING
            if not isinstance(value, (dict, Mapping)):
                self._reject_type(path, value, "a mapping")
                return _NOTHING
            for key in sorted(getattr(value, "repeated", ())):
                if key in (level.read if level else resources.COMPUTE):
                    self._reject(path, f"{key} is repeated", "merge the two, or remove one", "key-repeated")
        if level and not level.usual.issuperset(value):
            self._faults += [(code, path, cause, fix) for code, cause, fix in pod_keys.slips(value, level)]
        return value

    def _text(self, block: Mapping[str, Any], key: str) -> str:
        value = block.get(key)
        if value is None:
            return ""
        if isinstance(value, str) and len(value) <= MAX_NAME_LENGTH and "{{" not in value:
            return str(value)
        self._reject_type(key, value, f"a string of up to {MAX_NAME_LENGTH} characters")
        return ""

    def _uid(self, metadata: Mapping[str, Any]) -> str:
        # A mirror pod has a UID of its own, but the kubelet names the slice after the static pod.
        uid = self._text(self._annotations, _STATIC_UID) or self._text(metadata, "uid")
        if uid:
            try:
                return parse_pod_uid(uid)
            except BadValueError as fault:
                self._reject_value("metadata.uid", fault)
        elif self.name and metadata.get("uid") in (None, ""):
            return _stable_uid(self.namespace, self.name)
        elif not self._faults:
            self._reject("metadata", "there is neither a name nor a uid", "set metadata.name")
        return ""

    def _is_static(self) -> bool:
        annotations = self._annotations
        is_mirror = _STATIC_UID in annotations or "kubernetes.io/config.mirror" in annotations
        return is_mirror or annotations.get("kubernetes.io/config.source", "api") != "api"

    def _priority(self) -> int:
        written = self._spec.get("priority")
        if written is None:
            return _SYSTEM_PRIORITIES.get(self._text(self._spec, "priorityClassName"), 0)
        if isinstance(written, str) and re.fullmatch("-?[0-9]{1,10}", written):
            return int(written)
        if type(written) is int:
            return written
        self._reject_type("spec.priority", written, "a whole number")
        return 0

    def _containers(self, key: str) -> list[Resources]:
        listed = self._spec.get(key)
        if not listed:
            if key == "containers":
                self._reject("spec.containers", "there are none", "list at least one container")
            return []
        if not isinstance(listed, (list, tuple)):
            self._reject_type(f"spec.{key}", listed, "a list, with a dash before each container")
            return []
        containers = []
        for index, item in enumerate(listed):
            path = f"spec.{key}[{index}]"
            container = self._block(item, path, pod_keys.CONTAINER)
            if "resources" not in container and (parent := pod_keys.buried_resources(container)):
                cause = f"resources is indented under {quoted(parent)}"
                self._reject(path, cause, "put it directly under the container", "key-misplaced")
            requests, limits = self._resources(container.get("resources"), f"{path}.resources")
            ends = key == "initContainers" and not self._is_sidecar(container, path)
            containers.append(resources.container_defaults(requests, limits, ends))
        return containers

    def _is_sidecar(self, container: Mapping[str, Any], path: str) -> bool:
        policy = container.get("restartPolicy")
        if policy not in (None, "Always", "OnFailure", "Never"):
            self._reject_type(f"{path}.restartPolicy", policy, "Always, OnFailure or Never")
        return bool(policy == "Always")

    def _pod_level(self, containers: list[Resources]) -> Resources | None:
        requests, limits = self._resources(self._spec["resources"], "spec.resources")
        if self._faults or not (requests or limits):
            return None
        return resources.pod_defaults(Resources(requests, limits), containers)

    def _resources(self, written: object, path: str) -> tuple[Amounts, Amounts]:
        block = self._block(written, path, pod_keys.RESOURCES)
        requests = self._amounts(block.get("requests"), path, "requests")
        limits = self._amounts(block.get("limits"), path, "limits")
        for name, limit in limits.items():
            if requests.get(name, 0) > limit:
                request, most = (Quantity.of(millis=amounts[name]) for amounts in (requests, limits))
                cause = f"the {name} request of {request} is above its limit of {most}"
                self._reject(path, cause, "lower the request, or raise the limit")
        return requests, limits

    def _amounts(self, written: Any, path: str, key: str) -> Amounts:
        amounts: Amounts = {}
        if written is None:
            return amounts
        for name, amount in (
            written if type(written) is dict else self._block(written, f"{path}.{key}")
        ).items():
            try:
                if type(amount) is not str and not isinstance(amount, _AMOUNT_TYPES):
                    self._reject_nested(name, amount, f"{path}.{key}")
                elif (millis := _millis(name, amount)) is not None:
                    amounts[name] = millis
            except BadValueError as fault:
                self._reject_value(f"{path}.{key}.{name!s:.80}", fault)
        return amounts

    def _reject_nested(self, name: object, value: object, path: str) -> None:
        if name in pod_keys.RESOURCES.read:
            self._reject(
                path, f"{name} is at the wrong indentation", "put it under resources", "key-misplaced"
            )
        else:
            self._reject_type(f"{path}.{name!s:.80}", value, "an amount, such as 500m or 512Mi")

    def _fits(self, *totals: Amounts) -> bool:
        for name, millis in (entry for amounts in totals for entry in amounts.items()):
            if millis > INT64_MAX * (1 if name == "cpu" else 1000):
                self._reject("spec", f"the total of {name} is more than 64 bits can hold", "lower it")
        return not self._faults


def _hugepages(requests: Amounts) -> dict[int, int]:
    pages: dict[int, int] = {}
    for name in requests:
        if name not in resources.COMPUTE:
            size = hugepage_size(name)
            pages[size] = pages.get(size, 0) - (-requests[name] // 1000)
    return pages
