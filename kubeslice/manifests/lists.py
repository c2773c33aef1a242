"""Read pods from mappings, the official client's objects, files and directories."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import attrs

from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, errors_in, quoted
from kubeslice.formats.text import (
    MAX_PODS_BYTES,
    STDIN,
    name_of,
    not_understood,
    past_limit,
    read_text,
    reading,
)
from kubeslice.formats.yaml_json import LocatedMap, looks_like_json, parse_documents, shown
from kubeslice.manifests.reader import PodReader
from kubeslice.model.pods import Pod

MAX_PODS = 10_000
# Lines and commas approximate the number of values, each of which takes time and memory to parse.
MAX_LINES_AND_COMMAS = 2_000_000
MORE_FOR_EACH_POD = 500
# Each pod has this key once. The patterns do not match the copies of it in annotations and managedFields.
_JSON_CONTAINERS = re.compile(r'"containers"\s*:\s*\[')
_YAML_CONTAINERS = re.compile(r"containers:(?<=[ {]containers:)\s+[-\[]")
_SUFFIXES = (".yaml", ".yml", ".json")
_GIVE_PODS = "give Pod manifests, or the output of kubectl get pods -o json"


@attrs.frozen
class PodList:
    pods: tuple[Pod, ...]
    findings: tuple[Finding, ...]
    """An error for each fault in the rejected manifests. Its subject is the pod's UID, if that is known."""
    given: int
    """The number of manifests, including finished pods and rejected manifests."""
    uncertain: tuple[str, ...] = ()
    """The manifests whose UID is in doubt. Any running pod may be one of them, so no pod is an orphan."""

    def __iter__(self) -> Iterator[Pod]:
        return iter(self.pods)

    @property
    def uids(self) -> set[str]:
        """The UIDs of the pods, and of the rejected manifests."""
        return {pod.uid for pod in self.pods}.union(fault.subject for fault in errors_in(self.findings))


def read_pod(manifest: object) -> Pod:
    """A manifest's UID, QoS class, totals and containers. It changes nothing, and needs no bus.

    Raises `InputError` with every fault. Every call that takes a manifest also takes the resulting `Pod`.
    """
    if isinstance(manifest, Pod):
        return manifest
    reader = PodReader(manifest)
    pod = reader.pod()
    if pod is None:
        raise InputError(*reader.findings())
    return pod


def parse_pod(manifest: object) -> Pod:
    """Like `read_pod`, for a pod that is to run."""
    pod = read_pod(manifest)
    if pod.finished:
        cause = f"{pod.title} has finished, so it needs no slice"
        raise InputError(error("pod-finished", cause, "remove its slice instead", pod.uid))
    return pod


def parse_pods(manifests: Iterable[object]) -> PodList:
    """The pods that have not finished. A bad one is reported, and does not fail the others."""
    if isinstance(manifests, PodList):
        return manifests
    return _collect(("", manifest) for manifest in _unwrapped(manifests))


def require_manifests(items: Iterable[object]) -> Iterable[object]:
    """Refuse an item that is not a manifest at all, like a UID. This is for calls that skip bad manifests."""
    if isinstance(items, PodList):
        return items
    listed = list(islice(_unwrapped(items), MAX_PODS + 1))
    for item in listed:
        if not (item is None or isinstance(item, (Mapping, Pod)) or hasattr(item, "spec")):
            cause = f"a pod's manifest was expected, not {shown(item)}"
            raise InputError(
                error("not-a-pod", cause, "pass the manifests, or what `read_pod` makes of them")
            )
    return listed


def read_pods(path: str | os.PathLike[str]) -> PodList:
    """The pods in a file, in standard input (`-`) or in a directory's YAML and JSON files."""
    path = os.fspath(path)
    files = _manifest_files(path) if path != STDIN and os.path.isdir(path) else [path]
    return _collect((f"{name_of(file)}: ", manifest) for file in files for manifest in _manifests_in(file))


def _collect(manifests: Iterable[tuple[str, object]]) -> PodList:
    pods: dict[str, Pod] = {}
    findings: list[Finding] = []
    nodes = set()
    uncertain = []
    given = 0
    for given, (place, manifest) in enumerate(manifests, 1):
        if given > MAX_PODS:
            raise _too_many(place)
        if isinstance(manifest, Pod):
            pod = manifest
            if pod.finished:
                continue
        else:
            reader = PodReader(manifest)
            nodes.add(reader.node)
            if reader.is_finished:
                continue
            if not reader.is_uid_certain:
                uncertain.append(f"{place}item {given} ({reader.title})")
            if (parsed := reader.pod()) is None:
                findings += reader.findings(place if reader.uid else f"{place}item {given}: ")
                continue
            pod = parsed
        if pod.uid in pods:
            first = pods[pod.uid]
            cause = f"{place}pod {pod.namespace}/{pod.name} repeats the UID of {first.namespace}/{first.name}"
            findings.append(error("pod-repeated", cause, "list each pod once, with its own uid", pod.uid))
        else:
            pods[pod.uid] = pod
    if len(names := sorted(nodes - {""})) > 1:
        cause = f"the pods are on {len(names)} nodes, among them {quoted(names[0])} and {quoted(names[1])}"
        fix = "select one node's: kubectl get pods -A --field-selector spec.nodeName=NODE -o json"
        raise InputError(error("several-nodes", cause, fix))
    return PodList(tuple(pods.values()), tuple(findings), given, tuple(uncertain))


def _too_many(place: str) -> InputError:
    return past_limit(f"{place}pods", f"there are more than {MAX_PODS:,}", "give only this node's pods")


def _check_size(text: str, file: str) -> None:
    """Refuse a file that is past a limit before it is parsed, which could take a minute and gigabytes."""
    key = _JSON_CONTAINERS if looks_like_json(text) else _YAML_CONTAINERS
    pods = sum(1 for _ in islice(key.finditer(text), MAX_PODS + 1))
    if pods > MAX_PODS:
        raise _too_many(f"{file}: ")
    if text.count("\n") + text.count(",") > (most := MAX_LINES_AND_COMMAS + MORE_FOR_EACH_POD * pods):
        raise past_limit(file, f"it has more than {most:,} lines and commas")


def _list_items(value: Any) -> list[object] | None:
    """The items of a `List`, a `PodList` or a `V1PodList`; None for anything else."""
    if not isinstance(value, Mapping):
        items = getattr(value, "items", None)
    elif value.get("kind") in ("List", "PodList") and value.get("items", ()) is None:
        items = []  # Go writes an empty list as null.
    else:
        items = value.get("items") if value.get("kind") in ("List", "PodList", None) else None
    return items if isinstance(items, list) else None


def _unwrapped(manifests: Any) -> Iterable[object]:
    if (items := _list_items(manifests)) is not None:
        return items
    if isinstance(manifests, (Mapping, str, bytes)) or not isinstance(manifests, Iterable):
        cause = f"a list of pods was expected, not {shown(manifests)}"
        raise InputError(error("not-a-pod", cause, "pass a list of manifests, even for one pod"))
    return manifests


def _manifest_files(directory: str) -> list[str]:
    with reading(directory):
        names = sorted(name for name in os.listdir(directory) if not name.startswith("."))
    files = [os.path.join(directory, name) for name in names if name.lower().endswith(_SUFFIXES)]
    if names and not files:
        raise not_understood(directory, f"none of its files ends in {', '.join(_SUFFIXES)}", _GIVE_PODS)
    return files


def _manifests_in(path: str) -> Iterator[object]:
    file, text = name_of(path), read_text(path, MAX_PODS_BYTES)
    _check_size(text, file)
    documents = parse_documents(text, file, want_lines=False, most_items=MAX_PODS)
    if not documents:
        raise not_understood(
            file, "it is empty", 'for a node with no pods, give {"kind": "List", "items": []}'
        )
    for document in documents:
        items = document if isinstance(document, list) else _list_items(document)
        if isinstance(document, LocatedMap) and document.repeated & {"items", "kind", "metadata", "spec"}:
            raise not_understood(file, "two documents run together", "put a line of --- between them")
        if items is not None:
            yield from items
        elif (
            isinstance(document, LocatedMap)
            and document.get("kind", "Pod" if "spec" in document else "") == "Pod"
        ):
            yield document
        else:
            kind = document.get("kind") if isinstance(document, LocatedMap) else None
            what = f"a resource of kind {shown(kind)}" if kind else shown(document)
            raise not_understood(file, f"it holds {what}, which is not a Pod", _GIVE_PODS)
