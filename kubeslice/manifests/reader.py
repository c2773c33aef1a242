"""Convert one manifest to a `Pod`. This runs for every pod at every sync, so valid input must be fast."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kubeslice.errors import BadValueError
from kubeslice.findings import Finding, error, quoted
from kubeslice.formats.yaml_json import TEMPLATE, shown
from kubeslice.manifests import keys
from kubeslice.manifests.allocation import allocated, container_status, is_resize_pending, mappings_in
from kubeslice.manifests.clients import from_client
from kubeslice.manifests.fields import Fields
from kubeslice.manifests.process import read_process
from kubeslice.model import pod_resources
from kubeslice.model.names import QOS_CLASSES, parse_pod_uid
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pod_resources import Amounts, Resources
from kubeslice.model.pods import Container, ContainerKind, Pod, pod_title
from kubeslice.model.quantity import INT64_MAX, ceil_div

_STATIC_UID = "kubernetes.io/config.hash"
_CRITICAL_PRIORITY = 2_000_000_000
_MEMORY_PRESSURE_TAINT = "node.kubernetes.io/memory-pressure"
_SYSTEM_PRIORITIES = {"system-cluster-critical": _CRITICAL_PRIORITY, "system-node-critical": 2_000_001_000}


def _stable_uid(namespace: str, name: str) -> str:
    import hashlib  # It is slow to import, and pods from an API server never need it.

    digits = hashlib.sha256(f"{namespace}/{name}".encode(errors="surrogatepass")).hexdigest()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))


class PodReader(Fields):
    """The constructor reads the pod's identity, and `pod` reads the rest."""

    def __init__(self, manifest: Any) -> None:
        super().__init__()
        if not isinstance(manifest, (dict, Mapping)):
            manifest = from_client(manifest) if hasattr(manifest, "spec") else manifest
        elif "api_version" in manifest:
            manifest = from_client(manifest)
        top = self.block(manifest, "the manifest", keys.POD)
        metadata = self.block(top.get("metadata"), "metadata", keys.METADATA)
        self._kind = top.get("kind") or "Pod"
        self._annotations = self.block(metadata.get("annotations"), "metadata.annotations")
        self.name = self.text(metadata, "name")
        self.namespace = self.text(metadata, "namespace") or "default"
        self.is_uid_certain = True
        """False if the manifest has a fault that may have changed its UID. It may then describe any pod."""
        self.uid = self._uid(metadata) if self._kind == "Pod" else ""
        self.is_uid_certain &= bool(self.uid) and not self.faults
        self._spec = self.block(top.get("spec"), "spec", keys.SPEC)
        self._status = self.block(top.get("status"), "status")
        self.node = self.text(self._spec, "nodeName")
        self.is_finished = self._status.get("phase") in ("Succeeded", "Failed")
        self.is_admitted = bool(metadata.get("resourceVersion") or self._status.get("phase"))
        self._is_resize_pending = bool(self._status) and is_resize_pending(self._status)
        if "namespace" in top or "uid" in top or "namespace" in self._spec or "uid" in self._spec:
            self.is_uid_certain = False  # These keys belong under metadata.

    @property
    def title(self) -> str:
        return pod_title(self.uid, self.namespace, self.name)

    def findings(self, place: str = "") -> list[Finding]:
        return [
            error(code, f"{place}{self.title}: {path}: {cause}", fix, self.uid)
            for code, path, cause, fix in self.faults
        ]

    def pod(self) -> Pod | None:
        """The pod, or None if the manifest has faults. `findings` then lists them."""
        if self._kind != "Pod":
            self.faults.clear()
            self.reject("kind", f"{shown(self._kind)} is not Pod", "give the pods themselves", "not-a-pod")
            return None
        spec = self._spec
        named = self._containers("initContainers") + self._containers("containers")
        containers = [container.resources for container in named]
        pod_level = self._pod_level(containers) if spec.get("resources") else None
        overhead = self.amounts(spec["overhead"], "spec.overhead") if spec.get("overhead") else None
        priority = self._priority()
        qos_class = self._status.get("qosClass") or pod_resources.qos_class(containers, pod_level)
        if qos_class not in QOS_CLASSES:
            self.reject("status.qosClass", f"{shown(qos_class)} is not a QoS class", "remove it")
        if self.faults:
            return None
        effective = pod_resources.effective(containers, pod_level)
        requests, limits, _ = pod_resources.with_overhead(effective, overhead) if overhead else effective
        if max((0, *requests.values(), *limits.values())) > INT64_MAX and not self._fits(requests, limits):
            return None
        memory_request = pod_resources.memory_bytes(requests)
        critical = priority >= _CRITICAL_PRIORITY or self._is_static()
        return Pod(
            uid=self.uid,
            namespace=self.namespace,
            name=self.name,
            qos_class=qos_class,
            cpu_request_millis=requests.get("cpu", 0),
            memory_request_bytes=memory_request,
            cpu_limit_millis=limits.get("cpu") or None,
            memory_limit_bytes=pod_resources.memory_bytes(limits) or None,
            hugepages=pod_resources.hugepages(requests),
            storage_request_bytes=ceil_div(requests.get(STORAGE, 0), 1000),
            containers=tuple(named),
            finished=self.is_finished,
            pod_level=pod_level,
            priority=priority,
            critical=critical,
            node_critical=critical and spec.get("priorityClassName") == "system-node-critical",
            tolerates_memory_pressure=qos_class != "BestEffort" or self._tolerates(_MEMORY_PRESSURE_TAINT),
            eviction_request_bytes=memory_request if effective.requests.get("memory") else 0,
        )

    def _uid(self, metadata: Mapping[str, Any]) -> str:
        # A mirror pod has a different UID, but the kubelet names the slice after the static pod.
        uid = self.text(self._annotations, _STATIC_UID) or self.text(metadata, "uid")
        if uid:
            try:
                return parse_pod_uid(uid)
            except BadValueError as fault:
                self.reject_value("metadata.uid", fault)
        elif self.name and metadata.get("uid") in (None, ""):
            # The UID now depends on the namespace, so any unknown key may be a misspelling that changes it.
            is_template = TEMPLATE.search(self.namespace + self.name)
            self.is_uid_certain = keys.METADATA.usual.issuperset(metadata) and not is_template
            return _stable_uid(self.namespace, self.name)
        elif not self.faults:
            self.reject("metadata", "there is neither a name nor a uid", "set metadata.name")
        return ""

    def _is_static(self) -> bool:
        annotations = self._annotations
        is_mirror = _STATIC_UID in annotations or "kubernetes.io/config.mirror" in annotations
        return is_mirror or annotations.get("kubernetes.io/config.source", "api") != "api"

    def _tolerates(self, taint: str) -> bool:
        """Whether a toleration matches this taint, which has no value and the effect NoSchedule."""
        return any(
            toleration.get("key") in (taint, None, "")
            and toleration.get("effect") in ("NoSchedule", None, "")
            and (toleration.get("operator") == "Exists" or not toleration.get("value"))
            for toleration in mappings_in(self._spec.get("tolerations"))
        )

    def _priority(self) -> int:
        written = self._spec.get("priority")
        if written is None:
            return _SYSTEM_PRIORITIES.get(self.text(self._spec, "priorityClassName"), 0)
        if isinstance(written, str) and re.fullmatch("-?[0-9]{1,10}", written):
            return int(written)
        if type(written) is int:
            return written
        self.reject_type("spec.priority", written, "a whole number")
        return 0

    def _containers(self, key: str) -> list[Container]:
        listed = self._spec.get(key)
        if not listed:
            if key == "containers":
                self.reject("spec.containers", "there are none", "list at least one container")
            return []
        if not isinstance(listed, (list, tuple)):
            self.reject_type(f"spec.{key}", listed, "a list, with a dash before each container")
            return []
        containers = []
        for index, item in enumerate(listed):
            path = f"spec.{key}[{index}]"
            container = self.block(item, path, keys.CONTAINER)
            if "resources" not in container and (parent := keys.misplaced_resources(container)):
                cause = f"resources is indented under {quoted(parent)}"
                self.reject(path, cause, "put it directly under the container", "key-misplaced")
            elif (
                index
                and "name" not in container
                and "resources" in container
                and _is_named(listed[index - 1])
            ):
                cause = "a stray dash makes resources part of a container without a name"
                self.reject(path, cause, "remove the dash, or name the container", "key-misplaced")
            name = "" if container.get("name") is None else str(container["name"])
            requests, limits = self.resources(container.get("resources"), f"{path}.resources")
            if self._is_resize_pending:
                status, place = container_status(self._status, name), f"the status of {quoted(name)}"
                requests, limits = allocated(self, status, place, requests, limits)
            kind = self._init_kind(container, path) if key == "initContainers" else "app"
            resources = pod_resources.container_defaults(requests, limits, kind == "init")
            process = read_process(self._spec, container, path, self._annotations)
            containers.append(Container(name, kind, resources, process))
        return containers

    def _init_kind(self, container: Mapping[str, Any], path: str) -> ContainerKind:
        policy = container.get("restartPolicy")
        if policy not in (None, "Always", "OnFailure", "Never"):
            self.reject_type(f"{path}.restartPolicy", policy, "Always, OnFailure or Never")
        return "sidecar" if policy == "Always" else "init"

    def _pod_level(self, containers: list[Resources]) -> Resources | None:
        requests, limits = self.resources(self._spec["resources"], "spec.resources")
        if self._is_resize_pending:
            requests, limits = allocated(self, self._status, "status", requests, limits)
        if self.faults or not {*requests, *limits} - {STORAGE}:
            return None
        return pod_resources.pod_defaults(Resources(requests, limits), containers)

    def _fits(self, *totals: Amounts) -> bool:
        for name, millis in (entry for amounts in totals for entry in amounts.items()):
            if millis > INT64_MAX * (1 if name == "cpu" else 1000):
                self.reject("spec", f"the total of {name} is more than 64 bits can hold", "lower it")
        return not self.faults


def _is_named(container: object) -> bool:
    return isinstance(container, Mapping) and "name" in container
