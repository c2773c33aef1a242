"""Drives a running guest through its command agent."""

from __future__ import annotations

import base64
import io
import json
import shlex
import socket
import tarfile
import time
import uuid
from pathlib import Path, PurePosixPath
from subprocess import CompletedProcess
from typing import Any
from xml.etree import ElementTree

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = ["kubeslice", "units", "examples", "tests", "pyproject.toml"]
PRELUDE = "export PATH=/opt/kubeslice/bin:$PATH LANG=C.UTF-8; cd /src\n"
BOOT_TIMEOUT = 400


class GuestError(Exception):
    """A command failed in the guest, or the guest did not answer."""


class Client:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._received = b""

    def connect(self, path: Path) -> None:
        self._socket.connect(str(path))

    def close(self) -> None:
        self._socket.close()

    def run(
        self,
        command: str,
        *,
        user: str = "root",
        check: bool = True,
        timeout: float = 180,
        stdin: bytes = b"",
    ) -> CompletedProcess[str]:
        """Run a bash command in /src, with the venv first on PATH. Other users get a login session."""
        reply = self._receive(self._send(command, user, timeout, stdin), timeout + 30, repr(command))
        output = reply["stdout"] + reply["stderr"]
        if reply["timed_out"]:
            raise self._failure(f"{command!r} took more than {timeout} s:\n{output}")
        if check and reply["returncode"] != 0:
            raise GuestError(f"{command!r} exited with {reply['returncode']}:\n{output}")
        return CompletedProcess(command, reply["returncode"], reply["stdout"], reply["stderr"])

    def wait_until(self, command: str, timeout: float = 180) -> CompletedProcess[str]:
        """Repeat a command until it succeeds."""
        deadline = time.monotonic() + timeout
        while (result := self.run(command, check=False, timeout=timeout)).returncode != 0:
            if time.monotonic() > deadline:
                raise self._failure(
                    f"{command!r} still fails after {timeout} s:\n{result.stdout}{result.stderr}"
                )
            time.sleep(1)
        return result

    def write(self, path: str, text: str) -> None:
        parent = str(PurePosixPath(path).parent)
        self.run(f"mkdir -p {shlex.quote(parent)} && cat > {shlex.quote(path)}", stdin=text.encode())

    def copy_in(self, host_path: str | Path, guest_path: str) -> None:
        """Copy a file or a folder, so that `guest_path` is the copy."""
        self._unpack({guest_path: Path(host_path)})

    def sync(self) -> None:
        """Make /src match the checkout. Byte code stays, since compiling is slow under emulation."""
        self.run("find /src -type f ! -name '*.pyc' -delete")
        self._unpack({f"/src/{name}": CHECKOUT / name for name in SOURCES if (CHECKOUT / name).exists()})

    def reboot(self, *, soft: bool = False) -> None:
        """Shut down cleanly and boot again from the same disk. A soft reboot needs systemd 254."""
        if soft:
            self.run("systemctl cat soft-reboot.target")
        self._send("systemctl soft-reboot" if soft else "systemctl reboot", "root", BOOT_TIMEOUT, b"")
        self._await_boot()

    def pytest(self, *args: str, user: str = "root", timeout: float = 900) -> None:
        """Run pytest in the guest. Anything but a run in which every test passed is an error."""
        report = f"/tmp/pytest-{uuid.uuid4().hex}.xml"
        # The host's options and conftest files need plug-ins that the guest lacks.
        options = ["-o", "addopts=", "--confcutdir=tests/vm/inside", "-p", "no:cacheprovider", "-ra"]
        command = shlex.join(["python", "-m", "pytest", *options, f"--junitxml={report}", *args])
        result = self.run(command, user=user, check=False, timeout=timeout)
        print(result.stdout + result.stderr)
        if result.returncode != 0:  # also when nothing was collected
            raise GuestError(f"pytest exited with {result.returncode} in the guest; its output is printed")
        results = ElementTree.fromstring(self.run(f"cat {report}").stdout)
        if results.find(".//testcase") is None or results.find(".//skipped") is not None:
            raise GuestError("pytest skipped a test in the guest, or ran none")

    def _await_boot(self) -> None:
        self._receive("started", BOOT_TIMEOUT, "the boot")
        # A failed unit is for the test to judge.
        self.run("systemctl is-system-running --wait", check=False, timeout=BOOT_TIMEOUT)

    def _unpack(self, sources: dict[str, Path]) -> None:
        def without_byte_code(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            return None if member.name.endswith("__pycache__") else member

        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for guest_path, host_path in sources.items():
                tar.add(host_path, str(PurePosixPath("/src", guest_path)), filter=without_byte_code)
        self.run("tar --extract --no-same-owner --directory /", stdin=archive.getvalue())

    def _send(self, command: str, user: str, timeout: float, stdin: bytes) -> str:
        shell = ["bash"] if user == "root" else ["runuser", "--login", user]
        request_id = uuid.uuid4().hex
        request = {
            "id": request_id,
            "argv": [*shell, "-c", PRELUDE + command],
            "stdin": base64.b64encode(stdin).decode(),
            "timeout": timeout,
        }
        self._socket.settimeout(timeout)
        try:
            # The leading newline ends any line that an interrupted client left unfinished.
            self._socket.sendall(f"\n{json.dumps(request)}\n".encode())
        except OSError as error:
            raise self._failure(f"cannot send {command!r} to the guest: {error}") from None
        return request_id

    def _receive(self, wanted_id: str, timeout: float, what: str) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        while True:
            try:
                message: dict[str, Any] = json.loads(self._read_line(deadline))
            except ValueError:  # blank, or cut short by a reboot
                continue
            except OSError as error:
                raise self._failure(f"no answer from the guest, waiting for {what}: {error}") from None
            if message["id"] == wanted_id:
                return message
            if message["id"] == "started":
                raise self._failure(f"the guest or its agent restarted during {what}")

    def _read_line(self, deadline: float) -> bytes:
        while b"\n" not in self._received:
            self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
            chunk = self._socket.recv(1 << 20)
            if not chunk:
                raise ConnectionError("QEMU has exited")
            self._received += chunk
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _failure(self, message: str) -> GuestError:
        return GuestError(message)
