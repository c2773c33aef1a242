"""The kubelet's flags in bare text, an environment file or a systemd unit."""

from __future__ import annotations

import re
from typing import NamedTuple

from kubeslice.config.flags import DASHES, Flag, parse_arguments
from kubeslice.config.settings import BY_FLAG
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word, split_statements, split_words
from kubeslice.formats.text import not_understood
from kubeslice.formats.unit_file import read_directives

_FIRST_LINE = re.compile(
    r"""
      ["']?(--|[\u2013\u2014])\w                       # a flag
    | \[[\w.]+\][ \t]*$                                # a section
    | (export[ \t]+)?\w+[ \t]*=                        # a variable
    | ((exec|sudo)[ \t]+)?\S*kubelet[ \t]+[-\\]        # a command
    """,
    re.MULTILINE | re.VERBOSE,
)
_COMMENT_LINE = re.compile(r"^[ \t]*[#;].*", re.MULTILINE)
_UNIT_LINE = re.compile(r"^[ \t]*(\[Service\]|\[Unit\]|(ExecStart|Environment)[ \t]*=)", re.MULTILINE)
_SPACED_ASSIGNMENT = re.compile(r"^([ \t]*\w+)[ \t]+=[ \t]*", re.MULTILINE)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

Variables = dict[str, list[Word]]


class FlagFile(NamedTuple):
    flags: list[Flag]
    defined: frozenset[str]
    """The variables that the file sets."""
    wanted: dict[str, str]
    """The variables that its command takes from another file, and the place of each."""


def is_flag_file(text: str) -> bool:
    return bool(_FIRST_LINE.match(_COMMENT_LINE.sub("", text).lstrip()))


def parse_flag_file(text: str, file: str) -> FlagFile:
    is_unit = bool(_UNIT_LINE.search(text))
    variables, command = _read_unit(text, file) if is_unit else _read_script(text, file)
    unused = _holding_flags(variables)
    if not command and not unused:
        raise not_understood(file, "it holds no flags for the kubelet", "give its flags or its config file")
    words: list[Word] = []
    wanted = {}
    for word in command:
        variable = _VARIABLE.fullmatch(word.text)
        if not variable or (words and words[-1].text.removeprefix("--") in BY_FLAG):
            words += _unbundled(word, file)
        elif variable[1] in variables:
            words += variables[variable[1]]
            variables[variable[1]] = []  # once is enough, and keeps the work in line with the file's size
            unused.pop(variable[1], None)
        else:
            wanted[variable[1]] = f"{file}:{word.line}"
    # An environment file, or a drop-in without ExecStart, leaves the command to some other file.
    for_elsewhere = [] if is_unit and command else [word for value in unused.values() for word in value]
    flags = parse_arguments(for_elsewhere, file) + parse_arguments(words, file)
    return FlagFile(flags, frozenset(variables), wanted)


def _are_flags(words: list[Word]) -> bool:
    return any(text.startswith(tuple(DASHES)) or text.partition("=")[0] in BY_FLAG for text, _ in words)


def _holding_flags(variables: Variables) -> Variables:
    """Those with the kubelet's name, if there are any: one file may also serve kube-proxy."""
    with_flags = {name: words for name, words in variables.items() if _are_flags(words)}
    named = {name: words for name, words in variables.items() if not words or name in with_flags}
    return {name: words for name, words in named.items() if "KUBELET" in name.upper()} or with_flags


def _unbundled(word: Word, file: str) -> list[Word]:
    """Bootstrap scripts take all of the kubelet's flags as one quoted argument."""
    text = word.text.removeprefix("--kubelet-extra-args=")
    is_bundle = text.startswith("--") and re.search(r"\s--", text)
    return split_words(text, file, word.line) if is_bundle else [Word(text, word.line)]


def _assign(word: Word, variables: Variables, file: str) -> list[Word] | None:
    """If `word` is `NAME=value`, set the variable and return its words."""
    assignment = _ASSIGNMENT.fullmatch(word.text)
    if not assignment:
        return None
    name, value = assignment.groups()
    # Any other value may hold a lone apostrophe, and is of no use anyway.
    words = split_words(value, file, word.line) if "--" in value else [Word(value, word.line)]
    if name not in variables or name not in _VARIABLE.findall(value):
        variables[name] = []
    variables[name] += (each for each in words if each.text.strip())
    return variables[name]


def _read_script(text: str, file: str) -> tuple[Variables, list[Word]]:
    variables: Variables = {}
    command: list[Word] = []
    for statement in split_statements(_SPACED_ASSIGNMENT.sub(r"\1=", text), file):
        first, *rest = statement[1:] if statement[0].text == "export" and statement[1:] else statement
        if (value := _assign(first, variables, file)) is not None:
            value += rest  # to systemd, an unquoted value runs to the end of the line
        elif command or _are_flags(statement) or "kubelet" in first.text:
            command += statement
    runs_kubelet = any(text.startswith(("--", *DASHES[1:])) or "kubelet" in text for text, _ in command)
    return variables, command if runs_kubelet else []


def _read_unit(text: str, file: str) -> tuple[Variables, list[Word]]:
    variables: Variables = {}
    command: list[Word] = []
    for _, key, written, line in read_directives(text):
        value = (written or "").replace("%%", "%")
        if key == "ExecStart":
            command = split_words(value, file, line)
        elif key == "Environment":
            for word in split_words(value, file, line):
                if _assign(word, variables, file) is None and word.text.startswith("--"):
                    cause = f"systemd drops {quoted(word.text)}, which is outside the variable's quotes"
                    raise not_understood(f"{file}:{word.line}", cause, 'write Environment="NAME=--one --two"')
        elif key.startswith("--") and key[2:] in BY_FLAG:
            cause = f"systemd drops {key}, because the line before it is not continued"
            raise not_understood(f"{file}:{line}", cause, "end that line with a backslash")
    if command and not any(re.search("(?i)kubelet|k3s|rke2", word.text) for word in command):
        cause = f"the unit runs {quoted(command[0].text)}, not a kubelet"
        raise not_understood(file, cause, "give kubelet.service, or the kubelet's config file")
    if len(command) > 2 and command[1].text == "-c":
        command = split_words(command[2].text, file, command[2].line)
    return variables, command
