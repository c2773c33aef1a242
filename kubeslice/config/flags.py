"""The kubelet's flags, from an argument list, bare text, an environment file or a unit. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubeslice.config.text import not_understood
from kubeslice.findings import quoted
from kubeslice.model.settings import SETTINGS

BY_FLAG = {setting.flag: setting for setting in SETTINGS if setting.flag}

_FLAG_TEXT = re.compile(
    r"""["']?--\w|\[[A-Z]\w+\][ \t]*$|(export[ \t]+)?\w+[ \t]*=|((exec|sudo)[ \t]+)?\S*kubelet[ \t]+[-\\]""",
    re.M,
)
_COMMENT_LINE = re.compile(r"^[ \t]*[#;].*", re.M)
_UNIT_LINE = re.compile(r"^[ \t]*(\[Service\]|\[Unit\]|(ExecStart|Environment)[ \t]*=)", re.M)
_PIECE = re.compile(
    r"""(?P<joint>\\[ \t]*\n)|(?P<end>\n)|(?P<gap>[^\S\n]+)|\\(?P<escaped>.)"""
    r"""|"(?P<double>[^"\\]*(?:\\.[^"\\]*)*)"|'(?P<single>[^']*)'|(?P<bare>[^\s"'\\]+|\\)|(?P<unclosed>.)""",
    re.S,
)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_DASHES = "-\u2013\u2014"


class Word(NamedTuple):
    text: str
    line: int = 0


class Flag(NamedTuple):
    name: str
    value: str
    place: str = ""

    @property
    def origin(self) -> str:
        return self.place or f"--{self.name}"


class FlagText(NamedTuple):
    flags: list[Flag]
    defined: frozenset[str]
    """The variables that the text sets."""
    wanted: dict[str, str]
    """The variables whose flags it takes from elsewhere, and where."""


def is_flag_text(text: str) -> bool:
    return bool(_FLAG_TEXT.match(_COMMENT_LINE.sub("", text).lstrip()))


def parse_arguments(words: Iterable[Word], file: str = "") -> list[Flag]:
    """Every flag among `words`, ours or not."""
    flags: list[Flag] = []
    pending = list(words)[::-1]
    follows_ours = False
    while pending:
        text, line = pending.pop()
        place = f"{file}:{line}" if line else file
        name, has_value, value = text.lstrip(_DASHES).partition("=")
        name = name.replace("_", "-")
        if not text.startswith("--") or not name:
            if name in BY_FLAG:
                raise not_understood(
                    place or "flags", f"{quoted(text)} lacks its two dashes", f"write --{name}"
                )
            if follows_ours and not text.startswith(("-", "$", "&", "|", ">", "2>")):
                cause = f"{quoted(text)} stands alone after --{flags[-1].name}"
                raise not_understood(place or "flags", cause, "write --flag=value, with no blank inside")
            follows_ours = False
            continue
        follows_ours = name in BY_FLAG
        if not has_value and follows_ours and BY_FLAG[name].kind == "bool":
            value = "true"
        elif not has_value and pending and (name == "kubelet-arg" or not pending[-1].text.startswith("--")):
            value = pending.pop().text
        elif not has_value and follows_ours:
            raise not_understood(place or "flags", f"--{name} has no value", f"write --{name}=VALUE")
        value = value.replace("\\\n", "")
        flags.append(parse_k3s_argument(value, place) if name == "kubelet-arg" else Flag(name, value, place))
    return flags


def parse_k3s_argument(text: str, place: str) -> Flag:
    name, has_value, value = text.strip().lstrip("-").partition("=")
    return Flag(name.replace("_", "-"), value if has_value else "true", place)


def parse_flag_text(text: str, file: str) -> FlagText:
    variables, command = (_read_unit if _UNIT_LINE.search(text) else _read_script)(text, file)
    if not command and not any("KUBELET" in name or _are_flags(words) for name, words in variables.items()):
        raise not_understood(
            file, "it holds no flags for the kubelet", "give the kubelet's flags or config file"
        )
    unused = dict(variables)
    words: list[Word] = []
    wanted = {}
    for word in command:
        variable = _VARIABLE.fullmatch(word.text)
        is_value = bool(words) and words[-1].text.removeprefix("--") in BY_FLAG
        if variable and variable[1] in variables:
            words += unused.pop(variable[1], [])
        elif variable and not is_value:
            wanted[variable[1]] = f"{file}:{word.line}"
        else:
            words.append(word)
    if not command:
        words = [word for value in variables.values() if _are_flags(value) for word in value]
    return FlagText(parse_arguments(words, file), frozenset(variables), wanted)


def _are_flags(words: list[Word]) -> bool:
    return any(
        word.text.startswith(tuple(_DASHES)) or word.text.partition("=")[0] in BY_FLAG for word in words
    )


def _read_script(text: str, file: str) -> tuple[dict[str, list[Word]], list[Word]]:
    variables: dict[str, list[Word]] = {}
    command: list[Word] = []
    for statement in _statements(re.sub(r"(?m)^([ \t]*\w+)[ \t]+=[ \t]*", r"\1=", text), file):
        first, *rest = statement[1:] if statement[0].text == "export" and statement[1:] else statement
        if assignment := _ASSIGNMENT.fullmatch(first.text):
            name = assignment[1]
            value = _value_words(assignment[2], file, first.line) + rest
            earlier = [word for word in value if word.text in (f"${name}", f"${{{name}}}")]
            variables[name] = variables.get(name, []) if earlier else []
            variables[name] += value
        else:
            command += statement
    if command and not _are_flags(command) and not any("kubelet" in word.text for word in command):
        command = []
    return variables, command


def _read_unit(text: str, file: str) -> tuple[dict[str, list[Word]], list[Word]]:
    variables: dict[str, list[Word]] = {}
    command: list[Word] = []
    for key, value, line in _directives(text):
        if key == "ExecStart":
            command = _words(value, file, line)
        elif key == "Environment":
            for word in _words(value, file, line):
                if assignment := _ASSIGNMENT.fullmatch(word.text):
                    variables[assignment[1]] = _value_words(assignment[2], file, word.line)
                elif word.text.startswith("--"):
                    cause = f"systemd drops {quoted(word.text)}, which is outside the variable's quotes"
                    raise not_understood(f"{file}:{word.line}", cause, 'write Environment="NAME=--one --two"')
    if command and not any(re.search("kubelet|k3s|rke2", word.text, re.I) for word in command):
        cause = f"the unit runs {quoted(command[0].text)}, not a kubelet"
        raise not_understood(file, cause, "give kubelet.service, or the kubelet's config file")
    if len(command) > 2 and command[1].text == "-c":
        command = _words(command[2].text, file, command[2].line)
    return variables, command


def _directives(text: str) -> Iterator[tuple[str, str, int]]:
    """Each key of a unit, with its value and first line. A comment does not end a continued line."""
    held: list[str] = []
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], 1):
        is_comment = line.startswith(("#", ";"))
        held.append("" if is_comment else line.removesuffix("\\"))
        if not (len(held) > 1 if is_comment else line.endswith("\\")):
            key, _, value = "\n".join(held).partition("=")
            yield key.strip(), value.replace("%%", "%"), number - len(held) + 1
            held = []


def _value_words(value: str, file: str, line: int) -> list[Word]:
    return _words(value, file, line) if "--" in value else [Word(text, line) for text in value.split()]


def _words(text: str, file: str, line: int) -> list[Word]:
    return [word for statement in _statements(text, file, line) for word in statement]


def _statements(text: str, file: str, line: int = 1) -> Iterator[list[Word]]:
    """The words of each logical line, without their quotes."""
    words: list[Word] = []
    parts: list[str] = []
    text += "\n\n"
    position, first_line = 0, line
    while piece := _PIECE.match(text, position):
        kind, position = piece.lastgroup or "", piece.end()
        if kind == "unclosed":
            raise not_understood(f"{file}:{line}", "a quote is never closed", "close it")
        if kind == "bare" and not parts and piece[0].startswith("#"):
            position = text.index("\n", position)
        elif kind in ("gap", "end"):
            words += [Word("".join(parts), first_line)] if parts else []
            parts = []
            if kind == "end" and words:
                yield words
                words = []
        elif kind != "joint":
            first_line = first_line if parts else line
            parts.append(piece[kind].replace('\\"', '"') if kind == "double" else piece[kind])
        line += piece[0].count("\n")
