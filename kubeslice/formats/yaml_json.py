"""YAML and JSON to plain values that remember their lines, their repeated keys and their numbers as typed.

Values are built directly from the parser's events, with no YAML constructor. So no tag can run code, and
the limits on depth and size are enforced before libyaml could recurse.
"""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import yaml

from kubeslice.errors import InputError
from kubeslice.findings import quoted
from kubeslice.formats.text import not_understood, past_limit

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
TEMPLATE = re.compile(r"\{[{%]|\$[{(A-Za-z_]|<%")

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_PLAIN_WORD = re.compile(r"[A-Za-z][\w./-]+", re.ASCII)
_BLANKS = re.compile(r"\s*")
# The pure Python parser, unlike libyaml, quotes the input in its errors, and that may show a secret.
_QUOTED_BY_PARSER = re.compile(r""", but (found|got) .*|(?<=character|ag handle) ['"].*['"]""")
_WORDS: Mapping[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}
_UNESCAPED_TAB = re.compile(r"(?<!\\)\t")


class PureLoader(yaml.SafeLoader):
    """The parser for a PyYAML that has no libyaml, as in kubeslice.pyz.

    libyaml and the kubelet take a tab for a space except in indentation. The pure Python scanner does not.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # The scanner only looks at this copy. It cuts values from the original, so they keep their tabs.
        self._spaced = re.sub(r"\S.*", lambda rest: _UNESCAPED_TAB.sub(" ", rest[0]), text) + "\0"

    def peek(self, index: int = 0) -> str:
        char: str = self._spaced[self.pointer + index]
        return " " if char == "\t" and self.flow_level else char


_LOADER = getattr(yaml, "CSafeLoader", PureLoader)


class Number(str):
    """An unquoted number, kept as text because a float cannot hold 0.1 exactly."""


class LocatedMap(dict[str, Any]):
    """A mapping from a file."""

    lines: Mapping[str, int] = {}
    repeated: frozenset[str] = frozenset()
    blank: frozenset[str] = frozenset()
    """Keys with nothing after the colon, as opposed to a deliberate `null`."""

    def place(self, file: str, key: str) -> str:
        return f"{file}:{self.lines[key]}" if key in self.lines else file


def text_at(block: object, key: str) -> str:
    """The string under `key`, or an empty one if `block` has none."""
    value = block.get(key) if isinstance(block, LocatedMap) else None
    return value if isinstance(value, str) else ""


def looks_like_json(text: str) -> bool:
    return bool(re.match(r"\s*[{\[]", text))


def parse_documents(
    text: str, file: str, *, want_lines: bool = True, most_items: int = sys.maxsize
) -> list[Any]:
    """The documents in `text` that are not empty. Without lines, JSON is read many times faster.

    YAML is slow to read, so the reading stops at a list, or a run of documents, of more than `most_items`.
    """
    if looks_like_json(text) and not want_lines and (documents := _parse_json(text, file)):
        return documents
    try:
        return _Builder(text, file, most_items).documents()
    except (yaml.YAMLError, ValueError, OverflowError) as fault:
        # Some JSON is not YAML to this parser: escaped surrogate pairs, or one object after another.
        if looks_like_json(text) and (documents := _parse_json(text, file)):
            return documents
        raise _syntax_error(fault, text, file) from None


def _block(pairs: list[tuple[str, Any]]) -> LocatedMap:
    block = LocatedMap(pairs)
    if len(block) < len(pairs):
        last = {key: index for index, (key, _) in enumerate(pairs)}
        block.repeated = frozenset(key for index, (key, _) in enumerate(pairs) if index < last[key])
    return block


def _too_deep(place: str) -> InputError:
    return past_limit(place, f"it is nested more than {MAX_DEPTH} levels deep")


def _parse_json(text: str, file: str) -> list[Any] | None:
    number = lru_cache(maxsize=1024)(Number)  # Sharing equal numbers saves 100 bytes on each.
    decoder = json.JSONDecoder(object_pairs_hook=_block, parse_int=number, parse_float=number)
    documents, position, end = [], 0, len(text.rstrip())
    try:
        while position < end and (blanks := _BLANKS.match(text, position)):
            document, position = decoder.raw_decode(text, blanks.end())
            documents.append(document)
    except RecursionError:
        raise _too_deep(file) from None
    except ValueError:
        return None
    level: list[Any] = [documents]
    for _ in range(MAX_DEPTH + 1):
        contents = (outer.values() if type(outer) is LocatedMap else outer for outer in level)
        level = [inner for values in contents for inner in values if type(inner) in (LocatedMap, list)]
    if level:
        raise _too_deep(file)
    return documents


class _Builder:
    def __init__(self, text: str, file: str, most_items: int) -> None:
        self._file = file
        self._most_items = most_items
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = self._aliased = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        values = (self._value(next(self._events), 1) for _ in starts)
        return self._items((value for value in values if value is not None), self._file)

    def _items(self, values: Iterator[Any], place: str) -> list[Any]:
        items = []
        for value in values:
            items.append(value)
            if len(items) > self._most_items:
                raise past_limit(place, f"it lists more than {self._most_items:,} items")
        return items

    def _place(self, event: Any) -> str:
        return f"{self._file}:{event.start_mark.line + 1}"

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._written + self._aliased
        self._written += 1
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
            self._written += len(event.value) // 16  # A long string counts as many values.
        elif depth > MAX_DEPTH:
            raise _too_deep(self._place(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(
                (self._value(item, depth + 1) for item in self._until_end()), self._place(event)
            )
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            cause = "a value that starts with * is an alias, and has no complete anchor before it"
            raise not_understood(self._place(event), cause, "define the anchor first, or quote the value")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise past_limit(self._place(event), f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.tag in _TEXT_TAGS or (event.style and not event.tag):
            return text
        if event.tag and event.tag not in _PLAIN_TAGS:
            cause = "a value that starts with ! is a tag, which is not evaluated"
            raise not_understood(self._place(event), cause, "write the value itself, or quote it")
        return Number(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, text or None)

    def _mapping(self, depth: int) -> LocatedMap | str:
        pairs, lines, blank, inherited, is_template = [], {}, set(), [], False
        for event in self._until_end():
            key = self._value(event, depth + 1)
            key = getattr(event, "value", key)  # A key is always text, even `on` or `1`.
            following = next(self._events)
            value = self._value(following, depth + 1)
            if not isinstance(key, str):
                is_template = True  # In YAML, `{{ name }}` is a mapping whose key is a mapping.
            elif key == "<<":
                inherited += value if isinstance(value, list) else [value]
            else:
                pairs.append((key, value))
                lines[key] = event.start_mark.line + 1
                if value is None and getattr(following, "value", None) == "":
                    blank.add(key)
        block = _block(pairs)
        for parent in inherited:
            if not isinstance(parent, LocatedMap):
                raise not_understood(
                    self._place(event), "<< merges only mappings", "give it a mapping's alias"
                )
            for key in parent:
                if key not in block:
                    block[key], lines[key] = parent[key], parent.lines[key]
        block.lines = lines
        if blank:
            block.blank = frozenset(blank)
        return "{{ ... }}" if is_template else block


def _syntax_error(fault: Exception, text: str, file: str) -> InputError:
    """The error gives the place and quotes no input, since any line may hold a token or a password."""
    mark = getattr(fault, "problem_mark", None)
    if mark is None:
        return not_understood(file, "it holds a control character", "remove it, or save the file as UTF-8")
    lines = text.split("\n")
    index = min(mark.line, len(lines) - 1)
    line, place = lines[index], f"{file}:{index + 1}"
    if TEMPLATE.search(line):
        return not_understood(place, "this line holds an unfilled template", "render the file first")
    if line.startswith("```"):
        return not_understood(place, "this is a Markdown code fence", "remove the lines of backticks")
    if comment := re.search(r"(?m)^[ \t]*(//|/\*)", text):
        place = f"{file}:{text.count(chr(10), 0, comment.start()) + 1}"
        return not_understood(place, f"YAML and JSON have no {comment[1]} comments", "remove the comment")
    if "\t" in line:
        return not_understood(place, "YAML does not allow a tab here", "indent with spaces")
    problem = _QUOTED_BY_PARSER.sub("", getattr(fault, "problem", None) or "")
    cause = f"not valid YAML or JSON at column {mark.column + 1}: {problem}"
    return not_understood(
        place, cause, "check the indentation, quotes and commas on this line and the one above"
    )


def shown(value: object) -> str:
    if isinstance(value, (dict, list)):
        return "a map" if isinstance(value, dict) else "a list"
    return str(value).lower() if isinstance(value, bool) else quoted(value)


def dump_yaml(document: Mapping[str, Any]) -> str:
    """Block-style YAML in which every string is still a string when Go reads it."""
    plain = json.loads(json.dumps(document))  # PyYAML knows only the built-in containers.
    root = yaml.SafeDumper(io.StringIO(), default_flow_style=False, sort_keys=False).represent_data(plain)
    pending = [root]
    while pending:
        node = pending.pop()
        if not isinstance(node, yaml.ScalarNode):
            pending += [item[1] if isinstance(item, tuple) else item for item in node.value]
        elif node.tag.endswith(":str") and not _PLAIN_WORD.fullmatch(node.value):
            node.style = '"'  # PyYAML would leave 1e3 and n bare, which Go reads as a number and as false.
    return str(yaml.serialize(root, width=2**20))
