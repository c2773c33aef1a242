"""The kubelet's flags in a list of arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kubeslice.config.settings import BY_FLAG, BY_KEY
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import not_understood

DASHES = "-\u2013\u2014"  # Word processors and web pages turn two hyphens into a dash.
K3S_FLAG = "kubelet-arg"
FILE_FLAGS = ("config", "config-dir")
IGNORE_KEY = "ignore-key"
"""An option of kubeslice's. It travels with the caller's kubelet flags, and is recorded with them."""

_SHELL_SYNTAX = ("-", "$", "&", "|", ">", "2>", "\\")


class Flag(NamedTuple):
    name: str
    value: str
    place: str = ""
    adds: bool = False
    """Whether the flag adds to the earlier value instead of replacing it, as k3s's `name+=value` does."""

    @property
    def origin(self) -> str:
        return self.place or f"--{self.name}"

    @property
    def text(self) -> str:
        return f"--{self.name}={self.value}"


def flag_name(text: str) -> str:
    return text.strip().lstrip(DASHES).replace("_", "-")


def parse_arguments(words: Iterable[Word]) -> list[Flag]:
    """Every flag among `words`, whether or not it concerns kubeslice."""
    flags: list[Flag] = []
    pending = list(words)[::-1]
    follows_known_flag = False
    while pending:
        word = pending.pop()
        text, place = word.text, word.place
        written, has_value, value = text.partition("=")
        name = flag_name(written)
        if not text.startswith("--") or not name:
            _refuse_lost_word(text, place or "flags", flags[-1].name if follows_known_flag else None)
            follows_known_flag = False
            continue
        follows_known_flag = name in BY_FLAG
        if not has_value and follows_known_flag and BY_FLAG[name].kind == "bool":
            value = "true"
        elif not has_value and pending and (name == K3S_FLAG or not pending[-1].text.startswith("--")):
            value = pending.pop().text
        elif not has_value and follows_known_flag:
            raise not_understood(place or "flags", f"--{name} has no value", f"write --{name}=VALUE")
        value = value.replace("\\\n", "")
        flags.append(parse_k3s_argument(value, place) if name == K3S_FLAG else Flag(name, value, place))
    return flags


def parse_k3s_argument(text: str, place: str) -> Flag:
    name, has_value, value = text.partition("=")
    # Both `name+=value` and `name-=value` add to the value that k3s sets itself.
    return Flag(
        flag_name(name.rstrip("+-")), value if has_value else "true", place, name.endswith(("+", "-"))
    )


def as_flag(key: str, value: Any, place: str = "") -> Flag:
    """A setting in the syntax of the kubelet's flags."""
    setting = BY_KEY[key]
    if setting.kind == "reserved-memory":
        limits = ((node["numaNode"], ",".join(map("=".join, node["limits"].items()))) for node in value)
        value = ";".join(f"{number}:{amounts}" for number, amounts in limits)
    elif isinstance(value, Mapping):
        sign = "<" if setting.kind == "thresholds" else "="
        value = ",".join(f"{name}{sign}{_plain(entry)}" for name, entry in value.items())
    elif isinstance(value, (list, tuple)):
        value = ",".join(value)
    return Flag(setting.flag or key, _plain(value), place)


def _plain(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def option_values(words: Sequence[Word], *names: str) -> list[Word]:
    """The values of these options in any program's arguments, as `--name=value` or `--name value`."""
    values: list[Word] = []
    for word, following in zip(words, [*words[1:], None]):
        name, has_value, value = word.text.partition("=")
        if name.startswith("-") and flag_name(name) in names:
            values += [word._replace(text=value)] if has_value else filter(None, [following])
    return values


def flags_named_in(text: str) -> list[str]:
    """The flags in a text that bear on kubeslice's result. Values are left out, as they may be secret."""
    names = dict.fromkeys(map(flag_name, re.findall(r"--[\w-]+", text)))
    return [f"--{name}" for name in names if name in BY_FLAG or name in (*FILE_FLAGS, K3S_FLAG)]


def _refuse_lost_word(text: str, place: str, after: str | None) -> None:
    """Refuse a stray word that was meant as a flag that kubeslice reads, or as part of that flag's value."""
    name = flag_name(text.partition("=")[0])
    if name in BY_FLAG:
        raise not_understood(place, f"{quoted(text)} lacks its two hyphens", f"write --{name}")
    if after and not text.startswith(_SHELL_SYNTAX):
        cause = f"there is a stray word after --{after}"  # The word may be the secret of another flag.
        raise not_understood(place, cause, f"write --{after}=VALUE, with no blank inside")
