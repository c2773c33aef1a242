"""`kubeslice incidents`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import attrs
import click

from kubeslice.cli.options import output_option, root_option
from kubeslice.cli.output import print_json, print_lines
from kubeslice.findings import printable
from kubeslice.postmortem.run import Postmortem, examine


@click.command()
@click.option("--since", metavar="WHEN", help="Such as 12h, yesterday or '2026-03-01 04:00' (default: all).")
@root_option
@output_option()
def incidents(since: str | None, root: str, output: str) -> None:
    """Tell what went wrong on this node, and who did it.

    It reads the journal, earlier boots too, and needs no installation. It changes nothing.
    """
    found = examine(since, root)
    if output == "json":
        listed = [
            {**attrs.asdict(each), "time": each.time.isoformat(), "last_time": each.last_time.isoformat()}
            for each in found.incidents
        ]
        print_json(incidents=listed, seen_from=found.seen_from.isoformat())
    else:
        print_lines(map(printable, _lines(found, since)))


def _lines(found: Postmortem, since: str | None) -> Iterator[str]:
    count = len(found.incidents)
    answer = f"{count} incident{'s' * (count != 1)}" if count else "No incident"
    yield f"{answer}{f' since {since}' if since else ''}. The journal goes back to {_shown(found.seen_from)}."
    if not found.outlasts_reboot:
        yield "It ends at each reboot. To keep it, run `mkdir /var/log/journal && journalctl --flush`."
    for each in found.incidents:
        repeats = f", {each.count} times until {_shown(each.last_time)}" if each.count > 1 else ""
        yield ""
        yield f"{_shown(each.time)}  {each.cause}  {each.culprit or 'culprit unknown'}{repeats}"
        yield f"  {each.evidence}"
        yield f"  Fix: {each.fix}"


def _shown(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
