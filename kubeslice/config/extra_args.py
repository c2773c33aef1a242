"""The kubelet's flags in YAML: kubeadm's `kubeletExtraArgs`, and `kubelet-arg` of k3s and RKE2."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from kubeslice.config.flags import K3S_FLAG, Flag, flag_name, parse_k3s_argument
from kubeslice.config.settings import BY_FLAG
from kubeslice.config.typos import MOST_COMPARED
from kubeslice.findings import Finding, error, quoted, warning
from kubeslice.formats.text import not_understood
from kubeslice.formats.yaml_json import LocatedMap, shown, text_at
from kubeslice.model.syntax import closest

ARGUMENT_KEYS = (K3S_FLAG, f"{K3S_FLAG}+", "kubeletExtraArgs")
# The way down to them in kubeadm's own files and in Cluster API's.
_PARENTS = (
    "spec",
    "template",
    "kubeadmConfigSpec",
    "initConfiguration",
    "joinConfiguration",
    "nodeRegistration",
)


def extra_args(blocks: Sequence[LocatedMap], file: str, findings: list[Finding]) -> list[Flag] | None:
    """None if `blocks` have no place for flags."""
    sets = []
    for block in (inner for outer in blocks for inner in _holders(outer)):
        findings += _typos(block, file)
        if keys := [key for key in ARGUMENT_KEYS if key in block]:
            sets.append([flag for key in keys for flag in _flags(block[key], file, block.place(file, key))])
    if len({frozenset((name, value) for name, value, _ in flags if name in BY_FLAG) for flags in sets}) > 1:
        cause = f"{file}: it has differing sets of kubelet arguments, and only the last is read"
        findings.append(warning("part-not-read", cause, "keep only the set for this node"))
    return sets[-1] if sets else None


def _holders(block: LocatedMap) -> Iterator[LocatedMap]:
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


def _typos(block: LocatedMap, file: str) -> Iterator[Finding]:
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
        elif (
            "arg" in key.lower()
            and key.lower().startswith("kubel")
            and (meant := closest(key, ARGUMENT_KEYS, 0.85))
        ):
            yield error(
                "key-misspelt", f"{block.place(file, key)}: {quoted(key)} is not known", f"write {meant}"
            )
