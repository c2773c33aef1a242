"""Kubernetes quantities, held exactly as a whole number of billionths."""

from __future__ import annotations

import re
from decimal import Decimal

import attrs

from kubeslice.errors import BadValueError
from kubeslice.findings import quoted

NANO = 10**9
INT64_MAX = 2**63 - 1
MAX_LENGTH = 64
MAX_EXPONENT = 64

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SYNTAX = re.compile(r"([+-]?)(?=\.?\d)(\d*)\.?(\d*)(?:([KMGTPE]i|[numkMGTPE]?)|[eE]([+-]?\d+))", re.ASCII)
_NEAR_MISS = re.compile(r"\s*(\d+(?:[.,]\d+)?)\s*([A-Za-z]*)\s*", re.ASCII)
_TEMPLATE = re.compile(r"\{\{|\$[{(A-Za-z_]|<[^>]*>|%[A-Za-z({]|^__\w+__|^[KMGT]i$")
_EXAMPLES = {"cpu": "500m or 2", "pid": "1000"}


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@attrs.frozen(order=True)
class Quantity:
    nano: int

    @classmethod
    def parse(cls, text: str) -> Quantity:
        """Read the Kubernetes syntax, rounding away from zero to a billionth."""
        if len(text) > MAX_LENGTH:
            raise BadValueError(f"{quoted(text)} is longer than {MAX_LENGTH} characters", "shorten it")
        match = _SYNTAX.fullmatch(text)
        if not match:
            raise BadValueError(f"{quoted(text)} is not a quantity", "write it like 500m, 2 or 512Mi")
        sign, whole, fraction, suffix, exponent = match.groups()
        power = int(exponent) if exponent else _DECIMAL.get(suffix, 0)
        if abs(power) > MAX_EXPONENT:
            raise BadValueError(f"the exponent of {quoted(text)} is beyond {MAX_EXPONENT}", "lower it")
        digits = int(whole + fraction) * _BINARY.get(suffix, 1)
        power += 9 - len(fraction)
        nano = digits * 10**power if power >= 0 else ceil_div(digits, 10**-power)
        if suffix in _BINARY:
            nano = min(nano, INT64_MAX * NANO)
        return cls(-nano if sign == "-" else nano)

    @classmethod
    def of(cls, units: int = 0, *, millis: int = 0) -> Quantity:
        return cls(units * NANO + millis * 10**6)

    @property
    def value(self) -> int:
        """Whole units, rounded up as the kubelet rounds them."""
        return ceil_div(self.nano, NANO)

    @property
    def millis(self) -> int:
        return ceil_div(self.nano, 10**6)

    def __add__(self, other: Quantity) -> Quantity:
        return Quantity(self.nano + other.nano)

    def __sub__(self, other: Quantity) -> Quantity:
        return Quantity(self.nano - other.nano)

    def __bool__(self) -> bool:
        return self.nano != 0

    def __str__(self) -> str:
        """The shortest spelling that loses nothing."""
        scales = {suffix: 10 ** (power + 9) for suffix, power in _DECIMAL.items()}
        scales.update(
            (suffix, factor * NANO) for suffix, factor in _BINARY.items() if abs(self.value) < INT64_MAX
        )
        exact = (
            f"{self.nano // scale}{suffix}" for suffix, scale in scales.items() if self.nano % scale == 0
        )
        return min(exact, key=len)


ZERO = Quantity(0)


def parse_amount(resource: str, text: str) -> Quantity:
    """Read an amount of `resource` as an operator typed it. Common typos get a specific error."""
    try:
        amount = Quantity.parse(text.strip())
    except BadValueError as unreadable:
        raise _typo(resource, text) or unreadable from None
    if amount.nano < 0:
        raise BadValueError(f"{quoted(text)} is negative", f"write {text.strip()[1:]}, or remove it")
    if amount.nano > INT64_MAX * (10**6 if resource == "cpu" else NANO):
        raise BadValueError(f"{quoted(text)} is more than 64 bits can hold", "lower it")
    # The API server itself prints 1.1Gi as 1181116006400m, so only a small amount in m counts as a typo.
    if resource not in _EXAMPLES and text.rstrip().endswith("m") and 0 < amount.nano < 1000 * NANO:
        raise BadValueError(
            f"{quoted(text)} is {amount.nano / NANO:g} bytes, because m means a thousandth",
            f"write {text.strip()[:-1]}Mi",
        )
    return amount


def parse_quantity(quantity: str | float | Decimal) -> Decimal:
    """The exact value of a Kubernetes quantity: `500m` is 0.5, and `1Ki` is 1024."""
    if isinstance(quantity, bool) or not isinstance(quantity, (str, int, float, Decimal)):
        raise BadValueError(f"{quoted(quantity)} is not a quantity", 'give one like "500m", 2 or "512Mi"')
    text = quoted(quantity) if isinstance(quantity, int) else str(quantity)
    try:
        nano = Quantity.parse(text.strip()).nano
    except BadValueError as unreadable:
        raise _typo("memory", text) or unreadable from None
    whole, fraction = divmod(abs(nano), NANO)
    return Decimal(f"{'-' * (nano < 0)}{whole}.{fraction:09}".rstrip("0"))


def _typo(resource: str, text: str) -> BadValueError | None:
    example = _EXAMPLES.get(resource, "512Mi")
    if len(text) > MAX_LENGTH:
        return None
    if not text.strip():
        return BadValueError("the value is empty", f"give an amount such as {example}, or remove the key")
    if _TEMPLATE.search(text):
        return BadValueError(
            f"{quoted(text)} is an unfilled template", f"render it to an amount such as {example}"
        )
    match = _NEAR_MISS.fullmatch(text)
    if not match:
        return None
    number, unit = match.groups()
    if resource in _EXAMPLES:
        meant = "m" if unit[:1] in ("m", "M") else ""
    else:
        meant = f"{unit[0].upper()}i" if unit and unit[0] in "kKmMgGtT" else ""
    if "," in number:
        choices = [number.replace(",", ".") + meant]
        if re.search(r",\d{3}$", number):
            choices.append(number.replace(",", "") + meant)
        return BadValueError(f"{quoted(text)} has a comma in the number", f"write {' or '.join(choices)}")
    cause = "has a blank before its unit" if unit == meant else f"has the unknown unit {unit}"
    return BadValueError(f"{quoted(text)} {cause}", f"write {number}{meant}")


def show_bytes(size: float) -> str:
    """A size for people: rounded, in Ki, Mi, Gi or Ti."""
    for suffix, factor in reversed(_BINARY.items()):
        if abs(size) >= factor:
            return f"{size / factor:.2f}".rstrip("0").rstrip(".") + suffix
    return f"{size:g}"


def show_millis(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else str(millis // 1000)
