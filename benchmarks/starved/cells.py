"""Keeps each finished cell of the table, so that a run that was stopped goes on where it left off."""

from __future__ import annotations

import json
from collections.abc import Sequence

from benchmarks.common import CHECKOUT
from tests.vm import cache

Runs = list[dict[str, float]]
_METHOD = ("benchmarks/starved/observer.py", "benchmarks/starved/logins.py", "tests/vm/loads.c")


class Cell:
    """One node under one load. It is measured anew if the method changes, or a kubeslice that it uses."""

    def __init__(self, steps: Sequence[str], load: str, rounds: int, *, uses_kubeslice: bool) -> None:
        product = sorted(CHECKOUT.glob("kubeslice/**/*.py")) if uses_kubeslice else []
        sources = [file.read_bytes() for file in (*map(CHECKOUT.joinpath, _METHOD), *product)]
        self._file = cache.entry("starved", (steps, load, rounds, sources))

    @property
    def runs(self) -> Runs:
        """Empty until the cell has been measured."""
        return json.loads(self._file.read_text()) if self._file.exists() else []

    def save(self, runs: Runs) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(runs))
        draft.rename(self._file)
