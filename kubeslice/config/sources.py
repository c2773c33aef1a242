"""Recognises a file by its content, and finds the kubelet's settings in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

from kubeslice.config.documents import Block, parse_documents
from kubeslice.config.flags import BY_FLAG, Flag, is_flag_text, parse_flag_text, parse_k3s_argument
from kubeslice.config.keys import MOST_COMPARED, OUR_KEYS, meant_key
from kubeslice.config.text import name_of, not_understood, read_text
from kubeslice.config.values import shown
from kubeslice.errors import InputError
from kubeslice.findings import Finding, error, info, quoted, warning

KIND = "KubeletConfiguration"
API_VERSION = "kubelet.config.k8s.io/v1beta1"

_USE_RENDERED = (
    "give the kubelet's rendered file, which its --config flag names on the node "
    "(often /var/lib/kubelet/config.yaml), or the output of its /configz"
)
_WRAPPERS = {
    "node.eks.aws": "a nodeadm NodeConfig (rendered to /etc/kubernetes/kubelet/config.json)",
    "eksctl.io": "an eksctl ClusterConfig (rendered to /etc/kubernetes/kubelet/config.json)",
    "machineconfiguration.openshift.io": "an OpenShift resource (rendered to /etc/kubernetes/kubelet.conf)",
    "karpenter": "a Karpenter resource",
    "kind.x-k8s.io": "a kind cluster",
    "kubeadm": "a kubeadm file with no kubelet settings",
    "kops": "a kops spec with no kubelet settings",
}
_KUBEADM_PATH = (
    "spec",
    "template",
    "kubeadmConfigSpec",
    "initConfiguration",
    "joinConfiguration",
    "nodeRegistration",
)
_NESTING_KEYS = ("config", "flags", "extraConfig", "extraArgs")
_EXPRESSION = re.compile(r"[*+(] ?[a-z(]|[a-z_)] [*+/-] ")


class Document(NamedTuple):
    block: Block
    file: str
    dialect: Literal["kubelet", "fragment", "kops"]


class Source:
    """What one file contributes."""

    def __init__(self, path: str) -> None:
        self.file = name_of(path)
        self.documents: list[Document] = []
        self.flags: list[Flag] = []
        self.findings: list[Finding] = []
        self.defined_variables: frozenset[str] = frozenset()
        self.wanted_variables: dict[str, str] = {}
        text = read_text(path)
        if is_flag_text(text):
            self.flags, self.defined_variables, self.wanted_variables = parse_flag_text(text, self.file)
        else:
            self._recognise(parse_documents(text, self.file))

    def _recognise(self, values: list[Any]) -> None:
        if not values:
            raise not_understood(self.file, "it is empty", f"give a {KIND}, or leave the file out")
        blocks = [item for value in values for item in _items(value) if isinstance(item, Block)]
        self.documents = [document for block in blocks for document in self._documents_in(block)]
        self._settle_documents()
        argument_lists = [flags for block in blocks for flags in self._arguments_in(block)]
        if not self.documents and not argument_lists:
            cause = f"this looks like {_describe(blocks)}, which kubeslice does not read"
            raise not_understood(self.file, cause, _USE_RENDERED)
        self.flags = argument_lists[-1] if argument_lists else []
        if (
            len({frozenset(flag[:2] for flag in flags if flag.name in BY_FLAG) for flags in argument_lists})
            > 1
        ):
            cause = (
                f"{self.file}: it has several differing sets of kubelet arguments, and only the last is read"
            )
            self.findings.append(warning("part-not-read", cause, "keep only the set for this node"))

    def _documents_in(self, block: Block) -> Iterator[Document]:
        kind, version = block.get("kind"), str_at(block, "apiVersion")
        if kind == KIND or (version.startswith("kubelet.config.") and kind != "CredentialProviderConfig"):
            self._check_header(block)
            yield Document(block, self.file, "kubelet")
        elif kind == "ConfigMap" and (text := str_at(block.get("data"), "kubelet")):
            # Blank lines in front make the lines of a `kubelet: |` block those of the file.
            for inner in parse_documents("\n" * block["data"].lines.get("kubelet", 0) + text, self.file):
                if isinstance(inner, Block) and inner.get("kind") != "ConfigMap":
                    yield from self._documents_in(inner)
        elif isinstance(block.get("kubeletconfig"), Block):
            yield Document(block["kubeletconfig"], self.file, "fragment")
        elif version.startswith("kops") or (not version and kind in (None, "Cluster", "InstanceGroup")):
            spec = block.get("spec", block)
            if isinstance(spec, Block) and _is_kops_kubelet(spec.get("kubelet"), certain=bool(version)):
                yield Document(spec["kubelet"], self.file, "kops")
                if "masterKubelet" in spec:
                    cause = (
                        f"{spec.place(self.file, 'masterKubelet')}: kubelet is read, and masterKubelet is not"
                    )
                    self.findings.append(
                        info("part-not-read", cause, "on the control plane, " + _USE_RENDERED)
                    )
            elif kind is None and _has_settings(block):
                yield Document(block, self.file, "fragment")

    def _check_header(self, block: Block) -> None:
        for key, right in (("apiVersion", API_VERSION), ("kind", KIND)):
            if block.get(key) != right:
                written = shown(block[key]) if key in block else "missing"
                cause = (
                    f"{block.place(self.file, key)}: {key} is {written}, so the kubelet will refuse this file"
                )
                self.findings.append(warning("kubelet-refuses", cause, f"write {key}: {right}"))
        if block.repeated & {"apiVersion", "kind"}:
            cause = (
                f"{block.place(self.file, 'kind')}: the header is repeated, as if two documents ran together"
            )
            self.findings.append(error("key-repeated", cause, "put a line of --- between them"))

    def _settle_documents(self) -> None:
        """One document stands for a node, or else a kops Cluster and then one of its InstanceGroups."""
        if len(self.documents) > 1 + all(document.dialect == "kops" for document in self.documents):
            cause = f"it holds {len(self.documents)} kubelet configurations, and a node has one"
            raise not_understood(self.file, cause, "keep the one for this node, or give each as its own file")

    def _arguments_in(self, block: Block) -> Iterator[list[Flag]]:
        k3s_keys = [key for key in ("kubelet-arg", "kubelet-arg+") if key in block]
        if k3s_keys:
            yield [flag for key in k3s_keys for flag in self._arguments(block, key)]
        pending = [block]
        while pending:
            inner = pending.pop()
            pending += [inner[key] for key in _KUBEADM_PATH[::-1] if isinstance(inner.get(key), Block)]
            if "kubeletExtraArgs" in inner:
                yield list(self._arguments(inner, "kubeletExtraArgs"))

    def _arguments(self, block: Block, key: str) -> Iterator[Flag]:
        arguments, place = block[key], block.place(self.file, key)
        repeated = {key} & block.repeated
        if isinstance(arguments, Block):
            repeated |= BY_FLAG.keys() & arguments.repeated
            for name, value in arguments.items():
                yield _flag(name, value, arguments.place(self.file, name))
        elif arguments is None:
            self.findings.append(
                warning("value-empty", f"{place}: {key} is empty", "indent its items under it")
            )
        else:
            for item in arguments if isinstance(arguments, list) else [arguments]:
                if isinstance(item, str):
                    yield parse_k3s_argument(item, place)
                elif name := str_at(item, "name"):
                    yield _flag(name, item.get("value"), item.place(self.file, "name"))
                else:
                    raise not_understood(place, f"{key} holds {shown(item)}", "list flags with their values")
        for name in sorted(repeated):
            self.findings.append(error("key-repeated", f"{place}: {name} is given twice", "merge the two"))
        for name in sorted(BY_FLAG.keys() & block.keys()):
            cause = f"{block.place(self.file, name)}: {name} is at the wrong indentation"
            self.findings.append(error("key-misplaced", cause, f"put it under {key}"))


def str_at(block: object, key: str) -> str:
    value = block.get(key) if isinstance(block, Block) else None
    return value if isinstance(value, str) else ""


def _items(value: object) -> list[Any]:
    if isinstance(value, Block) and isinstance(value.get("items"), list):
        return list(value["items"])
    return [value]


def _flag(name: str, value: object, place: str) -> Flag:
    name = name.lstrip("-").replace("_", "-")
    if name in BY_FLAG and not isinstance(value, (str, bool)):
        cause = "the value is empty" if value is None else f"the value is {shown(value)}"
        raise InputError(error("bad-value", f"{place}: {name}: {cause}", "give the flag's text, in quotes"))
    return Flag(name, str(value) if isinstance(value, (str, bool)) else "", place)


def _has_settings(block: Block) -> bool:
    if block.keys() & {"kubelet-arg", "kubelet-arg+", "kubeletExtraArgs"}:
        return False
    return not OUR_KEYS.isdisjoint(block) or any(map(meant_key, islice(block, MOST_COMPARED)))


def _is_kops_kubelet(block: object, *, certain: bool) -> bool:
    if not isinstance(block, Block):
        return False
    return certain or (
        block.keys().isdisjoint(_NESTING_KEYS) and _has_settings(block) and not _computes(block)
    )


def _computes(block: object) -> bool:
    """Karpenter's `spec.kubelet` looks like that of kops, but has expressions for amounts."""
    if not isinstance(block, Block):
        return False
    maps = (block.get(key) for key in ("kubeReserved", "systemReserved"))
    texts = [str_at(block, "maxPods"), *(str_at(each, name) for each in maps for name in ("cpu", "memory"))]
    return any(map(_EXPRESSION.search, texts))


def _describe(blocks: list[Block]) -> str:
    for block in blocks:
        for group, description in _WRAPPERS.items():
            if group in str_at(block, "apiVersion"):
                return description
        spec = block.get("spec", block)
        if isinstance(spec, Block) and _computes(spec.get("kubelet")):
            return "a Karpenter spec, with expressions in place of amounts"
        if kind := str_at(block, "kind"):
            return (
                "a kubeconfig, with credentials" if kind == "Config" else f"a resource of kind {quoted(kind)}"
            )
        if block:
            return f"another tool's settings ({', '.join(map(quoted, islice(block, 3)))})"
    return "plain text or a list"
