"""`kubeslice check`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kubeslice.checks.run import run_checks
from kubeslice.cli.options import input_options, kubelet_version_option, output_option, root_option
from kubeslice.cli.output import (
    files_line,
    findings_json,
    print_json,
    print_lines,
    severity_label,
    verdict_lines,
)
from kubeslice.cli.target import TargetOptions, target_options
from kubeslice.findings import Finding, errors_in
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.resolve import resolve
from kubeslice.model.parsed_settings import KubeletVersion


@click.command()
@root_option
@kubelet_version_option
@output_option()
@target_options
@input_options
def check(
    inputs: Inputs, target: TargetOptions, root: str, kubelet_version: KubeletVersion | None, output: str
) -> None:
    """Tell whether the kubelet will start, and whether anything has drifted or is in danger.

    It changes nothing and needs no root. The exit status is 3 if it finds an error, and 0 on warnings alone.
    """
    desired = resolve(inputs, root=root, allow_image=True)
    findings, verdicts = target.run(lambda on: run_checks(desired, on, kubelet_version))
    if output == "json":
        print_json(
            files=desired.files,
            findings=findings_json(findings),
            protection=[verdict._asdict() for verdict in verdicts],
        )
    else:
        print_lines([files_line(desired.files), "", *_lines(findings, verdict_lines(verdicts))])
    if errors_in(findings):
        raise SystemExit(3)


def _lines(findings: Sequence[Finding], protection: Sequence[str]) -> Iterator[str]:
    for finding in findings:
        yield f"{severity_label(finding)} [{finding.code}] {finding.message}"
        if finding.fix:
            yield f"  Fix: {finding.fix}"
    if findings:
        yield ""
    if protection:
        yield from (*protection, "")
    counts = Counter(finding.severity for finding in findings)
    errors, warnings = counts["error"], counts["warning"]
    yield f"{errors} error{'s' * (errors != 1)}, {warnings} warning{'s' * (warnings != 1)}."
