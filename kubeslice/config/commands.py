"""Finds the kubelet in a command line, behind any wrapper program."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from kubeslice.config.flags import K3S_FLAG, Flag, option_values, parse_arguments, parse_k3s_argument
from kubeslice.formats.shell_words import Word, split_words
from kubeslice.formats.text import not_understood
from kubeslice.model.distributions import BY_KIND, Distribution

# The columns that ps, pgrep and systemctl status put before a command. One of them is the PID.
_PROCESS_LINE = re.compile(
    r"^(?:[\w.+-]+[ \t]+|[^\w\n#]*)\d+[ \t]+(?:[\w.,:?/<+-]+[ \t]+){0,12}?((?:\S*/)?kubelet(?:[ \t]+-.*)?)$",
    re.MULTILINE,
)


class KubeletCommand(NamedTuple):
    kind: str
    """`kubelet`, or the program that embeds the kubelet, such as `k3s`."""
    program: str
    arguments: Sequence[Word] = ()
    is_certain: bool = True
    """False if a shell or a script may add arguments that cannot be known from here."""

    @property
    def distribution(self) -> Distribution:
        return BY_KIND[self.kind]

    @property
    def flags(self) -> list[Flag]:
        """The kubelet's flags. The options of an embedding program such as k3s are not among them."""
        if self.distribution.takes_kubelet_arg:
            values = option_values(self.arguments, K3S_FLAG)
            return [parse_k3s_argument(value.text, value.place) for value in values]
        if self.kind == "kubelet":
            return parse_arguments(self.arguments)
        bundles = option_values(self.arguments, "kubelet-extra-args")
        return parse_arguments(word for bundle in bundles for word in split_words(bundle))

    def option(self, *names: str) -> str | None:
        """The last value that this command line gives to any of these options."""
        return next((value.text for value in reversed(option_values(self.arguments, *names))), None)


def find_command(words: Sequence[Word]) -> KubeletCommand | None:
    """None if the words run no kubelet, as `docker logs -f kubelet` does not."""
    for index, (text, *_) in enumerate(words):
        name, arguments = posixpath.basename(text).lower(), words[index + 1 :]
        kind = next((kind for kind, known in BY_KIND.items() if re.fullmatch(known.program, name)), None)
        if not kind or re.search(r"[:=\s]|^-", text):
            continue
        takes_flags = bool(arguments) and arguments[0].text.startswith(("--", "$", "server", "agent"))
        if index == 0 or takes_flags or (text.startswith("/") and not arguments):
            return KubeletCommand(kind, text, arguments)
    return None


def find_process(text: str, file: str) -> KubeletCommand | None:
    """The kubelet in a copy of /proc/PID/cmdline, or in the output of `ps`. Neither quotes its arguments."""
    if "\0" in text:
        return find_command([Word(word, 0, file) for word in text.rstrip("\0\n").split("\0")])
    if "kubelet" not in text or re.search(r"(?m)^\w+[:=]", text):  # It may be YAML that quotes such a line.
        return None
    lines = [line for line in _PROCESS_LINE.finditer(text) if " -" in line[1]]
    if not lines:
        return None
    if len(lines) > 1:
        raise not_understood(file, "it lists several kubelets", "keep the line of this node's kubelet")
    number = text.count("\n", 0, lines[0].start(1)) + 1
    if lines[0][1].rstrip().endswith((">", "...", "\u2026")):
        raise not_understood(f"{file}:{number}", "the line is cut short", "use `ps -ww -C kubelet -o args=`")
    return find_command([Word(word, number, file) for word in lines[0][1].split()])
