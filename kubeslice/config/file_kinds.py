"""Recognises a file by its content, and finds the kubelet's settings in it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple, cast

from kubeslice.config.commands import find_process
from kubeslice.config.extra_args import ARGUMENT_KEYS, K3S_KEYS, kubeadm_flags
from kubeslice.config.flag_files import is_flag_file
from kubeslice.config.flags import Flag
from kubeslice.config.settings import API_VERSION, KIND, OUR_KEYS
from kubeslice.config.typos import meant_key
from kubeslice.config.wrappers import USE_RENDERED, describe_wrapper, has_expressions
from kubeslice.findings import Finding, Place, error, info, warning
from kubeslice.formats.text import name_of, not_text, not_understood, past_limit, read_text
from kubeslice.formats.yaml_json import LocatedMap, parse_documents, shown, text_at

MAX_DOCUMENTS = 500

# nodeadm and Talos have a `kubelet` key too, with the settings one level further down.
_NESTING_KEYS = ("config", "flags", "extraConfig", "extraArgs")


class Document(NamedTuple):
    block: LocatedMap
    file: str
    dialect: Literal["kubelet", "fragment", "kops", "configz"]


class Source:
    """What one file holds."""

    def __init__(self, path: str, *, may_be_empty: bool = False) -> None:
        self.file = name_of(path)
        self.documents: list[Document] = []
        self.findings: list[Finding] = []
        self.kubeadm_flags: list[Flag] | None = None
        self.k3s_blocks: list[LocatedMap] = []
        self.is_kubelet_config = False
        """Whether a kubelet could be given the file as it is."""
        self.flag_text = ""
        """The text of a unit, an environment file or a script. Its meaning depends on the other files."""
        text = read_text(path, allow_nul=True)
        self.process = find_process(text, self.file)
        if self.process:
            return
        if "\0" in text:
            raise not_text(self.file)
        if is_flag_file(text):
            self.flag_text = text
        elif (values := parse_documents(text, self.file)) or not may_be_empty:
            self._recognise(values)

    def _recognise(self, values: list[Any]) -> None:
        if not values:
            raise not_understood(self.file, "it is empty", f"give a {KIND}, or leave the file out")
        blocks = [item for value in values for item in _items(value) if isinstance(item, LocatedMap)]
        if len(blocks) > MAX_DOCUMENTS:
            raise past_limit(self.file, f"it holds more than {MAX_DOCUMENTS} documents")
        blocks.sort(
            key=lambda block: block.get("kind") == "InstanceGroup"
        )  # A kops group overrides its Cluster.
        for document in (inner for block in blocks for inner in self._documents_in(block)):
            self.documents.append(document)
            # A node has one document, or with kops two: a Cluster and one of its InstanceGroups.
            if len(self.documents) > 1 + all(earlier.dialect == "kops" for earlier in self.documents):
                fix = "keep the one for this node, or give each as a file of its own"
                raise not_understood(self.file, "it holds several kubelet configurations", fix)
        self.is_kubelet_config = len(values) == 1 and text_at(values[0], "kind") == KIND
        self.kubeadm_flags = kubeadm_flags(blocks, self.file, self.findings)
        self.k3s_blocks = [block for block in blocks if not block.keys().isdisjoint(K3S_KEYS)]
        has_remarks = any(finding.code != "part-not-read" for finding in self.findings)
        if self.kubeadm_flags is None and not (self.documents or self.k3s_blocks or has_remarks):
            cause = f"this looks like {describe_wrapper(blocks)}, which kubeslice does not read"
            raise not_understood(self.file, cause, USE_RENDERED)

    def _documents_in(self, block: LocatedMap) -> Iterator[Document]:
        kind, version = block.get("kind"), text_at(block, "apiVersion")
        spec = block.get("spec", block)
        if kind == KIND or (version.startswith("kubelet.config.") and kind != "CredentialProviderConfig"):
            self.findings += _header_faults(block, self.file)
            yield Document(block, self.file, "kubelet")
        elif kind == "ConfigMap" and text_at(block.get("data"), "kubelet"):
            yield from self._documents_in(self._embedded(block["data"]))
        elif isinstance(block.get("kubeletconfig"), LocatedMap):
            # A kubelet always reports syncFrequency, so a dump without it is an excerpt.
            is_whole = "syncFrequency" in block["kubeletconfig"]
            yield Document(block["kubeletconfig"], self.file, "configz" if is_whole else "fragment")
        elif _is_kops(block):
            self.findings += _kops_faults(spec, self.file)
            yield Document(spec["kubelet"], self.file, "kops")
        elif kind is None and not version and _has_settings(block):
            yield Document(block, self.file, "fragment")

    def _embedded(self, data: LocatedMap) -> LocatedMap:
        # Blank lines are put in front, so that line numbers in the `kubelet: |` block match the file's.
        values = parse_documents("\n" * data.lines.get("kubelet", 0) + data["kubelet"], self.file)
        if len(values) != 1 or text_at(values[0], "kind") != KIND:
            raise not_understood(data.place(self.file, "kubelet"), f"it holds no {KIND}", USE_RENDERED)
        return cast(LocatedMap, values[0])


def _items(value: object) -> list[Any]:
    items = value.get("items") if isinstance(value, LocatedMap) else None
    return items if isinstance(items, list) else [value]


def _has_settings(block: LocatedMap) -> bool:
    if not block.keys().isdisjoint(ARGUMENT_KEYS):
        return False
    return not OUR_KEYS.isdisjoint(block) or any(map(meant_key, islice(block, 10)))


def _is_kops(block: LocatedMap) -> bool:
    spec = block.get("spec", block)
    kubelet = spec.get("kubelet") if isinstance(spec, LocatedMap) else None
    if not isinstance(kubelet, LocatedMap):
        return False
    if "apiVersion" in block or "kind" in block:
        return text_at(block, "apiVersion").startswith("kops") or block.get("kind") == "InstanceGroup"
    return (
        kubelet.keys().isdisjoint(_NESTING_KEYS) and _has_settings(kubelet) and not has_expressions(kubelet)
    )


def _kops_faults(spec: LocatedMap, file: str) -> Iterator[Finding]:
    if "masterKubelet" in spec:
        cause = f"{spec.place(file, 'masterKubelet')}: masterKubelet is not read"
        yield info("part-not-read", cause, f"on the control plane, {USE_RENDERED}")
    if "kubelet" in spec.repeated:
        yield error("key-repeated", f"{spec.place(file, 'kubelet')}: kubelet is repeated", "merge the two")
    for key in sorted(OUR_KEYS.intersection(spec)):
        cause = f"{spec.place(file, key)}: {key} is at the wrong indentation"
        yield error("key-misplaced", cause, "indent it under kubelet")


def _header_faults(block: LocatedMap, file: str) -> Iterator[Finding]:
    for key, right in (("apiVersion", API_VERSION), ("kind", KIND)):
        place = Place(block.place(file, key), key)
        if block.get(key) != right:
            written = shown(block[key]) if key in block else "missing"
            cause = f"{place} is {written}, so the kubelet will refuse this file"
            yield warning("kubelet-refuses", cause, f"write {key}: {right}", place=place)
        if key in block.repeated:
            fix = "remove it, or put a line of --- between two documents"
            yield error("key-repeated", f"{place} is repeated", fix, place=place)
