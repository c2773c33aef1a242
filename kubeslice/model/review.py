"""Gathers every fault in a set of settings, so that one message can name them all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs

from kubeslice.errors import BadValueError
from kubeslice.findings import Finding, error, quoted, warning
from kubeslice.model.scalars import parse_choice
from kubeslice.model.settings import SETTINGS, Kind, Settings

T = TypeVar("T")


class Review:
    """`settings` have the right types throughout: one that had not is reported, and back at its default."""

    def __init__(self, settings: Settings) -> None:
        self.findings: list[Finding] = list(settings.provenance.findings)
        self.place = settings.provenance.place
        defaults = {}
        for setting in SETTINGS:
            value = getattr(settings, setting.attribute)
            fits, expected = _SHAPES[setting.kind]
            if value is not setting.default and not fits(value):
                self.reject(
                    "bad-value", setting.key, f"{quoted(value)} is the wrong type", f"give {expected}"
                )
                defaults[setting.attribute] = setting.default
        self.settings = Settings(**{**attrs.asdict(settings, recurse=False), **defaults})

    def reject(self, code: str, key: str, cause: str, fix: str, entry: str | None = None) -> None:
        self.findings.append(error(code, f"{self.place(key, entry)}: {cause}", fix))

    def warn(self, code: str, key: str, cause: str, fix: str, entry: str | None = None) -> None:
        self.findings.append(warning(code, f"{self.place(key, entry)}: {cause}", fix))

    def read(self, key: str, parse: Callable[..., T], *arguments: Any, entry: str | None = None) -> T | None:
        """`parse(*arguments)`, or None once its fault is noted."""
        try:
            return parse(*arguments)
        except BadValueError as fault:
            self.findings.append(fault.at(self.place(key, entry)))
            return None

    def read_map(
        self,
        key: str,
        texts: Mapping[str, object],
        names: Collection[str],
        parse: Callable[[str, str], T | None],
    ) -> dict[str, T]:
        """The entries of `texts` that have one of `names` and that `parse(name, text)` accepts."""
        values = {}
        for name, text in texts.items():
            if self.read(key, parse_choice, name, names, entry=name):
                value = self.read(key, parse, name, str(text), entry=name)
                if value is not None:
                    values[name] = value
        return values


def _is_printable(value: object) -> bool:
    """Python refuses to print a number with thousands of digits."""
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
_SHAPES: Mapping[Kind, tuple[Callable[[Any], bool], str]] = {
    "text": (lambda value: isinstance(value, str), "a string"),
    "bool": (lambda value: isinstance(value, bool), "true or false"),
    "int": (lambda value: type(value) is int and abs(value) < 2**63, "a whole number"),
    "float": (lambda value: type(value) in (int, float) and _is_printable(value), "a number"),
    "list": (_list_of(lambda item: isinstance(item, str)), "a list of strings"),
    "map": (_is_amounts, 'a map of strings, such as {"memory": "1Gi"}'),
    "thresholds": (_is_amounts, 'a map of strings, such as {"memory.available": "100Mi"}'),
    "gates": (_map_of(bool), "a map of names to true or false"),
    "reserved-memory": (
        _list_of(lambda item: isinstance(item, Mapping) and _is_amounts(item.get("limits"))),
        'a list such as [{"numaNode": 0, "limits": {"memory": "1Gi"}}]',
    ),
}
