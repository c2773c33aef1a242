"""A kubeslice that starts in a few milliseconds: each run is forked from a process that has loaded it."""

import ast
import contextlib
import gc
import importlib
import itertools
import os
import pkgutil
import signal
import socket
import sys
import traceback

import kubeslice
from kubeslice.cli import main
from kubeslice.installer import health

ADDRESS = "/run/program.socket"
CLIENT = f"""#!{os.path.realpath(sys.executable)} -IS
import _socket, os, sys
server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
server.connect("{ADDRESS}")
streams = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"\\1\\0\\0\\0\\2\\0\\0\\0")]
server.sendmsg([repr([sys.argv, dict(os.environ)]).encode()], streams)
sys.exit(int(server.recv(9)))
"""


def load():
    for module in pkgutil.walk_packages(kubeslice.__path__, "kubeslice."):
        if not module.name.endswith(("__main__", "testing")):
            importlib.import_module(module.name)
    # The stand-in kubelet either fails at once or not at all.
    health._SETTLE_SECONDS, health._POLL_SECONDS = 0.2, 0.05
    gc.freeze()  # A collection in a forked run would copy every page.


def fork(arguments, streams, environment=os.environ, fatal=None):
    """Returns the process ID of a run. `fatal` is a signal, and the number of the write at which it comes."""
    if pid := os.fork():
        return pid
    try:
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
        os.environ.update(environment)
        if fatal:
            _signal_at_write(*fatal)
        sys.argv = arguments
        try:
            main()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A Ctrl-C after the command's end is not its fault.
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 99
    sys.stdout.flush()
    os._exit(status)


def _signal_at_write(number, write):
    writes = itertools.count(1)

    def count(event, _):
        if event in ("os.rename", "os.remove") and next(writes) == write:
            os.kill(os.getpid(), number)

    sys.addaudithook(count)


def serve():
    """Answers the runs that systemd starts through `CLIENT`, until the sandbox ends."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(ADDRESS)
    listener.listen()
    if os.fork():
        return
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while True:
        client, _ = listener.accept()
        with client:
            request, streams, *_ = socket.recv_fds(client, 2**16, 2)
            arguments, environment = ast.literal_eval(request.decode())
            status = os.waitstatus_to_exitcode(os.waitpid(fork(arguments, streams, environment), 0)[1])
            for stream in streams:
                os.close(stream)
            with contextlib.suppress(OSError):
                client.send(str(status).encode())
