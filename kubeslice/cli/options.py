"""The options that commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click

from kubeslice.cli.target import Target
from kubeslice.config.settings import SETTINGS, Setting, Settings
from kubeslice.config.value_types import VALUE_TYPES
from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.host.host import DEFAULT_TIMEOUT_SECONDS
from kubeslice.inputs.discovery import Inputs
from kubeslice.kernel.machine import Machine
from kubeslice.model.presets import PRESETS

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_FLAGS = [setting for setting in SETTINGS if setting.flag]


def _parse_capacity(
    _context: click.Context, _option: click.Parameter, texts: Iterable[str]
) -> dict[str, str]:
    amounts = {}
    for item in filter(None, (item.strip() for text in texts for item in text.split(","))):
        resource, equals, amount = item.partition("=")
        if not equals:
            cause = f"--capacity: {quoted(item)} is not RESOURCE=AMOUNT"
            raise InputError(error("bad-value", cause, "write it like cpu=6,memory=8Gi"))
        amounts[resource.strip()] = amount
    return amounts


capacity_option = click.option(
    "--capacity",
    multiple=True,
    callback=_parse_capacity,
    metavar="K=V,...",
    help="Use this in place of the machine's own, as in cpu=6,memory=8Gi,pid=63428,hugepages-2Mi=64Mi.",
)
pods_option = click.option("--pods", type=click.Path(), help="Pod manifests: a file, a directory, or -.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the changes, and make none.")


def output_option(*more: str) -> Decorator:
    choices = click.Choice(["text", "json", *more])
    return click.option("-o", "--output", type=choices, default="text", help="The format of the result.")


def input_options(command: Command) -> Command:
    """Passes `inputs`, as they were typed: `discovered()` adds what the node has."""

    @functools.wraps(command)
    def with_inputs(**values: Any) -> None:
        inputs = Inputs(
            files=values.pop("config"),
            config_dir=values.pop("config_dir"),
            flags=tuple((each.flag or "", text) for each in _FLAGS for text in values.pop(each.attribute)),
            capacity=values.pop("capacity"),
            protect=values.pop("protect"),
            preset=values.pop("preset"),
        )
        command(inputs=inputs, **values)

    return _decorated(
        with_inputs,
        click.option(
            "--config",
            multiple=True,
            type=click.Path(),
            help="A kubelet config or flag file, or -. Repeatable.",
        ),
        click.option("--config-dir", type=click.Path(), help="The kubelet's directory of drop-ins."),
        click.option(
            "--preset", type=click.Choice(list(PRESETS)), help="Fill in the reservations that are left out."
        ),
        click.option("--protect", is_flag=True, help="Make reserved memory a floor (MemoryMin), not a cap."),
        capacity_option,
        *map(_kubelet_flag, _FLAGS),
    )


def target_options(command: Command) -> Command:
    """Passes `target`."""

    @functools.wraps(command)
    def with_target(*, user: bool, sandbox: bool, timeout: float, **values: Any) -> None:
        if user and sandbox:
            raise click.UsageError("--user and --sandbox name different targets: give one of them.")
        command(target=Target(user, sandbox, timeout), **values)

    return _decorated(
        with_target,
        click.option("--user", is_flag=True, help="Use the caller's own systemd."),
        click.option("--sandbox", is_flag=True, help="Use a private, throw-away systemd."),
        click.option(
            "--timeout",
            type=click.FloatRange(0, 86400, min_open=True),
            default=DEFAULT_TIMEOUT_SECONDS,
            metavar="SECONDS",
            help=f"The deadline of each call to systemd (default {DEFAULT_TIMEOUT_SECONDS:g}).",
        ),
    )


def read_inputs(typed: Inputs) -> tuple[Inputs, Settings]:
    """The inputs with what the node adds to them, and their unchecked settings."""
    inputs = typed.discovered()
    return inputs, inputs.read(Machine().capacity(inputs.capacity))


def _kubelet_flag(setting: Setting) -> Decorator:
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if setting.kind == "bool" else {}
    return click.option(
        f"--{setting.flag}",
        setting.attribute,
        multiple=True,
        metavar=VALUE_TYPES[setting.kind].metavar,
        help=f"The kubelet's {setting.key}.",
        **bare,
    )


def _decorated(command: Command, *options: Decorator) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
