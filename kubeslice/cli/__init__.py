"""The command line: parse, call the library, print."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

import click

from kubeslice import __version__
from kubeslice.cli.output import say
from kubeslice.errors import InputError, KubesliceError
from kubeslice.findings import error

# Each command's module is loaded only when it is needed, which keeps start-up short.
_COMMANDS = {
    "plan": "plan",
    "apply": "apply",
    "remove": "apply",
    "status": "status",
    "check": "check",
    "incidents": "incidents",
    "install": "install",
    "uninstall": "install",
    "recommend": "recommend",
    "sample": "recommend",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name
        )
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        # Python has no stream for a descriptor that was closed before it started.
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
        if sys.stdout is None:
            say([error("file-unwritable", "standard output is closed", "send it to /dev/null instead")])
            sys.exit(1)
        try:
            return super().main(*arguments, **options)
        except OSError as failure:
            if failure.filename:
                say([error("unreadable", f"{failure.filename}: {failure.strerror}", "check that path")])
                sys.exit(1)
            cause = f"cannot write the output: {failure.strerror}"
            say([error("file-unwritable", cause, "make room there, or send the output elsewhere")])
            # Python would try to flush the rest of the output at exit, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KubesliceError as failure:
            say(failure.findings)
            ctx.exit(2 if isinstance(failure, InputError) else 1)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    cls=_Commands,
    # The kubelet reads "_" in a flag's name as "-".
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda name: name.replace("_", "-"),
    },
)
@click.version_option(__version__, prog_name="kubeslice")
def main() -> None:
    """Provision a Kubernetes node's cgroup tree as systemd slices, with the kubelet's numbers.

    Exit status: 0 done, 1 failed, 2 bad input, 3 `check` found faults.
    """
