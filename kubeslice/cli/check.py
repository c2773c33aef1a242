"""`kubeslice check`."""

from __future__ import annotations

import contextlib
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NoReturn

import click

from kubeslice.boot.units import parse_textfile
from kubeslice.checks.run import CheckResult, run_checks
from kubeslice.cli import npd
from kubeslice.cli.options import input_options, kubelet_version_option, output_option, root_option
from kubeslice.cli.output import (
    files_line,
    findings_json,
    print_json,
    print_lines,
    say,
    severity_label,
    verdict_lines,
)
from kubeslice.cli.prometheus import check_lines, exposition, failed_check_lines
from kubeslice.cli.target import TargetOptions, target_options
from kubeslice.cli.textfile import status_lines, write_textfile
from kubeslice.config.arguments import Inputs
from kubeslice.errors import KubesliceError
from kubeslice.findings import errors_in
from kubeslice.inputs.resolve import resolve
from kubeslice.model.parsed_settings import KubeletVersion


@click.command()
@click.option(
    "--kubelet", type=click.Path(), help="Ask this kubelet, as before an upgrade, and not the node's."
)
@click.option("--explain", is_flag=True, help="Also show the files that were read, and the notes.")
@root_option
@kubelet_version_option
@output_option("prometheus", "npd")
@click.option(
    "--textfile",
    type=click.Path(),
    callback=lambda _context, _option, path: None if path is None else parse_textfile(path),
    metavar="FILE",
    help="Also write the metrics of check and status to FILE, for node_exporter.",
)
@target_options
@input_options
def check(
    inputs: Inputs,
    target: TargetOptions,
    kubelet: str | None,
    explain: bool,
    root: str,
    kubelet_version: KubeletVersion | None,
    output: str,
    textfile: str | None,
) -> None:
    """Tell whether the kubelet will start, and whether anything has drifted or is in danger.

    It changes nothing and needs no root. The exit status is 3 if it finds an error, and 0 on warnings alone.
    With --output npd, for node-problem-detector, it is 1 if it finds an error, and 2 if it cannot tell.
    """
    with _reporting_failure(output, textfile):
        desired = resolve(inputs, root=root, allow_image=True, kubelet_version=kubelet_version)
        result = target.run(lambda on: run_checks(desired, on, kubelet_version, kubelet))
        metrics = [*check_lines(result), *status_lines(desired, target)] if textfile else []
    is_written = not textfile or write_textfile(textfile, metrics)
    if output == "npd":
        _answer(npd.answer_to(result.findings))
    _print(result, desired.files, output, explain=explain)
    if not is_written or errors_in(result.findings):
        raise SystemExit(3 if is_written else 1)


@contextlib.contextmanager
def _reporting_failure(output: str, textfile: str | None) -> Iterator[None]:
    """A monitor does not read standard error, so a failure is also reported in the monitor's format."""
    try:
        yield
    except Exception as failure:
        if textfile:
            write_textfile(textfile, failed_check_lines())
        if output == "prometheus":
            click.echo(exposition(failed_check_lines()), nl=False)
        if output != "npd":
            raise
        if isinstance(failure, KubesliceError):
            say(failure.findings)
        else:
            traceback.print_exc()
        _answer(npd.answer_to_failure(failure))


def _answer(answer: npd.Answer) -> NoReturn:
    click.echo(answer.line())
    raise SystemExit(answer.status)


def _print(result: CheckResult, files: Sequence[str], output: str, *, explain: bool) -> None:
    if output == "json":
        print_json(
            files=files,
            findings=findings_json(result.findings),
            protection=[verdict._asdict() for verdict in result.protection],
        )
    elif output == "prometheus":
        click.echo(exposition([f"# {files_line(files)}", *check_lines(result)]), nl=False)
    else:
        print_lines(_lines(result, files if explain else None))


def _lines(result: CheckResult, files: Sequence[str] | None) -> Iterator[str]:
    """The answer comes first, and what to do about it last."""
    counts = Counter(finding.severity for finding in result.findings)
    errors, warnings = counts["error"], counts["warning"]
    yield f"{errors} error{'s' * (errors != 1)}, {warnings} warning{'s' * (warnings != 1)}."
    yield from () if files is None else (files_line(files),)
    # What was not checked qualifies the answer, so that note is always shown.
    shown = [
        finding
        for finding in result.findings
        if files is not None or finding.severity != "info" or finding.code == "checks-left-out"
    ]
    fixes = {finding.fix for finding in shown}
    verdicts = [
        verdict._replace(fix="") if verdict.fix in fixes else verdict for verdict in result.protection
    ]
    yield from ("", *verdict_lines(verdicts)) if verdicts else ()
    yield from ("",) if shown else ()
    for finding in sorted(shown, key=lambda finding: finding.severity != "info"):
        yield f"{severity_label(finding)} [{finding.code}] {finding.message}"
        if finding.fix:
            yield f"  Fix: {finding.fix}"
