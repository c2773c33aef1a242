"""Gathers every fault in a set of settings, so that one message can name them all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from kubeslice.config.settings import SETTINGS, Settings, changed
from kubeslice.config.value_types import VALUE_TYPES
from kubeslice.errors import BadValueError
from kubeslice.findings import Finding, error, quoted, warning
from kubeslice.model.syntax import parse_choice

T = TypeVar("T")


class Faults:
    """A setting of the wrong type is reported at once, and `settings` has its default instead."""

    def __init__(self, settings: Settings) -> None:
        self.findings: list[Finding] = [*settings.provenance.unreadable, *settings.provenance.findings]
        self.place = settings.provenance.place
        defaults = {}
        for setting in SETTINGS:
            value = getattr(settings, setting.attribute)
            fits, expected, _ = VALUE_TYPES[setting.kind]
            if value is not setting.default and not fits(value):
                self.reject(
                    "bad-value", setting.key, f"{quoted(value)} is the wrong type", f"give {expected}"
                )
                defaults[setting.attribute] = setting.default
        self.settings = changed(settings, **defaults)

    def reject(self, code: str, key: str, cause: str, fix: str, entry: str | None = None) -> None:
        self.findings.append(error(code, cause, fix).at(self.place(key, entry)))

    def warn(self, code: str, key: str, cause: str, fix: str, entry: str | None = None) -> None:
        self.findings.append(warning(code, cause, fix).at(self.place(key, entry)))

    def read(self, key: str, parse: Callable[..., T], *arguments: Any, entry: str | None = None) -> T | None:
        """The result of `parse(*arguments)`. If that fails, the fault is noted and the result is None."""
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
