"""The kubelet that a systemd service starts, and the flags in its files that never reach that kubelet."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator

from kubeslice.config.commands import KubeletCommand, find_command
from kubeslice.config.flags import K3S_FLAG, flag_name, flags_named_in
from kubeslice.config.settings import BY_FLAG
from kubeslice.findings import Finding, warning
from kubeslice.formats.service import Dropped, Service
from kubeslice.formats.shell_words import Word, split_words
from kubeslice.formats.unit_file import read_directives
from kubeslice.model.syntax import closest

_DIRECTIVES = ("Environment", "EnvironmentFile", "ExecStart")
_LOOKALIKES = r"(Pass|Unset)Environment|ExecStart(Pre|Post)|ExecStop(Post)?|ExecPaths|ExecSearchPath"
_SHELLS = ("sh", "bash", "dash")
_SHELL_OPERATORS = (";", "&&", "||", "|", "&", ">", ">>")


def kubelet_of(service: Service, *, keep_unset: bool = False) -> KubeletCommand | None:
    words = service.command(keep_unset=keep_unset)
    for shell, option, script in zip(words, words[1:], words[2:]):
        if posixpath.basename(shell.text) in _SHELLS and re.fullmatch(r"-[a-z]*c", option.text):
            return _kubelet_in_script(script, service)
    return find_command(words)


def _kubelet_in_script(script: Word, service: Service) -> KubeletCommand | None:
    known = {name: value.text for name, value in service.environment.items()}
    text = re.sub(r"\$\{?(\w+)\}?", lambda variable: known.get(variable[1], variable[0]), script.text)
    words = split_words(script._replace(text=re.sub(r";(?=\s|$)", " ;", text)))
    statements = (
        list(group) for _, group in itertools.groupby(words, lambda word: word.text in _SHELL_OPERATORS)
    )
    # The last match is taken, since earlier statements prepare for the kubelet, and may name its folders.
    command = next(filter(None, map(find_command, reversed(list(statements)))), None)
    return command and command._replace(is_certain=not any("$" in word.text for word in command.arguments))


def find_dropped_flags(dropped: Iterable[Dropped]) -> Iterator[Finding]:
    for text, cause, fix in dropped:
        if lost := flags_named_in(text.text) or re.findall(r"^\$\{?\w+\}?|^ExecStart", text.text):
            yield warning(
                "flags-dropped", f"{text.place}: systemd drops {', '.join(lost)}, because {cause}", fix
            )


def find_misspelt_directives(text: str, file: str) -> Iterator[Finding]:
    """systemd ignores a key that it does not know, and only logs a line about it."""
    for section, key, value, line, _ in read_directives(text):
        is_unknown = section == "Service" and key not in _DIRECTIVES and not re.fullmatch(_LOOKALIKES, key)
        if is_unknown and (meant := closest(key, _DIRECTIVES, 0.8)):
            lost = ", ".join(dict.fromkeys(re.findall(r"--[\w-]+", value or ""))) or "this line"
            cause = f"{file}:{line}: systemd drops {lost}, because it does not know the key {key}"
            yield warning("flags-dropped", cause, f"write {meant}=")


def find_service_faults(service: Service, command: KubeletCommand) -> Iterator[Finding]:
    """The service's faults, apart from syntax errors. Those are in `service.dropped`."""
    yield from find_dropped_flags(service.overridden)
    used = service.references
    yield from find_dropped_flags(
        Dropped(value, f"ExecStart does not use ${name}", f"add ${name} to ExecStart, or remove the variable")
        for name, value in service.environment.items()
        # One environment file may also serve kube-proxy, whose flags are not meant for the kubelet.
        if name not in used and "KUBELET" in name.upper()
    )
    for word in command.arguments if command.kind == "kubelet" else ():
        _, *rest = word.text.split(maxsplit=1) or [""]
        if lost := flags_named_in("".join(rest)):
            cause = f"{word.place}: the kubelet gets {', '.join(lost)} inside another argument, not as a flag"
            yield warning("flags-dropped", cause, "balance the quotes, and write $NAME, not ${NAME}")
    if command.distribution.takes_kubelet_arg:
        yield from _find_refused_options(command)
    if len(service.commands) > 1 and service.settings.get("Type", [""])[-1] != "oneshot":
        cause = f"{service.commands[1][0].place}: this is a second ExecStart, so systemd refuses the unit"
        yield warning("kubelet-refuses", cause, "put an empty ExecStart= line before it")


def _find_refused_options(command: KubeletCommand) -> Iterator[Finding]:
    words = command.arguments
    for before, word in zip(words, words[1:]):
        name = flag_name(word.text.partition("=")[0])
        is_option = word.text.startswith("--") and not before.text.endswith("-arg")
        is_typo = name != K3S_FLAG and (name == "kubelet-extra-args" or closest(name, [K3S_FLAG], 0.85))
        if is_option and (name in BY_FLAG or is_typo):
            cause = f"{word.place}: {command.kind} has no option --{name}, so it will exit"
            yield warning("kubelet-refuses", cause, f"write --{K3S_FLAG}={'FLAG' if is_typo else name}=VALUE")
