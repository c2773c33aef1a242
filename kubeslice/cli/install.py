"""`kubeslice install` and `kubeslice uninstall`."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Iterator
from typing import Any

import click

from kubeslice.cli.options import CommandFunction, dry_run_option, input_options, output_option, with_options
from kubeslice.cli.output import findings_json, print_json, print_lines, say, table
from kubeslice.cli.plan_text import allocatable_lines, amounts_json
from kubeslice.cli.target import run_with_progress
from kubeslice.config.arguments import Inputs, StrPath
from kubeslice.findings import printable
from kubeslice.installer.proposal import InstallArguments
from kubeslice.installer.report import InstallReport
from kubeslice.installer.run import SharedArguments, change
from kubeslice.model.target import Target

_restart_option = click.option(
    "--restart", is_flag=True, help="Restart the daemons too, and roll back if the kubelet does not come up."
)


def _shared_options(command: CommandFunction) -> CommandFunction:
    return with_options(
        command,
        click.option(
            "--pods", type=click.Path(), help="Pod manifests, if the node does not show the requests."
        ),
        click.option("--force", is_flag=True, help="Go on although pods may be lost."),
        click.option(
            "--root",
            type=click.Path(file_okay=False),
            metavar="DIR",
            help="Work on the image in this folder, and leave the running systemd alone.",
        ),
        output_option(),
    )


@click.command()
@click.option("--configure-kubelet", is_flag=True, help="Give the kubelet the same settings, in a drop-in.")
@_restart_option
@dry_run_option
@input_options
@click.option("--replace", is_flag=True, help="Drop what was installed earlier and is not given again.")
@click.option(
    "--service", "services", multiple=True, metavar="NAME", help="Move this service too. Repeatable."
)
@click.option("--timer", is_flag=True, help="Run `kubeslice check` and record a sample every 15 minutes.")
@click.option("--textfile", metavar="FILE", help="Have the timer write metrics to this .prom file.")
@click.option("--executable", metavar="PATH", help="kubeslice's path on the node (default: this program's).")
@_shared_options
def install(inputs: Inputs, output: str, **options: Any) -> None:
    """Run apply at every boot, and put the kubelet and the runtime in the kube-reserved slice.

    \b
    To protect a node:
      kubeslice install --protection full --configure-kubelet --restart

    It adds to the node's own settings and to what is installed. If a pod might be lost, it changes nothing.
    """
    install_only = {name: options.pop(name) for name in InstallArguments._fields if name != "typed"}
    _run(
        InstallArguments(inputs, **install_only), SharedArguments(progress=_show_progress, **options), output
    )


@click.command()
@_restart_option
@dry_run_option
@_shared_options
def uninstall(output: str, **options: Any) -> None:
    """Delete the files that install wrote. With --restart, the node is as it was before."""
    _run(None, SharedArguments(progress=_show_progress, **options), output)


def _run(arguments: InstallArguments | None, shared: SharedArguments, output: str) -> None:
    call = change(arguments, shared)
    report = asyncio.run(_until_done(call)) if shared.restart else run_with_progress(call)
    if output == "json":
        _print_json(report, dry_run=shared.dry_run)
        say(report.findings)
    else:
        print_lines(_result_lines(report, shared.root, dry_run=shared.dry_run))
        # Findings that call for a reboot come last, so that they are seen.
        say(sorted(report.findings, key=lambda finding: finding.code == "restart-not-enough"))
        if report.restarts_due:
            print_lines([f"Restarts due: {printable(Target().systemctl('restart', *report.restarts_due))}"])
    if report.failures:
        raise SystemExit(1)


async def _until_done(call: Awaitable[InstallReport]) -> InstallReport:
    """A dropped SSH connection, a time-out or Ctrl-C must not end the restarts halfway."""
    task, received = asyncio.ensure_future(call), []

    def interrupt(number: int) -> None:
        received.append(number)
        task.cancel()

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    await asyncio.wait([task])
    if task.cancelled():
        raise SystemExit(128 + received[0])
    return task.result()


def _show_progress(step: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone, and the work has to go on.
        click.echo(printable(step), err=True)


def _result_lines(report: InstallReport, root: StrPath | None, *, dry_run: bool) -> Iterator[str]:
    count = len(report.changes)
    files = f"{count} file{'s' * (count != 1)}" + (f" in {root}" if root else "")
    restarted = f", and restarted {', '.join(report.restarted)}" if report.restarted else ""
    done = f"{'Would change' if dry_run else 'Changed'} {files}{restarted}."
    yield printable(done) if report.changed else "Nothing to change."
    if dry_run or root:
        yield from (f"  {change.action:<6}  {printable(change.path)}" for change in report.changes)
    if report.settings:
        rows = [[name, old or "-", new or "-", origin] for name, old, new, origin in report.settings]
        yield from (
            "",
            *table(
                [["Setting", "Before", "After", "From"], *([*map(printable, row)] for row in rows)],
                left=range(4),
            ),
        )
    before, after = report.allocatable_before, report.allocatable_after
    if before and after and report.changes:
        yield from ("", *allocatable_lines(before, after))
    if report.protection:
        protected = [verdict.resource for verdict in report.protection if verdict.is_protected]
        gaps = [verdict.resource for verdict in report.protection if not verdict.is_protected]
        rest = f" Not yet: {', '.join(gaps)} (`kubeslice check` says why)." if gaps else ""
        yield from ("", f"Protected: {', '.join(protected) or 'nothing'}.{rest}")


def _print_json(report: InstallReport, *, dry_run: bool) -> None:
    print_json(
        changed=report.changed,
        dry_run=dry_run,
        files=report.files,
        changes=[change._asdict() for change in report.changes],
        settings=[setting._asdict() for setting in report.settings],
        restarts_due=report.restarts_due,
        restarted=report.restarted,
        allocatable_before=report.allocatable_before and amounts_json(report.allocatable_before),
        allocatable_after=report.allocatable_after and amounts_json(report.allocatable_after),
        protection=[verdict._asdict() for verdict in report.protection],
        findings=findings_json(report.findings),
    )
