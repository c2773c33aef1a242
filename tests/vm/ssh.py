"""Logins from the host, through the sshd of a guest that has a network."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from .guest import Guest


def start_sshd(guest: Guest) -> list[str]:
    """Returns the command that logs in as root. It takes the command to run there as a further argument."""
    folder = Path(guest.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kubeslice-ssh-")))
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    guest.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text())
    guest.run("systemctl enable --now ssh")
    options = ["BatchMode=yes", "StrictHostKeyChecking=accept-new", f"UserKnownHostsFile={folder}/hosts"]
    return [
        *("ssh", "-F", "none", "-q", "-tt", "-i", str(folder / "key"), "-p", str(guest.ssh_port)),
        *(f"-o{option}" for option in options),
        "root@127.0.0.1",
    ]
