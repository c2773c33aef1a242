"""A log of the exits whose units kubeslice has discarded, for any agent that was still waiting for one.

Each line of the file is `v1 RUN_ID EXIT_CODE SIGNAL OOM_KILLED`, with `-` for None. This is a stored format.
"""

from __future__ import annotations

import contextlib
import logging
import re
from pathlib import Path

from kubeslice.model.containers import ContainerExit

log = logging.getLogger(__name__)

# A file of this size holds about 6,000 exits. The previous file is kept too.
_ROTATE_BYTES = 2**18


class ExitLog:
    def __init__(self, state_dir: Path) -> None:
        self._newer, self._older = state_dir / "exits", state_dir / "exits.old"

    def add(self, ended: ContainerExit) -> None:
        code, number = ("-" if value is None else value for value in (ended.exit_code, ended.signal))
        try:
            with self._newer.open("a") as file:
                file.write(f"v1 {ended.run_id} {code} {number} {ended.oom_killed:d}\n")
            if self._newer.stat().st_size > _ROTATE_BYTES:
                self._newer.replace(self._older)
        except OSError as failure:
            log.warning("the exit of run %s could not be saved: %s", ended.run_id, failure)

    def find(self, run_id: str) -> ContainerExit | None:
        for path in (self._newer, self._older):
            with contextlib.suppress(OSError):
                if line := re.search(rb"v1 %b (\d+|-) (\d+|-) ([01])\n" % run_id.encode(), path.read_bytes()):
                    code, number = (None if word == b"-" else int(word) for word in line.group(1, 2))
                    return ContainerExit(
                        exit_code=code, signal=number, oom_killed=line[3] == b"1", run_id=run_id
                    )
        return None
