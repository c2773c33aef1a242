"""The assignments in a systemd unit or drop-in."""

from __future__ import annotations

from collections.abc import Iterator


def directives(text: str) -> Iterator[tuple[str, str, int]]:
    """Each key of a unit, with its value and first line. A comment does not end a continued line."""
    held: list[str] = []
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], 1):
        is_comment = line.startswith(("#", ";"))
        held.append("" if is_comment else line.removesuffix("\\"))
        if not (len(held) > 1 if is_comment else line.endswith("\\")):
            key, _, value = "\n".join(held).partition("=")
            yield key.strip(), value.replace("%%", "%"), number - len(held) + 1
            held = []
