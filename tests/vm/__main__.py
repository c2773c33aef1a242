"""Run shell commands in a guest.

    python -m tests.vm 257 'kubeslice plan'              boot, run, discard
    python -m tests.vm 257 --serve /tmp/g.sock           boot, and stay up until interrupted
    python -m tests.vm /tmp/g.sock 'kubeslice apply'     refresh /src in that guest, and run

The command `reboot` reboots and waits. One that starts with `pytest` runs as `Guest.pytest` does.
The first command that fails ends the run.
"""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from .client import Client, GuestError
from .guest import ALL_KINDS, Guest


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.vm", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "guest", help=f"{', '.join(ALL_KINDS)}, or the socket of a guest that is being served"
    )
    parser.add_argument("commands", nargs="*", metavar="command")
    parser.add_argument("--copy", action="append", default=[], metavar="HOST:GUEST")
    parser.add_argument("--serve", type=Path, metavar="SOCKET")
    parser.add_argument("--user", default="root", help="root or alice")
    parser.add_argument("--timeout", type=float, default=900, help="seconds, for each command")
    arguments = parser.parse_intermixed_args()
    if arguments.guest not in ALL_KINDS and (arguments.serve or not Path(arguments.guest).is_socket()):
        parser.error(f"{arguments.guest} is not a kind of guest, nor a socket to attach to")
    if not all(":" in copy for copy in arguments.copy):
        parser.error("--copy takes HOST:GUEST")
    return arguments


def execute(guest: Client, command: str, user: str, timeout: float) -> None:
    if command == "reboot":
        guest.reboot()
    elif command.startswith("pytest "):
        guest.pytest(*shlex.split(command)[1:], user=user, timeout=timeout)
    else:
        result = guest.run(command, user=user, check=False, timeout=timeout)
        print(result.stdout, end="", flush=True)
        print(result.stderr, end="", file=sys.stderr)
        if result.returncode != 0:
            sys.exit(result.returncode)


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        guest: Client
        if arguments.guest in ALL_KINDS:
            guest = stack.enter_context(Guest(arguments.guest, socket_path=arguments.serve))
        else:
            guest = stack.enter_context(closing(Client()))
            guest.connect(Path(arguments.guest))
            guest.sync()
        for copy in arguments.copy:
            guest.copy_in(*copy.split(":", 1))
        for command in arguments.commands:
            execute(guest, command, arguments.user, arguments.timeout)
        if arguments.serve and isinstance(guest, Guest):
            guest.close()  # QEMU takes one client at a time
            print(f"ready: python -m tests.vm {arguments.serve} COMMAND", flush=True)
            guest.qemu.wait()


if __name__ == "__main__":
    try:
        main()
    except (GuestError, RuntimeError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
