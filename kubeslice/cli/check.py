"""`kubeslice check`."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kubeslice.checks.context import Case
from kubeslice.checks.run import examine
from kubeslice.cli.options import input_options, output_option, read_inputs, target_options
from kubeslice.cli.output import files_line, findings_json, print_json, print_lines, severity_label
from kubeslice.cli.target import Target, with_progress
from kubeslice.findings import Finding, errors_in
from kubeslice.inputs.discovery import Inputs
from kubeslice.kernel.machine import Machine


@click.command()
@output_option()
@target_options
@input_options
def check(inputs: Inputs, target: Target, output: str) -> None:
    """Tell whether the kubelet will start, and whether anything has drifted or is in danger.

    It changes nothing and needs no root. The exit status is 3 if it finds an error, and 0 on warnings alone.
    """
    found, settings = read_inputs(inputs)
    case = Case(
        settings,
        Machine(),
        found.capacity,
        configured=found.is_complete,
        arguments=tuple(_arguments(inputs)),
        user=target.user,
    )
    with target.address() as address:
        findings = asyncio.run(with_progress(examine(case, address, target.timeout)))
    if output == "json":
        print_json(files=settings.provenance.files, findings=findings_json(findings))
    else:
        print_lines([files_line(settings.provenance.files), "", *_lines(findings)])
    if errors_in(findings):
        raise SystemExit(3)


def _arguments(typed: Inputs) -> Iterator[str]:
    """The input as it was typed, for the commands that fixes name."""
    named = [
        *(("config", path) for path in typed.files),
        ("config-dir", typed.config_dir or None),
        ("preset", typed.preset),
        ("capacity", ",".join(map("=".join, typed.capacity.items())) or None),
        *typed.flags,
    ]
    yield from (f"--{name}={value}" for name, value in named if value is not None)
    if typed.protect:
        yield "--protect"


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{severity_label(finding)} [{finding.code}] {finding.message}"
        if finding.fix:
            yield f"  Fix: {finding.fix}"
    if findings:
        yield ""
    counts = Counter(finding.severity for finding in findings)
    errors, warnings = counts["error"], counts["warning"]
    yield f"{errors} error{'s' * (errors != 1)}, {warnings} warning{'s' * (warnings != 1)}."
