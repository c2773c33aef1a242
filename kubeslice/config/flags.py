"""The kubelet's flags in a list of arguments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kubeslice.config.settings import BY_FLAG
from kubeslice.findings import quoted
from kubeslice.formats.shell_words import Word
from kubeslice.formats.text import not_understood

DASHES = "-\u2013\u2014"  # word processors and web pages turn two hyphens into a dash
K3S_FLAG = "kubelet-arg"

_SHELL_SYNTAX = ("-", "$", "&", "|", ">", "2>")


class Flag(NamedTuple):
    name: str
    value: str
    place: str = ""

    @property
    def origin(self) -> str:
        return self.place or f"--{self.name}"


def flag_name(text: str) -> str:
    return text.strip().lstrip(DASHES).replace("_", "-")


def parse_arguments(words: Iterable[Word], file: str = "") -> list[Flag]:
    """Every flag among `words`, whether or not it concerns kubeslice."""
    flags: list[Flag] = []
    pending = list(words)[::-1]
    follows_ours = False
    while pending:
        text, line = pending.pop()
        place = f"{file}:{line}" if file else ""
        written, has_value, value = text.partition("=")
        name = flag_name(written)
        if not text.startswith("--") or not name:
            _refuse_lost_word(text, place or "flags", flags[-1].name if follows_ours else None)
            follows_ours = False
            continue
        follows_ours = name in BY_FLAG
        if not has_value and follows_ours and BY_FLAG[name].kind == "bool":
            value = "true"
        elif not has_value and pending and (name == K3S_FLAG or not pending[-1].text.startswith("--")):
            value = pending.pop().text
        elif not has_value and follows_ours:
            raise not_understood(place or "flags", f"--{name} has no value", f"write --{name}=VALUE")
        value = value.replace("\\\n", "")
        flags.append(parse_k3s_argument(value, place) if name == K3S_FLAG else Flag(name, value, place))
    return flags


def parse_k3s_argument(text: str, place: str) -> Flag:
    name, has_value, value = text.partition("=")
    return Flag(flag_name(name), value if has_value else "true", place)


def _refuse_lost_word(text: str, place: str, after: str | None) -> None:
    """A word that is no flag is passed over, unless it was meant as one of ours or as part of its value."""
    name = flag_name(text.partition("=")[0])
    if name in BY_FLAG:
        raise not_understood(place, f"{quoted(text)} lacks its two hyphens", f"write --{name}")
    if after and not text.startswith(_SHELL_SYNTAX):
        cause = f"{quoted(text)} stands alone after --{after}"
        raise not_understood(place, cause, f"write --{after}=VALUE, with no blank inside")
