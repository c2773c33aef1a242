"""Running a command's work against the systemd that it names."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import click

from kubeslice.config.settings import Settings
from kubeslice.node import Node, connect
from kubeslice.systemd.address import default_address
from kubeslice.tasks import cancel_and_wait

T = TypeVar("T")


class Target(NamedTuple):
    user: bool
    sandbox: bool
    timeout: float

    @contextlib.contextmanager
    def address(self) -> Iterator[str]:
        """The bus, for as long as the block lasts."""
        if not self.sandbox:
            yield default_address(user=self.user)
            return
        from kubeslice.sandbox import Sandbox

        with Sandbox() as sandbox:
            yield sandbox.address

    def run(
        self,
        config: Settings | None,
        capacity: Mapping[str, str],
        work: Callable[[Node], Awaitable[T]],
        *,
        configured: bool = True,
    ) -> T:
        async def connected(address: str) -> T:
            async with connect(config, bus_address=address, capacity=capacity, timeout=self.timeout) as node:
                node._configured = configured
                return await work(node)

        with self.address() as address:
            return asyncio.run(with_progress(connected(address)))


async def with_progress(work: Awaitable[T]) -> T:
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
