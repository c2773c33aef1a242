"""Collections that cannot be changed, for the values inside a frozen config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

V = TypeVar("V")


class FrozenMap(dict[str, V]):
    """A read-only dict. Unlike a mappingproxy, it can be hashed, pickled and written as JSON."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a config cannot be changed: make a new one, for example with attrs.evolve")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


def freeze(value: Any, depth: int = 3) -> Any:
    """A read-only copy. The deepest setting, reservedMemory, has three levels."""
    if depth and isinstance(value, Mapping):
        return FrozenMap({key: freeze(inner, depth - 1) for key, inner in value.items()})
    if depth and isinstance(value, (list, tuple)):
        return tuple(freeze(item, depth - 1) for item in value)
    return value
