"""`kubeslice install` and `kubeslice uninstall`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from kubeslice.cli.options import dry_run_option, input_options, output_option
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, say
from kubeslice.cli.plan_text import allocatable_lines, amounts_json
from kubeslice.cli.target import run_with_progress
from kubeslice.findings import printable
from kubeslice.inputs.arguments import Inputs
from kubeslice.installer import run as library
from kubeslice.model.target import Target

_root_option = click.option(
    "--root",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Work on the image in this folder, and leave the running systemd alone.",
)


@click.command()
@dry_run_option
@_root_option
@click.option(
    "--service", "services", multiple=True, metavar="NAME", help="Put this in the slice too. Repeatable."
)
@click.option("--timer", is_flag=True, help="Run `kubeslice check` and record a sample every 15 minutes.")
@click.option("--textfile", metavar="FILE", help="Have the timer write metrics to this .prom file.")
@click.option("--configure-kubelet", is_flag=True, help="Give the kubelet the same settings, in a drop-in.")
@click.option("--executable", metavar="PATH", help="Where the node has kubeslice (default: where this is).")
@output_option()
@input_options
def install(
    inputs: Inputs,
    root: str | None,
    services: Sequence[str],
    timer: bool,
    textfile: str | None,
    configure_kubelet: bool,
    executable: str | None,
    dry_run: bool,
    output: str,
) -> None:
    """Run apply at every boot, and put the kubelet and the runtime in the kube-reserved slice.

    It restarts nothing, and lists the restarts that are due. With --config, the command line replaces the
    earlier installation; without, it adds to it.
    """
    call = library.install(
        *inputs.files,
        config_dir=inputs.config_dir,
        flags=[f"--{name}={value}" for name, value in inputs.flags],
        preset=inputs.preset,
        protect=inputs.protect,
        capacity=inputs.capacity,
        services=services,
        timer=timer,
        textfile=textfile,
        configure_kubelet=configure_kubelet,
        executable=executable,
        root=root,
        dry_run=dry_run,
    )
    report = run_with_progress(call)
    _print(report, [files_line(report.files), ""], root, output, dry_run=dry_run)


@click.command()
@dry_run_option
@_root_option
@output_option()
def uninstall(root: str | None, dry_run: bool, output: str) -> None:
    """Delete the files that install wrote. The slices stay until `remove` or a reboot."""
    _print(run_with_progress(library.uninstall(root, dry_run)), [], root, output, dry_run=dry_run)


def _print(
    report: library.InstallReport, heading: list[str], root: str | None, output: str, *, dry_run: bool
) -> None:
    if output == "json":
        print_json(
            changed=report.changed,
            dry_run=dry_run,
            files=report.files,
            changes=[change._asdict() for change in report.changes],
            restarts_due=report.restarts_due,
            allocatable_before=report.allocatable_before and amounts_json(report.allocatable_before),
            allocatable_after=report.allocatable_after and amounts_json(report.allocatable_after),
            findings=findings_json(report.findings),
        )
    else:
        count = len(report.changes)
        files = f"{count} file{'s' * (count != 1)}" + (f" in {root}" if root else "")
        verdict = f"{'Would change' if dry_run else 'Changed'} {files}." if count else "Nothing to change."
        changes = (f"{change.action:<8} {change.path}" for change in report.changes)
        lines = [*heading, *changes, verdict]
        if report.restarts_due:
            lines.append(f"Restarts due: {Target().systemctl('restart', *report.restarts_due)}")
        print_lines(map(printable, lines))
        if report.allocatable_before and report.allocatable_after:
            print_lines(["", *allocatable_lines(report.allocatable_before, report.allocatable_after)])
    say(report.findings)
    if report.failures:
        raise SystemExit(1)
