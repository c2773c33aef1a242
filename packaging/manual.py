"""Prints the manual page, which is made from the commands' own help."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator

import click

from kubeslice import __version__
from kubeslice.cli import main
from kubeslice.model.installed_files import RECORDED_INPUT, UNIT_DIR

FILES = {
    RECORDED_INPUT: "The input that install recorded. A command reads it unless it is given --config.",
    f"{UNIT_DIR}/kubeslice.service": "The unit that install writes, which runs apply at every boot.",
}


def escaped(text: str) -> str:
    """The zero-width character keeps a leading full stop or apostrophe from being read as a request."""
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-").replace("`", "")


def paragraphs(text: str | None) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        yield from (".PP", escaped(paragraph))


def definitions(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in pairs:
        yield from (".TP", f"\\fB{escaped(term)}\\fR", escaped(meaning))


def described(command: click.Command, context: click.Context) -> Iterator[str]:
    yield from paragraphs(command.help)
    yield from definitions(filter(None, (option.get_help_record(context) for option in command.params)))


def page() -> Iterator[str]:
    context = click.Context(main, info_name="kubeslice")
    yield f'.TH KUBESLICE 8 "" "kubeslice {__version__}"'
    yield from (".SH NAME", "kubeslice \\- provision a Kubernetes node's cgroup tree as systemd slices")
    yield from (".SH SYNOPSIS", "\\fBkubeslice\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR]...")
    yield from (".SH DESCRIPTION", *described(main, context), ".SH COMMANDS")
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        if command and not command.hidden:
            yield from (f".SS kubeslice {name}", *described(command, context))
    yield from (".SH FILES", *definitions(FILES.items()))
    yield from (".SH SEE ALSO", "\\fBsystemd.slice\\fR(5), \\fBsystemd.resource\\-control\\fR(5)")


if __name__ == "__main__":
    print("\n".join(page()))
