"""`kubeslice apply` and `kubeslice remove`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import click

from kubeslice.cli.options import (
    dry_run_option,
    input_options,
    output_option,
    pods_option,
    read_inputs,
    target_options,
)
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, say
from kubeslice.cli.plan import plan_lines
from kubeslice.cli.target import Target
from kubeslice.config.settings import Settings
from kubeslice.errors import InputError
from kubeslice.findings import errors_in, info, printable
from kubeslice.inputs.discovery import Inputs
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.machine import Machine
from kubeslice.manifests.lists import read_pods
from kubeslice.model.fit import find_faults, raise_if_invalid
from kubeslice.model.limits import ACCOUNTING, show_value
from kubeslice.model.plan import make_plan
from kubeslice.model.report import ACTIVE_STATE, Change, Report
from kubeslice.model.tree import SliceTree
from kubeslice.node import Node


@click.command()
@dry_run_option
@click.option(
    "--force", is_flag=True, help="Lower a limit below present use; change a running kubelet's slices."
)
@click.option("--keep-going", is_flag=True, help="Skip and report what fails, and put nothing back.")
@pods_option
@click.option("--prune", is_flag=True, help="Remove the empty slices of pods that are not in --pods.")
@click.option("--allow-empty", is_flag=True, help="Let --prune act on an empty list.")
@output_option()
@target_options
@input_options
def apply(inputs: Inputs, target: Target, pods: str | None, output: str, **how: bool) -> None:
    """Create and update the slices, and read them back from the kernel.

    With no input at all, it makes what is missing and changes no limit.
    """
    try:
        inputs, settings = read_inputs(inputs)
        listed = None if pods is None else read_pods(pods)
        configured = inputs.is_complete
    except InputError as unreadable:
        if not how["keep_going"]:
            raise
        settings = inputs.salvaged(Machine().capacity(inputs.capacity), unreadable.findings)
        listed, configured = None, True
    if not how["keep_going"]:
        raise_if_invalid(
            lay_out(settings, Machine(), inputs.capacity, None)
        )  # said even where there is no bus

    async def work(node: Node) -> tuple[Report, SliceTree]:
        return await node.apply(pods=listed, **how), node._tree

    report, tree = target.run(settings, inputs.capacity, work, configured=configured)
    is_faulty = how["keep_going"] and bool(errors_in(find_faults(tree)))
    lines = [files_line(settings.provenance.files), ""]
    if not configured:
        note = info("no-input", "there is no config, so missing slices are made and no limit is changed")
        report = Report(findings=(note,)) + report
    elif output == "text" and not is_faulty:
        lines += [*plan_lines(make_plan(tree, listed.pods if listed else ()), tree), ""]
    _print(report, lines, settings, target, output, dry_run=how["dry_run"])
    if report.failures:
        raise SystemExit(2 if is_faulty else 1)


@click.command()
@dry_run_option
@output_option()
@target_options
@input_options
def remove(inputs: Inputs, target: Target, dry_run: bool, output: str) -> None:
    """Undo apply. A slice that holds a process is left running, and the exit status is then 1."""
    try:
        _, settings = read_inputs(inputs)
    except InputError:
        if not inputs.is_empty:
            raise
        settings = Settings()  # a broken config that nobody named must not stand in the way of cleaning up
    report = target.run(settings, inputs.capacity, lambda node: node.remove(dry_run=dry_run))
    _print(report, [files_line(settings.provenance.files), ""], settings, target, output, dry_run=dry_run)
    if report.failures:
        raise SystemExit(1)


def _print(
    report: Report, lines: Sequence[str], settings: Settings, target: Target, output: str, *, dry_run: bool
) -> None:
    if output == "json":
        print_json(
            changed=report.changed,
            dry_run=dry_run,
            files=settings.provenance.files,
            changes=[change._asdict() for change in report.changes],
            orphans=[{"uid": each.uid, "unit": each.unit} for each in report.orphans],
            findings=findings_json(report.findings),
        )
    else:
        orphans = (
            f"orphan   {each.unit} (not in the pod list; --prune removes it)" for each in report.orphans
        )
        print_lines([*lines, *_change_lines(report), *orphans, _verdict(report, target, dry_run=dry_run)])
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


def _verdict(report: Report, target: Target, *, dry_run: bool) -> str:
    count = len({change.unit for change in report.changes})
    slices = f"{count} slice{'s' * (count != 1)}"
    verdict = (
        "Nothing to change" if not count else f"Would change {slices}" if dry_run else f"Changed {slices}"
    )
    return verdict + (", in a sandbox that is gone again." if target.sandbox else ".")
