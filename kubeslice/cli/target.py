"""Running a command's work against the systemd that it names."""

from __future__ import annotations

import asyncio
import functools
import itertools
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import click

from kubeslice.cli.options import CommandFunction, with_options
from kubeslice.model.target import DEFAULT_TIMEOUT_SECONDS, Target
from kubeslice.tasks import cancel_and_wait

T = TypeVar("T")


class TargetOptions(NamedTuple):
    user: bool
    sandbox: bool
    timeout: float

    def run(self, call: Callable[[Target], Awaitable[T]]) -> T:
        """Make a library call on the systemd that the options name. A sandbox lasts as long as the call."""
        if not self.sandbox:
            return run_with_progress(call(Target(self.user, None, self.timeout)))
        from kubeslice.sandbox import Sandbox

        with Sandbox() as sandbox:
            return run_with_progress(call(Target(False, sandbox.address, self.timeout)))


def run_with_progress(work: Awaitable[T]) -> T:
    return asyncio.run(_with_progress(work))


async def _with_progress(work: Awaitable[T]) -> T:
    if not sys.stderr.isatty():
        return await work
    spinner = asyncio.ensure_future(_spin())
    try:
        return await work
    finally:
        await cancel_and_wait(spinner)


async def _spin() -> None:
    began = asyncio.get_running_loop().time()
    await asyncio.sleep(1)
    try:
        for frame in itertools.cycle("|/-\\"):
            seconds = asyncio.get_running_loop().time() - began
            click.echo(f"\r{frame} working with systemd, {seconds:.0f} s", nl=False, err=True)
            await asyncio.sleep(0.1)
    finally:
        click.echo("\r\x1b[K", nl=False, err=True)


def target_options(command: CommandFunction) -> CommandFunction:
    """Adds the options that name a systemd, and passes them to the command as `target`."""

    @functools.wraps(command)
    def with_target(*, user: bool, sandbox: bool, timeout: float, **values: Any) -> None:
        if user and sandbox:
            raise click.UsageError("--user and --sandbox name different targets: give one of them.")
        command(target=TargetOptions(user, sandbox, timeout), **values)

    return with_options(
        with_target,
        click.option("--user", is_flag=True, help="Use the caller's user systemd."),
        click.option("--sandbox", is_flag=True, help="Use a private, throw-away systemd."),
        click.option(
            "--timeout",
            type=click.FloatRange(0, 86400, min_open=True),
            default=DEFAULT_TIMEOUT_SECONDS,
            metavar="SECONDS",
            help=f"The deadline of each call to systemd (default {DEFAULT_TIMEOUT_SECONDS:g}).",
        ),
    )
