"""Splits text into words by a shell's rules for quotes and comments. Nothing is expanded or run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from kubeslice.formats.text import not_understood

_PIECE = re.compile(
    r"""
      (?P<joint>\\[ \t]*\n)
    | (?P<end>\n)
    | (?P<gap>[^\S\n]+)
    | \\(?P<escaped>.)
    | "(?P<double>[^"\\]*(?:\\.[^"\\]*)*)"
    | '(?P<single>[^']*)'
    | (?P<bare>[^\s"'\\]+)
    | (?P<unclosed>.)
    """,
    re.DOTALL | re.VERBOSE,
)


class Word(NamedTuple):
    text: str
    line: int = 0
    file: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file and self.line else self.file


def split_words(value: Word) -> list[Word]:
    return [word for statement in split_statements(value.text, value.file, value.line) for word in statement]


def split_statements(text: str, file: str, line: int = 1) -> Iterator[list[Word]]:
    """The words of each logical line, without their quotes."""
    words: list[Word] = []
    parts: list[str] = []
    text += "\n\n"  # This ends the last line, even a continued one.
    position, first_line = 0, line
    while piece := _PIECE.match(text, position):
        kind, position = piece.lastgroup or "", piece.end()
        if kind == "unclosed":
            raise not_understood(f"{file}:{line}", "a quote is never closed", "close it")
        if kind == "bare" and not parts and piece[0].startswith("#"):
            position = text.index("\n", position)
        elif kind in ("gap", "end"):
            words += [Word("".join(parts), first_line, file)] if parts else []
            parts = []
            if kind == "end" and words:
                yield words
                words = []
        elif kind != "joint":
            first_line = first_line if parts else line
            parts.append(piece[kind].replace('\\"', '"') if kind == "double" else piece[kind])
        line += piece[0].count("\n")
