"""Which systemd a call works on, and the commands that reach the same one from a shell."""

from __future__ import annotations

import shlex
from typing import NamedTuple

DEFAULT_TIMEOUT_SECONDS = 30.0


class Target(NamedTuple):
    user: bool = False
    bus_address: str | None = None
    """None stands for the system bus, or for the caller's own bus with `user`."""
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def systemctl(self, *words: str) -> str:
        return shlex.join(["systemctl", *["--user"] * self.user, *words])

    def kubeslice(self, command: str, *words: str) -> str:
        return shlex.join(["kubeslice", command, *["--user"] * self.user, *words])

    def journalctl(self, unit: str | None = None) -> str:
        """The command that shows this boot's log of the unit, or of systemd itself."""
        own_log = ["-t", "systemd"] if self.user else ["_PID=1"]
        return shlex.join(["journalctl", *["--user"] * self.user, "-b", *(["-u", unit] if unit else own_log)])
