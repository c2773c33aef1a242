"""The assignments in a systemd unit file or drop-in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Directive(NamedTuple):
    section: str
    key: str
    value: str | None
    """None if the line has no equals sign. A continued line keeps its line ends."""
    line: int


def read_directives(text: str) -> Iterator[Directive]:
    """Every line but blanks, comments and section names. A comment does not end a continued line."""
    section = ""
    held: list[str] = []
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], 1):
        is_comment = line.startswith(("#", ";"))
        held.append("" if is_comment else line.removesuffix("\\"))
        if len(held) > 1 if is_comment else line.endswith("\\"):
            continue
        whole, first_line, held = "\n".join(held), number - len(held) + 1, []
        key, equals, value = whole.partition("=")
        if whole.startswith("["):
            section = whole.strip("[]")
        elif whole:
            yield Directive(section, key.strip(), value.strip(" \t") if equals else None, first_line)


def last_value(text: str, key: str) -> str | None:
    return next((found.value for found in reversed(list(read_directives(text))) if found.key == key), None)
