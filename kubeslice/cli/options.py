"""The options that commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from kubeslice.config.arguments import Inputs, parse_capacity
from kubeslice.config.flags import IGNORE_KEY
from kubeslice.config.settings import SETTINGS, Setting
from kubeslice.config.value_types import VALUE_TYPES
from kubeslice.model.kubelet_versions import parse_version
from kubeslice.model.presets import PRESETS
from kubeslice.model.protection import parse_protection

CommandFunction = Callable[..., None]
Decorator = Callable[[CommandFunction], CommandFunction]

_FLAGS = [setting for setting in SETTINGS if setting.flag]
_USUAL_FLAGS = ("kube-reserved", "system-reserved")
_OTHER_FLAGS = " Its other flags for cgroups and eviction work too."
_FLAG_OPTIONS = {**{str(setting.flag): setting.attribute for setting in _FLAGS}, IGNORE_KEY: "ignored_keys"}


capacity_option = click.option(
    "--capacity",
    multiple=True,
    callback=lambda _context, _option, texts: parse_capacity(texts),
    metavar="K=V,...",
    help="Override the machine's capacity, as in cpu=6,memory=8Gi,pid=63428,hugepages-2Mi=64Mi.",
)
pods_option = click.option("--pods", type=click.Path(), help="Pod manifests: a file, a directory, or -.")
root_option = click.option(
    "--root", type=click.Path(), default="", metavar="DIR", help="The node or image whose files are in DIR."
)
kubelet_version_option = click.option(
    "--kubelet-version",
    callback=lambda _context, _option, text: parse_version(text),
    metavar="1.N",
    help="Assume this version of the kubelet, and do not ask it.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the changes, and make none.")


def output_option(*more: str) -> Decorator:
    choices = click.Choice(["text", "json", *more])
    return click.option("-o", "--output", type=choices, default="text", help="The format of the result.")


def input_options(command: CommandFunction) -> CommandFunction:
    """Adds the options that name input, and passes them to the command as `inputs`."""

    @functools.wraps(command)
    def with_inputs(**values: Any) -> None:
        level, is_protected = values.pop("protection"), values.pop("protect")
        inputs = Inputs(
            files=values.pop("config"),
            config_dir=values.pop("config_dir"),
            flags=tuple((flag, text) for flag, name in _FLAG_OPTIONS.items() for text in values.pop(name)),
            capacity=values.pop("capacity"),
            protect=parse_protection(is_protected if level is None else level),
            preset=values.pop("preset"),
            disk_limits=values.pop("disk_limits"),
        )
        command(inputs=inputs, **values)

    return with_options(
        with_inputs,
        click.option(
            "--protection", metavar="full", help="Keep pods from starving the kubelet and the runtime."
        ),
        click.option("--protect", is_flag=True, help="The same as --protection full."),
        click.option(
            "--disk-limits",
            metavar="auto|none|FIGURES",
            help="Protect the disk too, with its figures (bandwidth=125M,iops=3000) or with auto.",
        ),
        *map(_kubelet_flag, _FLAGS),
        click.option(
            "--preset", type=click.Choice(list(PRESETS)), help="Fill in the reservations that are left out."
        ),
        click.option(
            "--config",
            multiple=True,
            type=click.Path(),
            help="A kubelet config or flag file, or -. Repeatable.",
        ),
        click.option("--config-dir", type=click.Path(), help="The kubelet's directory of drop-ins."),
        click.option(
            f"--{IGNORE_KEY}",
            "ignored_keys",
            multiple=True,
            metavar="NAME",
            help="Ignore a newer kubelet's key or flag that looks like a typo. Repeatable.",
        ),
        capacity_option,
    )


def _kubelet_flag(setting: Setting) -> Decorator:
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if setting.kind == "bool" else {}
    return click.option(
        f"--{setting.flag}",
        setting.attribute,
        multiple=True,
        metavar=VALUE_TYPES[setting.kind].metavar,
        help=f"The kubelet's {setting.key}." + (_OTHER_FLAGS if setting.flag == _USUAL_FLAGS[-1] else ""),
        hidden=setting.flag not in _USUAL_FLAGS,
        **bare,
    )


def with_options(command: CommandFunction, *options: Decorator) -> CommandFunction:
    for option in reversed(options):
        command = option(command)
    return command
