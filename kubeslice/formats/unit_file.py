"""The syntax of a systemd unit file or drop-in: its assignments, and the words in a value."""

from __future__ import annotations

import bisect
import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from kubeslice.formats.shell_words import Word

BLANKS = " \t\n\r"
_C_ESCAPE = r"""\\(?:[abfnrtv\\"']|x(?!00)[0-9a-fA-F]{2}|(?!000)[0-3][0-7]{2}|u(?!0000)[0-9a-fA-F]{4})"""
_TOKEN = re.compile(
    rf"""(?P<escape>{_C_ESCAPE}|\\s)|(?P<unknown>\\.?)|(?P<quote>["'])|(?P<gap>[{BLANKS}]+)|[^\\"'{BLANKS}]+""",
    re.DOTALL,
)


class Directive(NamedTuple):
    section: str
    key: str
    value: str | None
    """None if the line has no equals sign."""
    line: int
    line_starts: Sequence[int] = ()
    """The offset in `value` of each continuation line."""


class UnitSyntaxError(ValueError):
    """systemd cannot split the rest of a value into words."""


def read_directives(text: str) -> Iterator[Directive]:
    """Every line but blanks, comments and section names. A comment does not end a continued line."""
    section, length = "", 0
    parts: list[str] = []
    starts: list[int] = []
    for number, line in enumerate([*re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), ""], 1):
        if parts:
            starts.append(length)
        if line.lstrip(BLANKS).startswith(("#", ";")):
            continue
        # A backslash continues the line only if it is the very last character, and is not itself escaped.
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(f"{line[:-1]} ")
            length += len(line)
            continue
        whole = "".join([*parts, line]).rstrip(BLANKS)
        key, equals, value = (part.strip(BLANKS) for part in whole.partition("="))
        if key.startswith("["):
            section = key.strip("[]")
        elif whole:
            offsets = [start - len(whole) + len(value) for start in starts]
            yield Directive(section, key, value if equals else None, number - len(starts), offsets)
        parts, starts, length = [], [], 0


def last_value(text: str, key: str) -> str | None:
    return next((entry.value for entry in reversed(list(read_directives(text))) if entry.key == key), None)


def split_value(
    value: Word, rules: Literal["ExecStart", "Environment", "variable"], line_starts: Sequence[int] = ()
) -> Iterator[Word]:
    """The words of a value, without their quotes. systemd has different rules in each of three places.

    `ExecStart` keeps an unknown escape as it is, and `Environment` stops at one. Both stop at an unclosed
    quote. A variable's value has no C escapes, and a quote in it may stay open.
    """
    parts: list[str] = []
    quote, line = "", value.line
    for token in _TOKEN.finditer(value.text):
        kind, text = token.lastgroup, token[0]
        if kind == "gap" and not quote:
            if parts:
                yield Word("".join(parts), line, value.file)
            parts = []
            continue
        if not parts:
            line = value.line + bisect.bisect(line_starts, token.start())
        if kind == "quote" and quote in ("", text):
            quote, text = "" if quote else text, ""
        elif kind in ("escape", "unknown") and rules == "variable":
            text = text[1:]
        elif kind == "escape":
            text = " " if text == r"\s" else codecs.decode(text, "unicode_escape")
        elif kind == "unknown" and rules == "Environment":
            raise UnitSyntaxError("a backslash stands before a character that has no escape")
        parts.append(text)
    if quote and rules != "variable":
        raise UnitSyntaxError("a quote is never closed")
    if parts:
        yield Word("".join(parts), line, value.file)
