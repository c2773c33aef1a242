"""The kubelet's flags in text that no unit refers to: bare flags, a script or a file of variables.

Such a file may be meant for a shell or for systemd, so the syntax of both is accepted.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from kubeslice.config.flags import DASHES, Flag, parse_arguments
from kubeslice.config.settings import BY_FLAG
from kubeslice.formats.shell_words import Word, split_statements, split_words
from kubeslice.formats.unit_file import split_value

_FIRST_LINE = re.compile(
    r"""
      ["']?(--|[\u2013\u2014])\w                       # a flag
    | \[[\w.]+\][ \t]*$                                # a section
    | (export[ \t]+)?\w+[ \t]*=                        # a variable
    | ((exec|sudo)[ \t]+)?\S*kubelet\s+[-\\]           # a command
    """,
    re.MULTILINE | re.VERBOSE,
)
_COMMENT_LINE = re.compile(r"^[ \t]*[#;].*", re.MULTILINE)
_SEMICOLON_COMMENT = re.compile(r"^[ \t]*;.*", re.MULTILINE)
_SPACED_ASSIGNMENT = re.compile(r"^([ \t]*\w+)[ \t]+=[ \t]*", re.MULTILINE)
_UNQUOTED_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?\w+=[^\s"'](?:(?![ \t]#).)*""", re.MULTILINE)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def is_flag_file(text: str) -> bool:
    return bool(_FIRST_LINE.match(_COMMENT_LINE.sub("", text).lstrip()))


def is_unit_file(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*(\[Service\]|\[Unit\]|(ExecStart|Environment(File)?)[ \t]*=)", text))


def is_environment_file(text: str) -> bool:
    """Whether a flag file only sets variables, and has no command."""
    starts_with_variable = re.match(r"(export[ \t]+)?\w+[ \t]*=", _COMMENT_LINE.sub("", text).lstrip())
    return bool(starts_with_variable) and not re.search(r"(?m)^[ \t]*(exec[ \t]+)?[\w/.-]*kubelet[ \t]", text)


class Scripts:
    """The variables and commands of several files. A variable's last assignment wins, across files too."""

    def __init__(self) -> None:
        self.wanted: dict[str, str] = {}
        """The variables that a command uses and that no file sets, each with its place."""
        self._variables: dict[str, list[Word]] = {}
        self._last_set_in: dict[str, str] = {}
        self._commands: dict[str, list[Word]] = {}

    def read(self, text: str, file: str) -> bool:
        """Returns whether the file holds flags, or a variable that is meant for them."""
        assigned: dict[str, list[Word]] = {}
        command: list[Word] = []
        for statement in split_statements(_as_shell(text), file):
            first, *rest = statement[1:] if statement[0].text == "export" and statement[1:] else statement
            if assignment := _ASSIGNMENT.fullmatch(first.text):
                name, value = assignment.groups()
                assigned[name] = self._assign(name, first._replace(text=value))
                assigned[name] += rest  # To systemd, an unquoted value runs to the end of the line.
            elif command or _are_flags(statement) or "kubelet" in first.text:
                command += statement
        if any(word.text.startswith(("--", *DASHES[1:])) or "kubelet" in word.text for word in command):
            self._commands[file] = command
        return self._keep_flag_variables(assigned, file) or file in self._commands

    def set_variables(self, values: Mapping[str, Word]) -> None:
        """Add the variables that units set with `Environment=`."""
        for name, value in values.items():
            self._variables[name] = list(split_value(value, "variable"))
        for file in {value.file for value in values.values()}:
            names = (name for name, value in values.items() if value.file == file)
            self._keep_flag_variables({name: self._variables[name] for name in names}, file)

    def flags_by_file(self) -> dict[str, list[Flag]]:
        """A variable that no command uses counts too, since the kubelet's command is in some other file."""
        commands = {file: parse_arguments(self._expand(words)) for file, words in self._commands.items()}
        flags: dict[str, list[Flag]] = {}
        for name, file in self._last_set_in.items():
            flags.setdefault(file, []).extend(parse_arguments(self._variables[name]))
        return {file: flags.get(file, []) + commands.get(file, []) for file in {*flags, *commands}}

    def _keep_flag_variables(self, assigned: Mapping[str, list[Word]], file: str) -> bool:
        names = _holding_flags(assigned)
        self._last_set_in.update(dict.fromkeys(names, file))
        return bool(names)

    def _assign(self, name: str, value: Word) -> list[Word]:
        # A value without flags may hold a lone apostrophe, and is of no use anyway.
        words = split_words(value) if "--" in value.text else [value]
        if name not in self._variables or name not in _VARIABLE.findall(value.text):
            self._variables[name] = []
        self._variables[name] += (word for word in words if word.text.strip())
        return self._variables[name]

    def _expand(self, command: list[Word]) -> list[Word]:
        words: list[Word] = []
        for word in command:
            variable = _VARIABLE.fullmatch(word.text)
            if not variable or (words and words[-1].text.removeprefix("--") in BY_FLAG):
                words += _unbundled(word)
            elif variable[1] in self._variables:
                words += self._variables[variable[1]]
                # Expanding it again would change nothing, and a file full of such uses would be very slow.
                self._variables[variable[1]] = []
            else:
                self.wanted[variable[1]] = word.place
        return words


def _as_shell(text: str) -> str:
    """Rewrite what only systemd allows: `;` comments, blanks around `=`, and a lone quote in a value."""

    def escape_lone_quotes(line: re.Match[str]) -> str:
        return re.sub(r"""("[^"]*"|'[^']*'|\\.)|(["'])""", lambda match: match[1] or f"\\{match[2]}", line[0])

    text = _SPACED_ASSIGNMENT.sub(r"\1=", _SEMICOLON_COMMENT.sub("", text))
    return _UNQUOTED_ASSIGNMENT.sub(
        lambda line: line[0] if "--" in line[0] else escape_lone_quotes(line), text
    )


def _are_flags(words: list[Word]) -> bool:
    return any(
        word.text.startswith(tuple(DASHES)) or word.text.partition("=")[0] in BY_FLAG for word in words
    )


def _holding_flags(variables: Mapping[str, list[Word]]) -> dict[str, list[Word]]:
    """The variables with flags. Any with KUBELET in their name win, as a file may also serve kube-proxy."""
    with_flags = {name: words for name, words in variables.items() if _are_flags(words)}
    named = {name: words for name, words in variables.items() if not words or name in with_flags}
    return {name: words for name, words in named.items() if "KUBELET" in name.upper()} or with_flags


def _unbundled(word: Word) -> list[Word]:
    """Bootstrap scripts take all of the kubelet's flags as one quoted argument."""
    word = word._replace(text=word.text.removeprefix("--kubelet-extra-args="))
    is_bundle = word.text.startswith("--") and re.search(r"\s--", word.text)
    return split_words(word) if is_bundle else [word]
