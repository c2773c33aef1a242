"""Takes tokens and passwords out of what another program has said, before kubeslice repeats it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from kubeslice.findings import SECRET_NAME
from kubeslice.kernel.machine import Machine

_HIDDEN = "***"
# These are known by their form, since a log can quote a secret from a file that kubeslice never reads.
_SECRET_FORMS = (
    r"(?P<before>://)[^/\s]+(?=@)",
    r"(?P<before>://[^\s?\"]+\?)[^\s\"\\]+",
    r"(?P<before>\b(?:Bearer|Basic) )[\w.~+/=-]+",
    rf"(?P<before>(?i:{SECRET_NAME})\w*(?:=|\\*\": ?|:(?=\S))(?:\\*\"|['\[])*)"
    r"(?:(?<=\[)[^\]]+|[^\s\"'\\,]+)",
    r"(?P<before>\b)(?:eyJ[\w-]+\.[\w.-]+|K10[0-9a-f]{8,}::[^\s\"\\]+|[a-z0-9]{6}\.[a-z0-9]{16}\b)",
)
# A shorter value would match ordinary words.
_SHORTEST_VALUE, _SHORTEST_PART = 6, 4


def is_secret_name(name: str) -> bool:
    return bool(re.search(SECRET_NAME, name, re.IGNORECASE))


def hide_secrets(message: str, values: Iterable[tuple[str, str]], machine: Machine) -> str:
    """`values` are the names and values of flags, variables and settings, any of which may be secret."""
    hidden = {text for name, value in values for text in _texts_to_hide(name, value, machine)}
    for text in sorted(hidden, key=len, reverse=True):
        message = message.replace(text, _HIDDEN)
    for form in _SECRET_FORMS:
        message = re.sub(form, rf"\g<before>{_HIDDEN}", message)
    return message


def _texts_to_hide(name: str, value: str, machine: Machine) -> Iterator[str]:
    # A path is needed to understand the message. A token in base64 can begin with a slash too.
    if (top := re.match(r"(?:unix://)?(/[^/]+)/", value)) and os.path.isdir(machine.locate(top[1])):
        return
    if is_secret_name(name):
        # A program prints a list or a header in its own way, and escapes quotes, so each part is hidden.
        yield from re.findall(rf"[^\s,:;\"'\\]{{{_SHORTEST_PART},}}", value)
    if len(value) >= _SHORTEST_VALUE:
        yield value
    yield from re.findall(rf":([^:/@\s]{{{_SHORTEST_PART},}})@", value)
