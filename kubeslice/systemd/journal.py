"""A structured journal record of each change, where the `journal` extra is installed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from kubeslice.model.report import Change


class Journal:
    def __init__(self) -> None:
        self._installed = True

    def record(self, changes: Iterable[Change]) -> None:
        if not self._installed:
            return
        try:
            from pystemd.journal import sendv
        except ImportError:
            self._installed = False
            return
        for change in changes:
            # The change has already been made, so a failure to log it must not fail the call.
            with contextlib.suppress(Exception):
                sendv(
                    MESSAGE=str(change),
                    PRIORITY="6",
                    SYSLOG_IDENTIFIER="kubeslice",
                    KUBESLICE_UNIT=change.unit,
                    KUBESLICE_PROPERTY=change.property,
                    KUBESLICE_OLD="unset" if change.old is None else str(change.old),
                    KUBESLICE_NEW="unset" if change.new is None else str(change.new),
                )
