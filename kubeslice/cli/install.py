"""`kubeslice install` and `kubeslice uninstall`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import click

from kubeslice.boot import install as installing
from kubeslice.boot.units import restart_command
from kubeslice.cli.options import dry_run_option, input_options, output_option
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, say
from kubeslice.cli.target import with_progress
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, errors_in, printable
from kubeslice.inputs.discovery import Inputs
from kubeslice.systemd.address import default_address


def _parse_root(_context: click.Context, _option: click.Parameter, text: str | None) -> Path | None:
    if text == "":  # an unset variable in a build script must not mean the build machine
        raise click.BadParameter("it is empty: name the image's folder.")
    return None if text is None else Path(os.path.abspath(text))


_root_option = click.option(
    "--root",
    type=click.Path(file_okay=False),
    callback=_parse_root,
    metavar="DIR",
    help="Work on the image in this folder, and leave the running systemd alone.",
)


@click.command()
@dry_run_option
@_root_option
@click.option(
    "--service", "services", multiple=True, metavar="NAME", help="Put this in the slice too. Repeatable."
)
@click.option("--timer", is_flag=True, help="Run `kubeslice check` every 15 minutes.")
@click.option("--executable", metavar="PATH", help="Where the node has kubeslice (default: where this is).")
@output_option()
@input_options
def install(
    inputs: Inputs,
    root: Path | None,
    services: Sequence[str],
    timer: bool,
    executable: str | None,
    dry_run: bool,
    output: str,
) -> None:
    """Run apply at every boot, and put the kubelet and the runtime in the kube-reserved slice.

    It restarts nothing, and lists the restarts that are due. With --config, the command line replaces the
    earlier installation; without, it adds to it.
    """
    outcome = installing.install(
        inputs,
        root or Path("/"),
        is_image=root is not None,
        executable=executable,
        services=services,
        timer=timer,
        dry_run=dry_run,
    )
    _finish(outcome, [files_line(outcome.read), ""], root, output, dry_run=dry_run)


@click.command()
@dry_run_option
@_root_option
@output_option()
def uninstall(root: Path | None, dry_run: bool, output: str) -> None:
    """Delete the files that install wrote. The slices stay until `remove` or a reboot."""
    _finish(installing.uninstall(root or Path("/"), dry_run=dry_run), [], root, output, dry_run=dry_run)


def _finish(
    outcome: installing.InstallReport, heading: list[str], root: Path | None, output: str, *, dry_run: bool
) -> None:
    due, cautions = ([], []) if root else _tell_systemd(outcome, dry_run=dry_run)
    findings = [*outcome.findings, *cautions]
    if output == "json":
        print_json(
            changed=bool(outcome.changes),
            dry_run=dry_run,
            files=outcome.read,
            changes=[change._asdict() for change in outcome.changes],
            restarts_due=due,
            findings=findings_json(findings),
        )
    else:
        count = len(outcome.changes)
        files = f"{count} file{'s' * (count != 1)}" + (f" in {root}" if root else "")
        verdict = f"{'Would change' if dry_run else 'Changed'} {files}." if count else "Nothing to change."
        lines = [*heading, *(f"{change.action:<8} {change.path}" for change in outcome.changes), verdict]
        restarts = [f"Restarts due: {restart_command(due)}"] if due else []
        print_lines(map(printable, [*lines, *restarts]))
    say(findings)
    if errors_in(findings):
        raise SystemExit(1)


def _tell_systemd(outcome: installing.InstallReport, *, dry_run: bool) -> tuple[list[str], list[Finding]]:
    from kubeslice.boot.reload import reload

    try:
        return asyncio.run(with_progress(reload(outcome, default_address(user=False), dry_run=dry_run)))
    except KubesliceError as failure:
        # With no systemd running, as in a chroot, the next boot reads the files anyway.
        is_away = failure.findings[0].code in ("no-bus", "no-systemd")
        cause = f"systemd was not reloaded, and the restarts due are unknown: {failure.findings[0].message}"
        fix = "reboot, or run `systemctl daemon-reload` and restart the runtime and the kubelet"
        return [], [Finding("not-reloaded", "warning" if is_away else "error", cause, fix)]
