"""Reads the items of Kubernetes lists in JSON one at a time, so that a large file takes little memory."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import IO, Any

from kubeslice.errors import InputError
from kubeslice.formats.text import (
    OPEN_DESCRIPTORS,
    STDIN,
    name_of,
    not_understood,
    past_limit,
    reading,
    refuse_special_file,
)

MAX_BYTES = 768 * 2**20
MAX_ITEM_LENGTH = 8 * 2**20  # By default, etcd stores no object of over 1.5 MiB.
GIVE_LIST = "give the output of `kubectl get nodes,pods -A -o json`"
SELECT_FEWER = "list one pool's nodes, with `kubectl get nodes -l LABEL -o json`, and fewer pods"

_PART_BYTES = 2**20
_MAX_KEYS = 20  # A list, a Node and a Pod each have at most five.
_LONGEST_WORD = 16  # This covers `false` and the escapes of a surrogate pair, which a part's end may cut.
_BLANKS = re.compile(r"[\s\ufeff\x1a]*")


def read_items(path: str) -> Iterator[Any]:
    """The file may hold several documents. Each is a list with `items`, an array, or a single item."""
    with contextlib.ExitStack() as cleanup:
        with reading(path):
            if path != STDIN and not path.startswith(OPEN_DESCRIPTORS):
                refuse_special_file(path, status := os.stat(path))
                _check_size(path, status.st_size)
            file = cleanup.enter_context(open(os.devnull if path == STDIN else path, "rb"))
        yield from _Scanner(sys.stdin.buffer if path == STDIN and sys.stdin else file, path).items()


def _check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise past_limit(name_of(path), f"it is larger than {MAX_BYTES >> 20} MiB", SELECT_FEWER)


class _Scanner:
    """Reads the punctuation around the items, and leaves each item to Python's parser."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self._file, self._path = file, path
        self._decoder: codecs.IncrementalDecoder | None = None
        self._parser = json.JSONDecoder()
        self._text, self._position = "", 0
        self._bytes_read = self._lines_dropped = 0

    def items(self) -> Iterator[Any]:
        while first := self._peek():
            yield from self._array() if first == "[" else self._document()

    def _array(self) -> Iterator[Any]:
        return (self._value() for _ in self._members("[", "]"))

    def _document(self) -> Iterator[Any]:
        fields: dict[str, Any] = {}
        for count, _ in enumerate(self._members("{", "}")):
            if count == _MAX_KEYS:
                raise not_understood(self._place(), "it is not a Kubernetes list", GIVE_LIST)
            if self._peek() != '"':
                raise self._not_json("Expecting a key in double quotes")
            key = self._value()
            self._expect(":")
            if key == "items" and self._peek() == "[":
                fields[key] = None
                yield from self._array()
            else:
                fields[key] = self._value()
        metadata = fields.get("metadata")
        if "items" not in fields or fields["items"] is not None:  # Go writes an empty list as null.
            yield fields
        elif isinstance(metadata, dict) and metadata.get("continue"):
            raise not_understood(self._place(), "it is only one page of a longer list", GIVE_LIST)

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._position += 1
                yield
        self._expect(closing)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._parser.raw_decode(self._text, self._position)
            except json.JSONDecodeError as fault:
                may_be_cut = fault.pos > len(self._text) - _LONGEST_WORD or "Unterminated" in fault.msg
                offset = fault.pos - self._position
                if not (may_be_cut and self._read_more()):
                    self._position += offset
                    raise self._not_json(fault.msg) from None
            except (ValueError, RecursionError):
                cause = "it is nested too deeply, or holds a huge number"
                raise past_limit(self._place(), cause, GIVE_LIST) from None
            else:
                # A number that ends with the text may go on in the next part.
                if end < len(self._text) or not self._read_more():
                    self._position = end
                    return value

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end of the file."""
        while True:
            blanks = _BLANKS.match(self._text, self._position)
            self._position = blanks.end() if blanks else self._position
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _expect(self, character: str) -> None:
        if (actual := self._peek()) != character:
            raise self._not_json(f"Expecting '{character}'" if actual else "It ends too early")
        self._position += 1

    def _read_more(self) -> bool:
        if len(self._text) - self._position > MAX_ITEM_LENGTH:
            raise past_limit(self._place(), f"an item is larger than {MAX_ITEM_LENGTH >> 20} MiB", GIVE_LIST)
        with reading(self._path):
            data = self._file.read(_PART_BYTES)
        if not data:
            return False
        self._bytes_read += len(data)
        _check_size(self._path, self._bytes_read)
        self._decoder = self._decoder or codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
        self._lines_dropped += self._text.count("\n", 0, self._position)
        self._text, self._position = self._text[self._position :] + self._decoder.decode(data), 0
        return True

    def _place(self) -> str:
        line = self._lines_dropped + self._text.count("\n", 0, self._position) + 1
        return f"{name_of(self._path)}:{line}"

    def _not_json(self, cause: str) -> InputError:
        return not_understood(
            self._place(), f"it is not JSON: {cause.removesuffix(' starting at')}", GIVE_LIST
        )
