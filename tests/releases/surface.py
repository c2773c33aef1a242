"""Print the public surface of whichever kubeslice is on the path, one promise a line."""

import inspect
import sys
from pathlib import Path

import click

import kubeslice
import kubeslice.testing
from kubeslice.cli import main


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.name != "provenance":
            yield f"{name}({parameter.name})"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"{name}({parameter.name}) at {position}"
            if parameter.default is not parameter.empty:
                yield f"{name}({parameter.name}={parameter.default!r})"


def promises(documented):
    for module in (kubeslice, kubeslice.testing):
        for name in module.__all__:
            value = getattr(module, name)
            yield name
            if (inspect.isfunction(value) and module is kubeslice) or value is kubeslice.NodeConfig:
                yield from parameters(name, value)
            for member in dir(value) if inspect.isclass(value) else ():
                if f"`{member}" in documented or f"`await {member}" in documented:
                    yield f"{name}.{member}"
                    if inspect.isfunction(getattr(value, member)):
                        yield from parameters(f"{name}.{member}", getattr(value, member))
    context = click.Context(main)
    for command in main.list_commands(context):
        for option in main.get_command(context, command).params:
            yield from (f"{command} {flag}" for flag in option.opts)
            yield from (f"{command} {option.name}={word}" for word in getattr(option.type, "choices", ()))


if __name__ == "__main__":
    print(*promises(Path(sys.argv[1]).read_text()), sep="\n")
