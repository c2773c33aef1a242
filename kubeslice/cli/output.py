"""Printing: results go to standard output, and messages to standard error."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from kubeslice.findings import Finding, printable, warning

if TYPE_CHECKING:
    from kubeslice.config.export import KubeletConfiguration
    from kubeslice.protection.verdict import Verdict

JSON_VERSION = 1
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def styled(text: str, **style: Any) -> str:
    """click itself drops the styling when the output is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def severity_label(finding: Finding) -> str:
    return styled(finding.severity, fg=_COLOURS[finding.severity], bold=True)


def say(findings: Iterable[Finding]) -> None:
    for finding in findings:
        click.echo(f"{severity_label(finding)}: {finding}", err=True)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the finished fraction. On a terminal, its first call shows the bar."""
    with contextlib.ExitStack() as cleanup:
        bars: list[Any] = []

        def advance_to(share: float) -> None:
            if not bars and sys.stderr.isatty():
                bars.append(
                    cleanup.enter_context(click.progressbar(length=1000, label=label, file=sys.stderr))
                )
            for bar in bars:
                bar.update(round(share * 1000) - bar.pos)

        yield advance_to


def print_lines(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def print_json(**fields: object) -> None:
    click.echo(json.dumps({"version": JSON_VERSION, **fields}, indent=2))


def print_kubelet_config(config: KubeletConfiguration, output: str) -> None:
    if output == "json":
        click.echo(json.dumps(config.as_dict(), indent=2))
        # The YAML form names these flags in comments, which JSON lacks.
        cause = "the kubelet takes this setting only as a flag"
        say(warning("flag-only", cause, f"pass {flag}") for flag in config.flags)
    else:
        print_lines(config.as_yaml().splitlines())


def findings_json(findings: Iterable[Finding]) -> list[dict[str, str]]:
    return [finding.as_dict() for finding in findings]


def files_line(files: Sequence[str]) -> str:
    return f"Read {printable(', '.join(files))}" if files else "Read no config file"


def show_duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def has_unicode() -> bool:
    return "utf" in (sys.stdout.encoding or "utf-8").lower()


def table(rows: Sequence[Sequence[str]], *, left: Iterable[int] = (0,)) -> list[str]:
    """Aligned lines under a heading row. A column with nothing under its heading is left out."""
    flush_left = set(left)
    columns = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    widths = {index: max(len(click.unstyle(row[index])) for row in rows) for index in columns}

    def cell(text: str, index: int) -> str:
        padding = " " * (widths[index] - len(click.unstyle(text)))
        return text + padding if index in flush_left else padding + text

    heading, *body = ("  ".join(cell(row[index], index) for index in columns).rstrip() for row in rows)
    return [styled(heading, bold=True), *body]


def tree_branches(paths: Iterable[str]) -> Mapping[str, str]:
    """The branches to draw before each of these cgroups and their ancestors below /, in printing order."""
    branch, last_branch, trunk = ("├─ ", "└─ ", "│  ") if has_unicode() else ("|- ", "`- ", "|  ")
    children: dict[str, dict[str, None]] = {}
    for path in paths:
        while path != "/":
            parent = posixpath.dirname(path)
            children.setdefault(parent, {})[path] = None
            path = parent
    drawn = {}

    def draw(parent: str, indent: str) -> None:
        siblings = list(children.get(parent, ()))
        for path in siblings:
            is_last = path == siblings[-1]
            drawn[path] = indent + (last_branch if is_last else branch)
            draw(path, indent + ("   " if is_last else trunk))

    draw("/", "")
    return drawn


def verdict_lines(verdicts: Sequence[Verdict]) -> list[str]:
    """The protection of each resource. A fix that several resources share is printed once."""
    if not verdicts:
        return []
    lines = ["Protection of the daemons:"]
    by_fix: dict[str, list[str]] = {}
    for resource, is_protected, reason, fix in verdicts:
        answer = styled("yes", fg="green") if is_protected else styled("no ", fg="yellow")
        lines.append(f"  {resource:<6}  {answer}  {printable(reason)}")
        by_fix.setdefault(fix, []).append(resource)
    fixes = (f"  For {', '.join(resources)}: {printable(fix)}" for fix, resources in by_fix.items() if fix)
    return [*lines, *fixes]
