"""Runs the host's shell commands. Requests and replies are JSON lines on a virtio serial port."""

import base64
import glob
import json
import os
import signal
import subprocess
import tempfile
import threading
import time

PORT = os.open(glob.glob("/dev/vport*")[0], os.O_RDWR)
SENDING = threading.Lock()


def send(message):
    # The leading newline ends any line that a reboot cut short.
    with SENDING, open(PORT, "wb", closefd=False) as port:
        port.write(f"\n{json.dumps(message)}\n".encode())


def scratch_file(content=b""):
    file = tempfile.TemporaryFile(dir="/run")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def text_of(file):
    file.seek(0)
    return file.read().decode(errors="replace")


def execute(request):
    # Files, not pipes: a process left in the background would keep a pipe open.
    with (
        scratch_file(base64.b64decode(request["stdin"])) as stdin,
        scratch_file() as out,
        scratch_file() as err,
    ):
        process = subprocess.Popen(
            request["argv"], stdin=stdin, stdout=out, stderr=err, start_new_session=True
        )
        deadline = threading.Timer(request["timeout"], os.killpg, (process.pid, signal.SIGKILL))
        started = time.monotonic()
        deadline.start()
        process.wait()
        deadline.cancel()
        send(
            {
                "id": request["id"],
                "returncode": process.returncode,
                "timed_out": time.monotonic() - started >= request["timeout"],
                "stdout": text_of(out),
                "stderr": text_of(err),
            }
        )


def main():
    send({"id": "started"})
    with open(PORT, "rb", closefd=False) as port:
        while True:
            line = port.readline()
            if not line:  # no host is connected
                time.sleep(0.1)
                continue
            try:
                request = json.loads(line)
            except ValueError:  # blank, or cut short by a host that went away
                continue
            threading.Thread(target=execute, args=(request,), daemon=True).start()


if __name__ == "__main__":
    main()
