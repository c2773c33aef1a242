"""`kubeslice apply` and `kubeslice remove`."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterator, Sequence

import click

from kubeslice.cli.options import dry_run_option, input_options, output_option, pods_option
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, say
from kubeslice.cli.plan_text import plan_lines
from kubeslice.cli.target import TargetOptions, target_options
from kubeslice.config.arguments import Inputs
from kubeslice.errors import InputError
from kubeslice.findings import printable
from kubeslice.inputs.desired import ApplyMode
from kubeslice.inputs.resolve import resolve
from kubeslice.model.limits import ACCOUNTING, show_value
from kubeslice.model.plan import make_plan
from kubeslice.model.report import ACTIVE_STATE, Change, Report
from kubeslice.provisioning import apply_before_kubelet, apply_once, remove_once


@click.command(context_settings={"allow_extra_args": True})
@click.option("--before-kubelet", is_flag=True, hidden=True)
@dry_run_option
@click.option(
    "--force", is_flag=True, help="Lower a limit below present use; change a running kubelet's slices."
)
@click.option("--keep-going", is_flag=True, help="Skip and report what fails, and roll nothing back.")
@pods_option
@click.option("--prune", is_flag=True, help="Remove the empty slices of pods that are not in --pods.")
@click.option("--allow-empty", is_flag=True, help="Let --prune act on an empty list.")
@output_option()
@target_options
@input_options
def apply(inputs: Inputs, target: TargetOptions, pods: str | None, output: str, **options: bool) -> None:
    """Create and update the slices, and read them back from the kernel.

    With no input at all, it makes what is missing and changes no limit.
    """
    command = click.get_current_context().args
    # Only the kubelet's unit gives this option, followed by the kubelet's command.
    if options.pop("before_kubelet"):
        say(asyncio.run(apply_before_kubelet(command)).findings)
        return
    if command:
        raise click.UsageError(f"Got unexpected extra argument ({printable(command[0])})")
    desired, listed = resolve(inputs), None
    if pods is not None:
        from kubeslice.manifests.lists import read_pods  # Loading this only when needed keeps start-up short.

        try:
            listed = read_pods(pods)
        except InputError as unreadable:
            desired = desired.with_errors(unreadable.findings)
    report, tree, weights = target.run(lambda on: apply_once(desired, on, listed, **options))
    lines = []
    if output == "text" and desired.mode is ApplyMode.ALL_LIMITS:
        lines = [*plan_lines(make_plan(tree, listed.pods if listed else ()), tree, weights), ""]
    _print(report, lines, desired.files, target, output, dry_run=options["dry_run"])
    if report.failures:
        raise SystemExit(2 if desired.errors else 1)


@click.command()
@dry_run_option
@output_option()
@target_options
@input_options
def remove(inputs: Inputs, target: TargetOptions, dry_run: bool, output: str) -> None:
    """Undo apply. A slice that holds a process is left running, and the exit status is then 1."""
    desired = resolve(inputs)
    report = target.run(lambda on: remove_once(desired, on, dry_run=dry_run))
    _print(report, [], desired.files, target, output, dry_run=dry_run)
    if report.failures:
        raise SystemExit(1)


def _print(
    report: Report,
    lines: Sequence[str],
    files: Sequence[str],
    target: TargetOptions,
    output: str,
    *,
    dry_run: bool,
) -> None:
    if output == "json":
        print_json(
            changed=report.changed,
            dry_run=dry_run,
            files=files,
            changes=[change._asdict() for change in report.changes],
            orphans=[{"uid": pod.uid, "unit": pod.unit} for pod in report.orphans],
            findings=findings_json(report.findings),
        )
    else:
        orphans = (f"orphan   {pod.unit} (not in the pod list; --prune removes it)" for pod in report.orphans)
        print_lines(
            [
                files_line(files),
                "",
                *lines,
                *_change_lines(report),
                *orphans,
                _verdict(report, target, dry_run=dry_run),
            ]
        )
    say(report.findings)


def _change_lines(report: Report) -> Iterator[str]:
    for unit, group in itertools.groupby(report.changes, key=lambda change: change.unit):
        changes = {change.property: change for change in group}
        state = changes.pop(ACTIVE_STATE, None)
        verb = "update" if not state else "start" if state.new == "active" else "stop"
        details = [
            _detail(change) for name, change in changes.items() if name not in (*ACCOUNTING, "Description")
        ]
        if accounting := [changes[name] for name in ACCOUNTING if name in changes]:
            details.append("accounting on" if accounting[0].new else "accounting restored")
        yield printable(f"{verb:<8} {unit}" + (f": {', '.join(details)}" if details else ""))


def _detail(change: Change) -> str:
    if change.old is None or change.old is False:
        return f"{change.property} {show_value(change.property, change.new)}"
    return change.transition()


def _verdict(report: Report, target: TargetOptions, *, dry_run: bool) -> str:
    count = len({change.unit for change in report.changes})
    slices = f"{count} slice{'s' * (count != 1)}"
    verdict = (
        "Nothing to change" if not count else f"Would change {slices}" if dry_run else f"Changed {slices}"
    )
    return verdict + (", in a sandbox that has now been removed." if target.sandbox else ".")
