"""/var/lib/kubeslice/last-start.json: what a start of the kubelet needs to know of earlier ones.

This is a stored format: every later release must read what is written here.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import NamedTuple


class LastStart(NamedTuple):
    drop_in: str
    """The text of the drop-in with which the kubelet last started. The installed one may be newer."""
    cleared_settings: str = ""
    cleared_pods: Sequence[str] = ()
    """The digest of the settings that `install` accepted by --pods or --force, and the UIDs of those pods."""

    def as_text(self) -> str:
        return json.dumps({"version": 1, **self._asdict()}, indent=2) + "\n"

    @classmethod
    def parse(cls, text: str) -> LastStart | None:
        """None if the text is damaged, or of a later version."""
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            fields = json.loads(text)
            drop_in, settings, pods = (fields[name] for name in cls._fields)
            if fields["version"] == 1 and all(isinstance(value, str) for value in (drop_in, settings, *pods)):
                return cls(drop_in, settings, pods)
        return None
