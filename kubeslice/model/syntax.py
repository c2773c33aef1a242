"""The kubelet's other small syntaxes: Go durations and CPU lists."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable
from decimal import Decimal

from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.model.quantity import MAX_LENGTH, NANO

MAX_CPU_NUMBER = 8191  # Linux can be built for at most 8,192 CPUs.

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\u00b5s": 10**3,
    "ms": 10**6,
    "s": NANO,
    "m": 60 * NANO,
    "h": 3600 * NANO,
}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})"


def parse_duration(text: str) -> int:
    """A Go duration that is not negative, in microseconds."""
    if len(text) > MAX_LENGTH or not re.fullmatch(rf"\+?(0|({_TERM})+)", text):
        raise BadValueError(
            f"{quoted(text)} is not a duration of zero or more", "write it like 100ms or 1m30s"
        )
    return int(sum(Decimal(number) * _NANOSECONDS[unit] for number, unit in re.findall(_TERM, text))) // 1000


def parse_cpu_list(text: str) -> frozenset[int]:
    """CPU or memory node numbers from a list such as `0-1,4`."""
    mask = 0
    for item in {item.strip() for item in text.split(",")} - {""}:
        match = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= MAX_CPU_NUMBER:
            raise BadValueError(
                f"{quoted(item)} is not a CPU number or a rising range", "write it like 0-1,4"
            )
        mask |= (2 << int(match[2] or match[1])) - (1 << int(match[1]))
    return numbers_in(mask)


def numbers_in(mask: int) -> frozenset[int]:
    return frozenset(number for number in range(mask.bit_length()) if mask >> number & 1)


def show_cpu_list(numbers: Iterable[int]) -> str:
    present = set(numbers)
    firsts = sorted(number for number in present if number - 1 not in present)
    lasts = sorted(number for number in present if number + 1 not in present)
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))


def closest(word: str, choices: Collection[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:MAX_LENGTH].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def parse_choice(word: str, choices: Collection[str]) -> str:
    if word in choices:
        return word
    parts = re.split(r"[.;,\s]+", word)
    if len(parts) > 1 and all(part in choices for part in parts):
        fix = f"make separate items of it (in a flag, with a comma): {','.join(parts)}"
    else:
        meant = closest(word, choices)
        fix = f"write {meant}" if meant else f"use one of {', '.join(choices)}"
    raise BadValueError(f"{quoted(word)} is not known here", fix)
