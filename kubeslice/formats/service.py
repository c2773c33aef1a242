"""What systemd runs for a service: its unit's files and environment files, combined by systemd's rules."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import MAX_CONFIG_BYTES, not_understood, past_limit
from kubeslice.formats.unit_file import Directive, UnitSyntaxError, read_directives, split_value

MAX_WORDS = 10_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REFERENCE = re.compile(r"\$\$|\$\{([^}:$]*)\}")
# The specifiers that stand for a fixed text in the system's systemd. Others are left as they are.
_SPECIFIERS = {"%%": "%", "%C": "/var/cache", "%E": "/etc", "%L": "/var/log", "%S": "/var/lib", "%t": "/run"}

_QUOTED = r"""[ \t]*(?:'(?P<single>[^']*)'?|"(?P<double>(?:[^"\\]+|\\.?)*)"?)"""
_UNQUOTED = r"[ \t]*(?P<bare>(?:[^\n\r\\]+|\\.?)*)"
_ENVIRONMENT_LINE = re.compile(
    rf"[#;][^\n\r]*|(?P<name>[^ \t\n\r][^\n\r=]*)(?:=(?P<quoted>(?:{_QUOTED})*){_UNQUOTED})?", re.DOTALL
)


class Dropped(NamedTuple):
    """Text that systemd ignores, though its author probably meant it to count."""

    text: Word
    cause: str
    fix: str


class EnvironmentFile(NamedTuple):
    pattern: str
    is_optional: bool


class Service:
    """One service. The caller reads its unit file, its drop-ins and its environment files, in that order."""

    def __init__(self) -> None:
        self.commands: list[list[Word]] = []
        """Each `ExecStart`, with its variables not yet filled in."""
        self.last_command_line = Word("")
        """The last `ExecStart` as it is written, with its continued lines joined."""
        self.variables: dict[str, Word] = {}
        self.environment_files: list[EnvironmentFile] = []
        self.settings: dict[str, list[str]] = {}
        """The values of every other key in the [Service] section."""
        self.dropped: list[Dropped] = []
        self.overridden: list[Dropped] = []
        """Valid assignments that may have no effect, such as those that an environment file overrides."""
        self._from_units: dict[str, Word] = {}

    def read_unit(
        self, text: str, file: str, *, is_drop_in: bool = False, sections: Iterable[str] = ("Service",)
    ) -> None:
        for directive in read_directives(text):
            section, key, value, line, _ = directive
            whole = Word(f"{key}={value or ''}", line, file)
            if key.startswith(("-", "$", '"-', "'-")):
                fix = "end that line with a backslash, and put no blank after it"
                self.dropped.append(Dropped(whole, "the line before it is not continued", fix))
            elif section not in sections:
                if key in ("ExecStart", "Environment"):
                    self.dropped.append(Dropped(whole, "it is not in the [Service] section", "move it there"))
            elif value is not None:
                try:
                    self._read_directive(directive, Word(value, line, file))
                except UnitSyntaxError as fault:
                    # After a broken ExecStart, systemd refuses a unit, and skips the rest of a drop-in.
                    is_optional = value.startswith("-")
                    if not (is_drop_in or is_optional):
                        raise not_understood(
                            whole.place, f"{fault}, so systemd refuses it", "close it"
                        ) from None
                    self.dropped.append(Dropped(whole, str(fault), "close it"))
                    if not is_optional:
                        break
        self._from_units = dict(self.variables)

    def read_environment(self, text: str, file: str) -> None:
        """An environment file wins over `Environment=`, wherever the unit names it."""
        for match in re.finditer(r"(?m)^[ \t]*[#;].*\\\n(\w+=.*)", text):
            hidden = Word(match[1], text.count("\n", 0, match.start(1)) + 1, file)
            cause = "up to systemd 253, the backslash on the line before continues that comment"
            self.overridden.append(Dropped(hidden, cause, "remove the backslash"))
        for name, value in _read_environment_file(text, file):
            if not _NAME.fullmatch(name):
                fix = "write NAME=VALUE on one line, without export"
                whole = value._replace(text=f"{name} {value.text}")
                self.dropped.append(Dropped(whole, "the line does not assign a variable", fix))
                continue
            if (loser := self._from_units.pop(name, None)) and loser.text != value.text:
                cause = f"{value.place} sets {name} too, and an environment file wins"
                self.overridden.append(Dropped(loser, cause, f"set {name} in one place"))
            self.variables[name] = value

    @property
    def environment(self) -> dict[str, Word]:
        unset = {name for names in self.settings.get("UnsetEnvironment", ()) for name in names.split()}
        return {
            name: value
            for name, value in self.variables.items()
            if name not in unset and f"{name}={value.text}" not in unset
        }

    @property
    def references(self) -> dict[str, Word]:
        """The variables that the command uses, each with a word that does so."""
        words = self.commands[-1] if self.commands else ()
        return {name: word for word in words for name in re.findall(r"\$\{?(\w+)", word.text)}

    def command(self, *, keep_unset: bool = False) -> list[Word]:
        """The program and the arguments that it gets. `keep_unset` leaves an unknown `${NAME}` in place."""
        if not self.commands:
            return []
        first, *arguments = self.commands[-1]
        program = first._replace(text=first.text.lstrip("-@:+!"))
        prefixes = first.text.removesuffix(program.text)
        if "@" in prefixes:
            arguments = arguments[1:]  # That word is the name under which the program runs.
        if ":" in prefixes:
            return [program, *arguments]
        return [program, *_limited(_expand(arguments, self.environment, keep_unset=keep_unset), program)]

    def running(self, words: Sequence[str]) -> Service:
        """The same service with `words`, which systemd has expanded from `ExecStart`, prefixes included."""
        place, service = self.last_command_line, copy.copy(self)
        # The prefix ":" keeps `command` from filling in variables a second time.
        service.commands = [[place._replace(text=text) for text in (f":{words[0]}", *words[1:])]]
        # If the files give the same words, the original is kept, because it knows each word's line.
        is_same = [word.text for word in service.command()] == [word.text for word in self.command()]
        return self if is_same else service

    def _read_directive(self, directive: Directive, value: Word) -> None:
        key = directive.key
        if key == "ExecStart" and value.text:
            words = _limited(split_value(value, "ExecStart", directive.line_starts), value)
            self.commands.append([word._replace(text=_fill_specifiers(word.text)) for word in words])
            self.last_command_line = value
        elif key == "ExecStart":
            self.commands.clear()
        elif key == "Environment" and value.text:
            self._assign(value, directive)
        elif key == "Environment":
            self.variables.clear()
        elif key == "EnvironmentFile" and value.text:
            path = _fill_specifiers(value.text)
            if path.startswith(("/", "-/")):
                self.environment_files.append(EnvironmentFile(path.removeprefix("-"), path.startswith("-")))
        elif key == "EnvironmentFile":
            self.environment_files.clear()
        elif value.text:
            self.settings.setdefault(key, []).append(value.text)
        else:
            self.settings.pop(key, None)

    def _assign(self, value: Word, directive: Directive) -> None:
        fix = 'write Environment="NAME=--one --two"'
        try:
            for word in split_value(value, "Environment", directive.line_starts):
                name, equals, text = _fill_specifiers(word.text).partition("=")
                if equals and _NAME.fullmatch(name):
                    self.variables[name] = word._replace(text=text)
                else:
                    self.dropped.append(Dropped(word, "it is outside the variable's quotes", fix))
        except UnitSyntaxError as fault:
            self.dropped.append(Dropped(value, str(fault), fix))


def _limited(words: Iterable[Word], command: Word) -> list[Word]:
    first = list(itertools.islice(words, MAX_WORDS + 1))
    if len(first) > MAX_WORDS:
        raise past_limit(command.place, f"the command has more than {MAX_WORDS:,} words")
    return first


def _fill_specifiers(text: str) -> str:
    return re.sub("%.", lambda specifier: _SPECIFIERS.get(specifier[0], specifier[0]), text)


def _expand(words: Iterable[Word], variables: Mapping[str, Word], *, keep_unset: bool) -> Iterator[Word]:
    """`$NAME` counts only as a whole word, and is split into words. `${NAME}` counts anywhere, unsplit."""

    def fill(reference: re.Match[str]) -> str:
        if reference[1] in variables:
            return variables[reference[1]].text
        if reference[1] is None:
            return "$"
        return reference[0] if keep_unset else ""

    size = 0
    for word in words:
        size += sum(
            len(variables[name].text) for name in re.findall(r"\$\{?(\w+)", word.text) if name in variables
        )
        if size > MAX_CONFIG_BYTES:
            raise past_limit(word.place, f"its variables add up to more than {MAX_CONFIG_BYTES >> 20} MiB")
        if not re.match(r"\$(?![{$])", word.text):
            yield word._replace(text=_REFERENCE.sub(fill, word.text))
        elif value := variables.get(word.text[1:]):
            yield from split_value(value, "variable")


def _read_environment_file(text: str, file: str) -> Iterator[tuple[str, Word]]:
    """Quotes count only at the start of a value. A line without an equals sign comes as a name alone."""
    line, position = 1, 0
    for match in _ENVIRONMENT_LINE.finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        if match["name"] is None:
            continue
        quoted = (
            piece["single"] or re.sub(r'\\(?:(["\\`$])|\n|\Z)', r"\1", piece["double"] or "")
            for piece in re.finditer(_QUOTED, match["quoted"] or "", re.DOTALL)
        )
        name = match["name"].rstrip(" \t")
        if match["bare"] is None:
            yield f"{name} ", Word("", line, file)
        else:
            yield name, Word("".join(quoted) + _unescape(match["bare"]), line, file)


def _unescape(bare: str) -> str:
    """A backslash joins two lines, or protects the next character, even a blank at the end."""
    *pieces, last = re.split(r"(?s)\\(?:[\n\r]|(.)|\Z)", bare)
    return "".join(filter(None, pieces)) + last.rstrip(" \t")
