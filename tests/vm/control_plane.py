"""etcd and an API server for one guest. They run on the host, which stands for the other machines."""

from __future__ import annotations

import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .tools import tools_disk

KEYS = ("ca.crt", "apiserver.crt", "apiserver.key", "sa.pub", "sa.key")
TOKEN = "test"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def control_plane(port: int, keys: Mapping[str, str]) -> Iterator[None]:
    """The API server listens on this port of the loopback address. `keys` has the text of each of `KEYS`."""
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    commands = {
        "etcd": f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
        " --unsafe-no-fsync",
        "kube-apiserver": f"--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}"
        " --advertise-address=192.0.2.100 --endpoint-reconciler-type=none --client-ca-file=ca.crt"
        " --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --token-auth-file=tokens.csv"
        " --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key"
        " --service-account-issuer=https://guest --service-cluster-ip-range=10.96.0.0/12"
        " --authorization-mode=AlwaysAllow --disable-admission-plugins=ServiceAccount --allow-privileged",
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeslice-control-plane-")))
        for name, text in {**keys, "tokens.csv": f"{TOKEN},admin,1,system:masters\n"}.items():
            (folder / name).write_text(text)
        log = stack.enter_context((folder / "log").open("wb"))
        where = {"cwd": folder, "stdout": log, "stderr": log}
        for program, flags in commands.items():
            subprocess.run(
                ["debugfs", "-R", f"dump -p {program} {program}", tools_disk()], check=True, **where
            )
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", f"./{program}", *flags.split()], **where
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            stack.callback(_show_early_exit, program, process, folder / "log")
        yield


def _show_early_exit(program: str, process: subprocess.Popen, log: Path) -> None:
    """The guest sees only a closed connection, and the log is about to be deleted."""
    if process.poll() is not None:
        print(f"{program} exited with {process.returncode}:", log.read_text(errors="replace")[-3000:])
