"""`kubeslice incidents`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import attrs
import click

from kubeslice.cli.options import output_option, root_option
from kubeslice.cli.output import findings_json, print_json, print_lines, severity_label
from kubeslice.findings import printable
from kubeslice.postmortem.incident import Incident
from kubeslice.postmortem.run import Postmortem, examine


@click.command()
@click.option("--since", metavar="WHEN", help="Such as 12h, yesterday or '2026-03-01 04:00' (default: all).")
@root_option
@output_option()
def incidents(since: str | None, root: str, output: str) -> None:
    """Tell what went wrong on this node, and who did it.

    It reads the journal, earlier boots too, and needs no installation. It changes nothing.
    """
    postmortem = examine(since, root)
    if output == "json":
        listed = [
            {
                **attrs.asdict(incident),
                "time": incident.time.isoformat(),
                "last_time": incident.last_time.isoformat(),
            }
            for incident in postmortem.incidents
        ]
        print_json(
            incidents=listed,
            seen_from=postmortem.seen_from.isoformat(),
            seen_until=postmortem.seen_until.isoformat(),
            findings=findings_json(postmortem.findings),
        )
    else:
        print_lines(_lines(postmortem, since))


def _lines(postmortem: Postmortem, since: str | None) -> Iterator[str]:
    count = len(postmortem.incidents)
    answer = f"{count} incident{'s' * (count != 1)}" if count else "No incident"
    period = f" since {since}" if since else ""
    yield f"{answer}{period}. The journal goes back to {_shown(postmortem.seen_from)}."
    if not postmortem.incidents:
        sources = printable(", ".join(["the kernel", "systemd", *postmortem.daemons]))
        yield f"Read up to {_shown(postmortem.seen_until)}: {sources}."
    for finding in postmortem.findings:
        yield f"{severity_label(finding)}: {finding}"
    for incident in postmortem.incidents:
        yield ""
        yield printable(_heading(incident))
        yield f"  {incident.evidence}"
        yield f"  Fix: {incident.fix}"


def _heading(incident: Incident) -> str:
    start, end = _shown(incident.time), _shown(incident.last_time)
    repeats = f" {incident.count} times" * (incident.count > 1) + f" until {end}" * (end != start)
    return f"{start}  {incident.cause}  {incident.culprit or 'culprit unknown'}{',' * bool(repeats)}{repeats}"


def _shown(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
