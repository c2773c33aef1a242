"""Converts a flag's text or a file's value to the type of its setting."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kubeslice.config.settings import ValueKind
from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.formats.yaml_json import TEMPLATE, Number, shown

MAP_KINDS = ("map", "thresholds", "gates")

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


def wrong_type(kind: ValueKind, value: object) -> BadValueError:
    cause = "the value is empty" if value in ("", None) else f"{shown(value)} is not valid here"
    return BadValueError(cause, f"give {VALUE_TYPES[kind].expected}")


def parse_text(kind: ValueKind, text: str) -> Any:
    """A value in the syntax of flags."""
    text = text.strip()
    if TEMPLATE.search(text) and not (kind in MAP_KINDS and re.search("[=<]", text)):
        raise BadValueError(f"{quoted(text)} is an unfilled template", "write the value itself")
    if kind == "text":
        return text
    if kind == "list":
        return _items(text)
    if kind == "gates":
        return {name: parse_text("bool", value) for name, value in _pairs(text, "=").items()}
    if kind in MAP_KINDS:
        return _pairs(text, "<" if kind == "thresholds" else "=")
    if kind == "reserved-memory":
        return [_numa_node(node) for node in text.split(";") if node.strip()]
    if kind == "bool" and text in _BOOLEANS:
        return _BOOLEANS[text]
    if kind == "int" and re.fullmatch(r"[+-]?0[0-9]{1,18}", text):
        raise BadValueError(f"to the kubelet, the leading zero makes {text} octal", f"write {int(text)}")
    if kind == "int" and re.fullmatch(r"[+-]?[0-9]{1,19}(\.0+)?", text):
        return int(text.partition(".")[0])
    if kind == "float" and re.fullmatch(r"[+-]?[0-9]{0,19}\.?[0-9]{1,40}([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    raise wrong_type(kind, text)


def parse_value(kind: ValueKind, value: Any) -> Any:
    """A value from YAML or JSON, but not a map. The caller reads a map's entries one by one."""
    if kind in MAP_KINDS and isinstance(value, str) and re.match(r"[\w.-]+:\S", value):
        raise BadValueError(
            f"{quoted(value)} lacks a blank after the colon", "write each entry as name: value"
        )
    if isinstance(value, str):
        return parse_text(kind, value)
    if kind == "bool" and isinstance(value, bool):
        return value
    if kind == "list" and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [str(item) for item in value]
    if kind == "reserved-memory" and isinstance(value, list) and all(map(_is_numa_node, value)):
        return [
            {
                "numaNode": parse_value("int", node.get("numaNode", "0")),
                "limits": {name: str(amount) for name, amount in node["limits"].items()},
            }
            for node in value
        ]
    raise wrong_type(kind, value)


def has_kubelet_type(kind: ValueKind, value: object) -> bool:
    """Whether a value that kubeslice can read would also get past the kubelet's decoder."""
    if kind in ("int", "float"):
        return isinstance(value, Number)
    return type(value) is str if kind == "text" else not isinstance(value, str)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _pairs(text: str, separator: str) -> dict[str, str]:
    pairs = {}
    # A comma between digits stays in its value, so that the message about `1,5Gi` can name the cause.
    for item in filter(str.strip, re.split(r"(?<![0-9]),|,(?![0-9])", text)):
        name, has_separator, value = map(str.strip, item.partition(separator))
        if not has_separator:
            meant = re.sub(r"\s*[:=<>]+\s*|\s+|$", separator, item.strip()[:80], count=1)
            fix = f"write {meant}{'VALUE' if meant.endswith(separator) else ''}"
            raise BadValueError(f"{quoted(item.strip())} has no {separator}", fix)
        if separator in value.lstrip("<")[1:]:
            raise BadValueError(f"{quoted(item)} runs two items together", "put a comma between them")
        pairs[name] = value
    return pairs


def _numa_node(text: str) -> dict[str, Any]:
    number, has_colon, limits = text.partition(":")
    if not has_colon:
        raise BadValueError(f"{quoted(text)} names no NUMA node", "write it like 0:memory=1Gi")
    return {"numaNode": parse_text("int", number), "limits": _pairs(limits, "=")}


def _is_numa_node(node: object) -> bool:
    limits = node.get("limits") if isinstance(node, dict) else None
    return isinstance(limits, dict) and all(isinstance(amount, str) for amount in limits.values())


def _is_printable(value: object) -> bool:
    """From 3.11, Python refuses to print a number with thousands of digits."""
    return not isinstance(value, int) or value.bit_length() < 256


def _map_of(*types: type) -> Callable[[object], bool]:
    return lambda value: (
        isinstance(value, Mapping)
        and all(
            isinstance(name, str) and type(entry) in types and _is_printable(entry)
            for name, entry in value.items()
        )
    )


def _list_of(fits: Callable[[Any], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, tuple) and all(map(fits, value))


_is_amounts = _map_of(str, int, float)


class ValueType(NamedTuple):
    fits: Callable[[Any], bool]
    """Tests a value that was given in Python."""
    expected: str
    """What an error message asks for. Its example is valid in both YAML and Python."""
    metavar: str = "TEXT"
    """How `--help` shows the flag's value."""


VALUE_TYPES: Mapping[ValueKind, ValueType] = {
    "text": ValueType(lambda value: isinstance(value, str), "a string"),
    "bool": ValueType(lambda value: isinstance(value, bool), "true or false", "[=BOOL]"),
    "int": ValueType(lambda value: type(value) is int and abs(value) < 2**63, "a whole number", "N"),
    "float": ValueType(lambda value: type(value) in (int, float) and _is_printable(value), "a number"),
    "list": ValueType(_list_of(lambda item: isinstance(item, str)), 'a list, such as ["pods"]', "A,B"),
    "map": ValueType(_is_amounts, 'a map, such as {"memory": "1Gi"}', "K=V,..."),
    "thresholds": ValueType(_is_amounts, 'a map, such as {"memory.available": "100Mi"}', "SIGNAL<V,..."),
    "gates": ValueType(_map_of(bool), 'a map, such as {"MemoryQoS": True}', "K=BOOL,..."),
    "reserved-memory": ValueType(
        _list_of(
            lambda item: (
                isinstance(item, Mapping)
                and _is_amounts(item.get("limits"))
                and isinstance(item.get("numaNode", 0), (int, str))
            )
        ),
        'a list, such as [{"numaNode": 0, "limits": {"memory": "1Gi"}}]',
    ),
}
