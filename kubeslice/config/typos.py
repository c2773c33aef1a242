"""Tells a typo in a key or flag from one of the many kubelet settings that do not concern kubeslice."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from kubeslice.config.flags import IGNORE_KEY, Flag
from kubeslice.config.settings import BY_FLAG, BY_KEY, OUR_KEYS
from kubeslice.findings import Finding, Place, error, quoted, warning
from kubeslice.formats.yaml_json import LocatedMap
from kubeslice.model.parsed_settings import RESOURCES, SIGNALS, Provenance
from kubeslice.model.syntax import closest

# Comparing spellings is slow, and the kubelet has far fewer settings than this.
MOST_COMPARED = 500
_LIKENESS = 0.84
# Valid settings that are spelt much like one that kubeslice reads.
# memoryManagerPolicyOptions does not exist yet, but the other managers have such a setting.
_LOOKALIKE_KEYS = frozenset(
    {
        "topologyManagerPolicyOptions",
        "topologyManagerPolicy",
        "evictionMaxPodGracePeriod",
        "memoryManagerPolicyOptions",
    }
)
_LOOKALIKE_FLAGS = frozenset(
    {
        "memory-manager-policy-options",
        "topology-manager-policy-options",
        "topology-manager-policy",
        "eviction-max-pod-grace-period",
    }
)
_MEANT_TO_COUNT = re.compile(
    r"(?!README)(\w[\w-]*)(\.conf)?(\.(ya?ml|json|cfg|cnf|conf|config))?", re.IGNORECASE
)
_KUBESLICE_OPTIONS = ("preset", "protect", "protection", "capacity")
_GATES = ("MemoryQoS", "QOSReserved")
_PARENTS = {
    **dict.fromkeys(RESOURCES, "kubeReserved or systemReserved"),
    **dict.fromkeys(SIGNALS, "evictionHard or evictionSoft"),
    **dict.fromkeys(_GATES, "featureGates"),
}


def meant_key(key: str) -> str | None:
    """The key that kubeslice reads which `key` equals, or is a typo for."""
    if key in OUR_KEYS or key in _LOOKALIKE_KEYS:
        return key if key in OUR_KEYS else None
    if key.lstrip("-") in BY_FLAG:
        return BY_FLAG[key.lstrip("-")].key
    return closest(key.replace("_", "").replace("-", ""), OUR_KEYS, _LIKENESS)


def stray_keys(block: LocatedMap, file: str, ignored: Collection[str]) -> Iterator[Finding]:
    """Keys that were meant for kubeslice's settings, and that the kubelet would ignore."""
    for key in islice((key for key in block if key not in OUR_KEYS and key not in ignored), MOST_COMPARED):
        place = Place(block.place(file, key), key)
        if key in _PARENTS:
            cause = f"{place} is at the wrong indentation, where the kubelet ignores it"
            yield error("key-misplaced", cause, f"indent it under {_PARENTS[key]}", place=place)
        elif meant := meant_key(key):
            typo = "has the wrong case" if key.lower() == meant.lower() else "is not a setting"
            cause = f"{place.origin}: {quoted(key)} {typo}, so the kubelet ignores it"
            yield error("key-misspelt", cause, _fix(meant, key), place=place)
        else:
            yield from buried_keys(block[key], key, file)


def buried_keys(value: object, parent: str, file: str) -> Iterator[Finding]:
    pending = [value]
    seen = set()
    while pending:
        inner = pending.pop()
        if id(inner) in seen:
            continue
        seen.add(id(inner))
        if isinstance(inner, list):
            pending += inner
        elif isinstance(inner, LocatedMap):
            pending += inner.values()
            for key in sorted(OUR_KEYS.intersection(inner)):
                origin = inner.place(file, key)
                cause = f"{origin}: {key} is indented under {quoted(parent)}, so it has no effect"
                fix = f"give it the same indentation as {quoted(parent)}"
                yield error("key-misplaced", cause, fix, place=Place(origin, parent))


def stray_gates(gates: Iterable[str], provenance: Provenance) -> Iterator[Finding]:
    for gate in islice(gates, MOST_COMPARED):
        if gate not in _GATES and (meant := closest(gate, _GATES, 0.88)):
            cause = "the kubelet refuses a gate that it does not know"
            yield error("key-misspelt", cause, _fix(meant, gate)).at(provenance.place("featureGates", gate))


def stray_flags(flags: Iterable[Flag], ignored: Collection[str]) -> Iterator[Finding]:
    known = {*BY_FLAG, *_LOOKALIKE_FLAGS, *ignored}
    others = (flag for flag in flags if flag.name not in known)
    for flag in islice(others, MOST_COMPARED):
        name, place = flag.name.split(" ")[0], Place(flag.origin, flag.name)
        meant = BY_KEY[name].flag if name in BY_KEY else closest(name, BY_FLAG, _LIKENESS)
        if name in _KUBESLICE_OPTIONS:
            cause = f"{flag.origin}: --{name} is an option of kubeslice, and the kubelet would refuse it"
            fix = "give it to kubeslice itself, as an option or an argument"
            yield error("key-misplaced", cause, fix, place=place)
        elif meant:
            cause = f"{flag.origin}: the kubelet has no flag {quoted(flag.name)}"
            yield error("key-misspelt", cause, _fix(f"--{meant}=VALUE", name), place=place)


def find_wrong_suffix(path: str, reader: str, suffix: str) -> Iterator[Finding]:
    """Warn of a file that `reader` ignores for its suffix, unless it is a backup or a disabled file."""
    if named := _MEANT_TO_COUNT.fullmatch(posixpath.basename(path)):
        cause = f"{path}: {reader} reads only the files here whose names end in {suffix}"
        meant = f"{posixpath.dirname(path)}/{named[1]}{suffix}"
        yield warning("file-ignored", cause, f"run `{shlex.join(['mv', '-n', path, meant])}`, or delete it")


def _fix(meant: str, written: str) -> str:
    return f"write {meant}; or, if a newer kubelet has this name, pass --{IGNORE_KEY}={shlex.quote(written)}"
