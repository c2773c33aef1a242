"""Runs the example agent as a process of its own, on the host and in guests."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def _heed_ctrl_c():
    """A shell has its background jobs, and so their children, ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class AgentProcess:
    def __init__(self, folder, *options):
        self.folder = folder
        self._log = folder.with_suffix(".log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, EXAMPLES / "agent.py", folder, *options], stderr=log, preexec_fn=_heed_ctrl_c
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + 120
        while text not in self.log and self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)  # any faster, and this starves the agent in an emulated guest
        assert text in self.log


def put_pod(folder, manifest, *command):
    """Add or replace a manifest in one step, so that the agent never sees half of it."""
    manifest["spec"]["containers"][0]["command"] = list(command or ("sleep", "infinity"))
    draft = folder / f"{manifest['metadata']['uid']}.draft"
    draft.write_text(json.dumps(manifest))
    draft.rename(draft.with_suffix(".yaml"))
