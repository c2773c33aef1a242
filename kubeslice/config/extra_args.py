"""The kubelet's flags in YAML: kubeadm's `kubeletExtraArgs`, and `kubelet-arg` of k3s and RKE2."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from kubeslice.config.flags import K3S_FLAG, Flag, flag_name, parse_k3s_argument
from kubeslice.config.settings import BY_FLAG
from kubeslice.config.typos import MOST_COMPARED
from kubeslice.config.wrappers import USE_RENDERED
from kubeslice.findings import Finding, error, info, quoted, warning
from kubeslice.formats.text import not_understood
from kubeslice.formats.yaml_json import LocatedMap, shown, text_at
from kubeslice.model.syntax import closest

K3S_KEYS = (K3S_FLAG, f"{K3S_FLAG}+")
_KUBEADM_KEY = "kubeletExtraArgs"
ARGUMENT_KEYS = (*K3S_KEYS, _KUBEADM_KEY)
# The keys that lead down to kubeletExtraArgs, in the files of kubeadm and of Cluster API.
_PARENTS = (
    "spec",
    "template",
    "kubeadmConfigSpec",
    "initConfiguration",
    "joinConfiguration",
    "nodeRegistration",
)


def kubeadm_flags(blocks: Sequence[LocatedMap], file: str, findings: list[Finding]) -> list[Flag] | None:
    """None if `blocks` have no `kubeletExtraArgs`."""
    sets = []
    for block in (inner for outer in blocks for inner in _nested_blocks(outer)):
        findings += [*find_argument_typos(block, file), *_unread_files(block, file)]
        if _KUBEADM_KEY in block:
            sets.append(list(_flags(block[_KUBEADM_KEY], file, block.place(file, _KUBEADM_KEY))))
    if len({frozenset(flag[:2] for flag in flags if flag.name in BY_FLAG) for flags in sets}) > 1:
        cause = f"{file}: it has differing sets of kubelet arguments, and only the last is read"
        findings.append(warning("part-not-read", cause, "keep only the set for this node"))
    return sets[-1] if sets else None


def k3s_flags(block: LocatedMap, file: str, earlier: Sequence[Flag]) -> list[Flag]:
    """The flags after one more of k3s's files: `kubelet-arg` replaces them, and `kubelet-arg+` adds."""
    flags = list(earlier)
    for key in filter(K3S_KEYS.__contains__, block):
        place, items = block.place(file, key), block[key]
        items = items if isinstance(items, list) else [] if items is None else [items]
        if not all(isinstance(item, str) for item in items):
            cause = f"k3s takes {key} only as a list of strings, and makes no flag of anything else"
            raise not_understood(place, cause, 'write each item like - "kube-reserved=cpu=200m,memory=1Gi"')
        flags = (flags if key.endswith("+") else []) + [parse_k3s_argument(item, place) for item in items]
    return flags


def _unread_files(block: LocatedMap, file: str) -> Iterator[Finding]:
    """kubeadm's patches and Cluster API's files may change the kubelet's settings on the node."""
    files = block.get("files")
    for entry in files if isinstance(files, list) else ():
        path = text_at(entry, "path")
        if re.search(r"kubeletconfiguration|/kubelet(\.conf\.d/|\.service|/config\.yaml|$)", path):
            cause = (
                f"{entry.place(file, 'path')}: {quoted(path)} changes the kubelet's settings, and is not read"
            )
            yield warning("part-not-read", cause, USE_RENDERED)
    if directory := text_at(block.get("patches"), "directory"):
        cause = f"{block.place(file, 'patches')}: the patches in {quoted(directory)} are not read"
        yield info("part-not-read", cause, f"if a patch is for the kubelet, {USE_RENDERED}")


def _nested_blocks(block: LocatedMap) -> Iterator[LocatedMap]:
    pending = [block]
    while pending:
        yield (inner := pending.pop())
        pending += [inner[key] for key in reversed(_PARENTS) if isinstance(inner.get(key), LocatedMap)]


def _flags(arguments: object, file: str, place: str) -> Iterator[Flag]:
    if isinstance(arguments, LocatedMap):
        yield from (_flag(name, value, arguments.place(file, name)) for name, value in arguments.items())
    elif arguments is not None:
        for item in arguments if isinstance(arguments, list) else [arguments]:
            if isinstance(item, str):
                yield parse_k3s_argument(item, place)
            elif isinstance(item, LocatedMap) and (name := text_at(item, "name")):
                yield _flag(name, item.get("value"), item.place(file, "name"))
            else:
                raise not_understood(place, f"{shown(item)} is not a flag", "give each flag with its value")


def _flag(name: str, value: object, place: str) -> Flag:
    if isinstance(value, (str, bool)):
        return Flag(flag_name(name), str(value), place)
    if flag_name(name) in BY_FLAG:
        cause = f"the value of {name} is {'empty' if value is None else shown(value)}"
        raise not_understood(place, cause, "give the flag's text, in quotes")
    return Flag(flag_name(name), "", place)


def find_argument_typos(block: LocatedMap, file: str) -> Iterator[Finding]:
    has_arguments = not block.keys().isdisjoint(ARGUMENT_KEYS)
    for key, value in islice(block.items(), MOST_COMPARED):
        place = f"{block.place(file, key)}: {key}"
        if key in ARGUMENT_KEYS:
            if value is None:
                yield warning("value-empty", f"{place} is empty", "indent its flags under it")
            repeated = BY_FLAG.keys() & getattr(value, "repeated", ()) | {key} & block.repeated
            for name in sorted(repeated):
                yield error("key-repeated", f"{place}: {name} is repeated", "merge the two, or remove one")
        elif key in BY_FLAG and has_arguments:
            yield error(
                "key-misplaced", f"{place} is at the wrong indentation", "put it with the other flags"
            )
        elif "arg" in key.lower() and (meant := closest(key, ARGUMENT_KEYS, 0.85)):
            yield error(
                "key-misspelt", f"{block.place(file, key)}: {quoted(key)} is not known", f"write {meant}"
            )
