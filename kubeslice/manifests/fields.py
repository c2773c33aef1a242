"""Typed access to the fields of one manifest. Faults are collected, so that all of them are reported."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.formats.yaml_json import TEMPLATE, shown
from kubeslice.manifests.keys import RESOURCE_KEYS, KnownKeys, typos
from kubeslice.model.capacity import HUGEPAGES_PREFIX, hugepage_size
from kubeslice.model.parsed_settings import STORAGE
from kubeslice.model.pod_resources import COMPUTE, Amounts
from kubeslice.model.quantity import INT64_MAX, Quantity, parse_amount
from kubeslice.model.syntax import parse_choice

MAX_NAME_LENGTH = 253

_NOTHING: Mapping[str, Any] = {}
_SCALARS = (str, int, float, Decimal, type(None))


@lru_cache(maxsize=4096, typed=True)
def _millis(resource: object, amount: object, is_admitted: bool, is_request: bool) -> int | None:
    """The amount in thousandths, or None for a resource that kubeslice has no use for."""
    if not isinstance(resource, str):
        raise BadValueError("it is not a resource", "write cpu or memory")
    if "/" in resource:
        return None
    if resource == STORAGE:
        # Only admission uses this amount, so a fault in it must not cost the pod its slice.
        with contextlib.suppress(ValueError, BadValueError):
            return parse_amount(resource, str(amount)).millis
        return None
    if resource.startswith(HUGEPAGES_PREFIX):
        hugepage_size(resource)
    elif is_admitted and resource not in COMPUTE:
        return None  # An API server has accepted the name, so it is a newer resource and not a typo.
    else:
        parse_choice(resource, (*COMPUTE, STORAGE, "hugepages-2Mi"))
    if isinstance(amount, int) and abs(amount) > INT64_MAX:
        raise BadValueError("it is more than 64 bits can hold", "lower it")
    text = "" if amount is None else str(amount)
    # `memory: 100m` is most likely a typo, but it is legal, and an admitted pod already runs with it.
    if is_admitted and is_request and len(text) < 10 and text.removesuffix("m").isdecimal():
        return Quantity.parse(text).millis
    return parse_amount(resource, text).millis


class Fields:
    def __init__(self) -> None:
        self.faults: list[tuple[str, str, str, str]] = []
        """The code, path, cause and fix of each fault."""
        self.is_admitted = False
        """Whether the manifest has been through an API server."""

    def reject(self, path: str, cause: str, fix: str, code: str = "bad-value") -> None:
        self.faults.append((code, path, cause, fix))

    def reject_value(self, path: str, fault: BadValueError) -> None:
        self.reject(path, fault.findings[0].message, fault.findings[0].fix)

    def reject_type(self, path: str, value: object, expected: str) -> None:
        if isinstance(value, str) and TEMPLATE.search(value):
            self.reject(path, f"{quoted(value)} is an unfilled template", "render the manifest first")
        else:
            self.reject(path, f"{shown(value)} is not valid here", f"give {expected}")

    def block(self, value: object, path: str, known: KnownKeys | None = None) -> Mapping[str, Any]:
        if type(value) is not dict:
            if value is None:
                return _NOTHING
            if not isinstance(value, (dict, Mapping)):
                self.reject_type(path, value, "a mapping")
                return _NOTHING
            for key in sorted(getattr(value, "repeated", ())):
                if key in known.read if known else key.startswith((*COMPUTE, HUGEPAGES_PREFIX)):
                    self.reject(path, f"{key} is repeated", "merge the two, or remove one", "key-repeated")
        if known and not known.usual.issuperset(value):
            self.faults += [(code, path, cause, fix) for code, cause, fix in typos(value, known)]
        return value

    def text(self, block: Mapping[str, Any], key: str) -> str:
        value = block.get(key)
        if value is None:
            return ""
        if isinstance(value, str) and len(value) <= MAX_NAME_LENGTH and "{{" not in value:
            return str(value)
        self.reject_type(key, value, f"a string of up to {MAX_NAME_LENGTH} characters")
        return ""

    def resources(self, written: object, path: str) -> tuple[Amounts, Amounts]:
        """Requests and limits."""
        block = self.block(written, path, RESOURCE_KEYS)
        requests = self.amounts(block.get("requests"), f"{path}.requests", is_request=True)
        limits = self.amounts(block.get("limits"), f"{path}.limits")
        for name, limit in limits.items():
            if requests.get(name, 0) > limit and name != STORAGE:
                request, most = (Quantity.of(millis=amounts[name]) for amounts in (requests, limits))
                cause = f"the {name} request of {request} is above its limit of {most}"
                self.reject(path, cause, "lower the request, or raise the limit")
        return requests, limits

    def amounts(self, written: object, path: str, *, is_request: bool = False) -> Amounts:
        amounts: Amounts = {}
        for name, amount in self.block(written, path).items():
            if name in RESOURCE_KEYS.read:
                self.reject(
                    path, f"{name} is at the wrong indentation", "put it under resources", "key-misplaced"
                )
            elif not isinstance(amount, _SCALARS):
                self.reject_type(f"{path}.{name!s:.80}", amount, "an amount, such as 500m or 512Mi")
            else:
                try:
                    if (millis := _millis(name, amount, self.is_admitted, is_request)) is not None:
                        amounts[name] = millis
                except BadValueError as fault:
                    self.reject_value(f"{path}.{name!s:.80}", fault)
        return amounts
