"""Reads the output of `kubectl get nodes,pods -A -o json`, and keeps only what decides where pods fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kubeslice.cluster.json_items import GIVE_LIST, SELECT_FEWER, read_items
from kubeslice.cluster.scheduling import (
    OPERATORS,
    ClusterNode,
    ClusterPod,
    Requirement,
    Rules,
    Taint,
    Toleration,
)
from kubeslice.errors import BadValueError, InputError
from kubeslice.findings import Place, quoted
from kubeslice.formats.text import name_of, not_understood, past_limit
from kubeslice.manifests.reader import PodReader
from kubeslice.model.admission import requests_of
from kubeslice.model.capacity import HUGEPAGES_PREFIX, Capacity
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.quantity import ceil_div, parse_amount, show_millis

# Kubernetes itself supports 5,000 nodes and 150,000 pods.
MAX_NODES, MAX_ITEMS = 10_000, 250_000

_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
)
_ROLE_PREFIX = "node-role.kubernetes.io/"
_VIRTUAL_NODE_LABELS = {("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MAX_TEXT_LENGTH = 317  # The longest key of a label.
# A Node does not show its PIDs, and no pod requests any.
_ANY_MACHINE = Capacity(cpu_millis=1, memory_bytes=1, pids=2**22)


class Cluster(NamedTuple):
    nodes: list[ClusterNode]
    skipped: list[str]
    """The names of Windows and virtual nodes, on which kubeslice cannot be installed."""


def read_cluster(path: str) -> Cluster:
    """Raises `InputError` for any node or pod that cannot be read, since it would not be counted."""
    file = name_of(path)
    try:
        nodes = _read_nodes(path, file)
    except MemoryError:
        nodes = None  # The error is made below, once the traceback has let go of what was read.
    if nodes is None:
        raise past_limit(file, "it does not fit in this machine's memory", SELECT_FEWER)
    cluster = Cluster(
        [node for node in nodes.values() if node], [name for name, node in nodes.items() if not node]
    )
    if not nodes:
        raise not_understood(file, "it lists no node", "append the output of `kubectl get nodes -o json`")
    if not cluster.nodes:
        raise not_understood(file, "it lists only Windows and virtual nodes", GIVE_LIST)
    # Every node of a working cluster has some pod, so a list without any was made by another command.
    if not any(node.pods for node in cluster.nodes):
        fix = "append the output of `kubectl get pods -A -o json`"
        raise not_understood(file, "it lists no pod on its nodes", fix)
    for node in cluster.nodes:
        node.pods[:] = (_with_resources_of(node, pod) for pod in node.pods)
    return cluster


def _with_resources_of(node: ClusterNode, pod: ClusterPod) -> ClusterPod:
    """Drop the requests for resources that the pod's node lacks. Nodes evidently do not provide those."""
    if pod.requests.keys() <= node.allocatable.keys():
        return pod
    return pod._replace(
        requests={name: pod.requests[name] for name in pod.requests if name in node.allocatable}
    )


def _read_nodes(path: str, file: str) -> dict[str, ClusterNode | None]:
    nodes: dict[str, ClusterNode | None] = {}
    pods: dict[str, list[ClusterPod]] = defaultdict(list)
    seen: set[tuple[str, str]] = set()
    known_rules: dict[Rules, Rules] = {}
    for number, item in enumerate(read_items(path), 1):
        if number > MAX_ITEMS:
            raise past_limit(file, f"it has more than {MAX_ITEMS:,} items", SELECT_FEWER)
        title = f"item {number}"
        try:
            kind = _kind(item)
            if kind == "Node":
                name = _text(item, "metadata", "name")
                title, identity = f"node {quoted(name)}", (name, "")
                nodes[name] = _read_node(item, name, file, pods[name]) if _can_run_kubeslice(item) else None
            elif kind != "Pod":
                raise not_understood(file, f"{title} is neither a Node nor a Pod", GIVE_LIST)
            elif (reader := PodReader(item)).is_finished:
                continue
            else:
                title, identity = reader.title, (reader.node, reader.uid)
                pods[reader.node].append(_read_pod(item, reader, file, known_rules))
        except BadValueError as fault:
            raise InputError(fault.at(Place(file, title))) from None
        if identity in seen:
            raise not_understood(file, f"{title} is listed twice", GIVE_LIST)
        seen.add(identity)
        if len(nodes) > MAX_NODES:
            raise past_limit(file, f"it has more than {MAX_NODES:,} nodes", SELECT_FEWER)
    return nodes


def _kind(item: object) -> object:
    """The items of the API's own NodeList and PodList have no kind, so their fields have to tell."""
    if not isinstance(item, dict) or "metadata" not in item:
        return None
    if "kind" in item:
        return item["kind"]
    if "containers" in _mapping(item, "spec"):
        return "Pod"
    return "Node" if _mapping(item, "status").keys() & {"allocatable", "nodeInfo"} else None


def _can_run_kubeslice(node: Mapping[str, Any]) -> bool:
    labels = _texts(node, "metadata", "labels")
    system = _text(node, "status", "nodeInfo", "operatingSystem") or labels.get("kubernetes.io/os", "")
    return system.lower() != "windows" and not labels.items() & _VIRTUAL_NODE_LABELS


def _read_node(node: Mapping[str, Any], name: str, file: str, pods: list[ClusterPod]) -> ClusterNode:
    if not name:
        raise BadValueError("it has no metadata.name", GIVE_LIST)
    size, room = (_amounts(node, "status", key) for key in ("capacity", "allocatable"))
    if not size.get(STORAGE):
        room.pop(STORAGE, None)
    if not (size.get("cpu") and size.get("memory") and room.keys() >= {"cpu", "memory", "pods"}):
        cause = f"node {quoted(name)} shows no valid capacity and allocatable"
        raise not_understood(file, cause, "wait until its kubelet has reported them, or leave it out")
    machine = {
        resource: f"{amount}m" if resource == "cpu" else amount
        for resource, amount in size.items()
        if amount
        and resource.startswith(("cpu", "memory", STORAGE, HUGEPAGES_PREFIX))
        and "/" not in resource
    }
    capacity, labels = _ANY_MACHINE.overridden(machine), _texts(node, "metadata", "labels")
    taints = [Taint(*(_text(taint, key) for key in Taint._fields)) for taint in _list(node, "spec", "taints")]
    is_ready = all(
        condition.get("status") == "True"
        for condition in _list(node, "status", "conditions")
        if condition.get("type") == "Ready"
    )
    return ClusterNode(
        name=name,
        pool=_pool_of(labels, capacity),
        capacity=capacity,
        allocatable=room,
        labels=labels,
        taints=tuple(taint for taint in taints if taint.effect != "PreferNoSchedule"),
        is_schedulable=is_ready and not _at(node, "spec", "unschedulable"),
        pods=pods,
    )


def _pool_of(labels: Mapping[str, str], capacity: Capacity) -> str:
    """Without a provider's label, the nodes of one role and size count as a pool."""
    for key in _POOL_LABELS:
        if labels.get(key):
            return labels[key]
    roles = sorted(key.removeprefix(_ROLE_PREFIX) for key in labels if key.startswith(_ROLE_PREFIX))
    size = f"{show_millis(capacity.cpu_millis)}cpu-{ceil_div(capacity.memory_bytes, 2**30)}Gi"
    return "-".join([*roles[:1], size])


def _read_pod(item: Mapping[str, Any], reader: PodReader, file: str, known: dict[Rules, Rules]) -> ClusterPod:
    if (pod := reader.pod()) is None:
        raise InputError(*reader.findings(f"{file}: "))
    spec = _mapping(item, "spec")
    containers = [*_list(spec, "initContainers"), *_list(spec, "containers")]
    requests = {resource: amount for resource, amount in requests_of(pod).items() if amount}
    # `Pod` has no use for extended resources, such as GPUs. Their requests always equal their limits.
    for container in containers:
        for resource, amount in _mapping(container, "resources", "limits").items():
            if "/" in resource and (count := parse_amount(resource, str(amount)).value):
                requests[resource] = requests.get(resource, 0) + count
    owners = {_text(owner, "kind") for owner in _list(item, "metadata", "ownerReferences")}
    is_static = "kubernetes.io/config.mirror" in _mapping(item, "metadata", "annotations")
    rules = _read_rules(spec)
    return ClusterPod(
        name=f"{pod.namespace}/{pod.name or pod.uid}",
        requests=requests,
        rules=known.setdefault(rules, rules),
        is_per_node=is_static or bool(owners & {"DaemonSet", "Node"}),
        is_terminating=bool(_at(item, "metadata", "deletionTimestamp")),
        may_not_move=not owners or any(_other_constraints(spec, containers)),
    )


def _read_rules(spec: Mapping[str, Any]) -> Rules:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in _texts(spec, "nodeSelector").items())
    path, affinity = ("affinity", "nodeAffinity", _REQUIRED), None
    if _at(spec, *path) is not None:
        affinity = tuple(tuple(_read_term(term)) for term in _list(spec, *path, "nodeSelectorTerms"))
    tolerations = tuple(
        Toleration(*(_text(entry, key) for key in Toleration._fields)) for entry in _list(spec, "tolerations")
    )
    return Rules(selector, affinity, tolerations)


def _read_term(term: Mapping[str, Any]) -> Iterator[Requirement]:
    for key in ("matchExpressions", "matchFields"):
        for entry in _list(term, key):
            if (name := _text(entry, "operator")) not in OPERATORS:
                raise BadValueError(f"its node affinity has the unknown operator {quoted(name)}", GIVE_LIST)
            values = entry.get("values") or []
            if not (isinstance(values, list) and all(map(_is_text, values))):
                raise _wrong_type("a list of short strings", key, "values")
            yield Requirement(_text(entry, "key"), name, tuple(values), key == "matchFields")


def _other_constraints(spec: Mapping[str, Any], containers: list[Mapping[str, Any]]) -> Iterator[object]:
    """Yields a true value for each scheduling constraint of the pod that kubeslice does not check."""
    yield spec.get("resourceClaims")
    yield from (_at(spec, "affinity", kind, _REQUIRED) for kind in ("podAffinity", "podAntiAffinity"))
    for spread in _list(spec, "topologySpreadConstraints"):
        yield spread.get("whenUnsatisfiable") != "ScheduleAnyway"
    yield from (
        "persistentVolumeClaim" in volume or "ephemeral" in volume for volume in _list(spec, "volumes")
    )
    yield from (port.get("hostPort") for container in containers for port in _list(container, "ports"))


def _at(value: Any, *path: str) -> Any:
    for depth, key in enumerate(path):
        if not isinstance(value, dict):
            raise _wrong_type("a mapping", *path[:depth])
        if (value := value.get(key)) is None:
            break
    return value


def _mapping(block: Mapping[str, Any], *path: str) -> Mapping[str, Any]:
    if isinstance(value := _at(block, *path), dict) or value is None:
        return value or {}
    raise _wrong_type("a mapping", *path)


def _list(block: Mapping[str, Any], *path: str) -> list[Mapping[str, Any]]:
    if (value := _at(block, *path)) is None:
        return []
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        return value
    raise _wrong_type("a list of mappings", *path)


def _text(block: Mapping[str, Any], *path: str) -> str:
    if (value := _at(block, *path)) is None or _is_text(value):
        return value or ""
    raise _wrong_type("a short string", *path)


def _texts(block: Mapping[str, Any], *path: str) -> Mapping[str, str]:
    if all(_is_text(key) and _is_text(value) for key, value in _mapping(block, *path).items()):
        return _mapping(block, *path)
    raise _wrong_type("a mapping of short strings", *path)


def _amounts(block: Mapping[str, Any], *path: str) -> dict[str, int]:
    parsed = {name: parse_amount(name, str(text)) for name, text in _mapping(block, *path).items()}
    return {name: amount.millis if name == "cpu" else amount.value for name, amount in parsed.items()}


def _is_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_TEXT_LENGTH


def _wrong_type(expected: str, *path: str) -> BadValueError:
    return BadValueError(f"{'.'.join(path)} is not {expected}", GIVE_LIST)
