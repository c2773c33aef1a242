"""Which systemd a call works on, and the shell commands that reach the same systemd."""

from __future__ import annotations

import shlex
from typing import NamedTuple

DEFAULT_TIMEOUT_SECONDS = 30.0
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""Where systemd looks for a program, whatever the caller's PATH is."""


class Target(NamedTuple):
    user: bool = False
    bus_address: str | None = None
    """None stands for the system bus, or with `user` for the caller's user bus."""
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def systemctl(self, *words: str) -> str:
        return shlex.join(["systemctl", *self._manager_flags, *words])

    def kubeslice(self, command: str, *words: str) -> str:
        return shlex.join(["kubeslice", command, *self._manager_flags, *words])

    def journalctl(self, unit: str | None = None) -> str:
        """The command that shows this boot's log of the unit, or of systemd itself."""
        systemds_log = ["-t", "systemd"] if self.user else ["_PID=1"]
        return shlex.join(
            ["journalctl", *self._manager_flags, "-b", *(["-u", unit] if unit else systemds_log)]
        )

    @property
    def _manager_flags(self) -> list[str]:
        return ["--user"] if self.user else []
